"""Sorts a gang's pods by what has become of them. It passes no judgement on the job."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from msgspec.structs import replace

from slipway.api.annotations import JUDGE_BY
from slipway.api.job_state import JobState, format_indexes, parse_indexes
from slipway.kube import katib
from slipway.kube.logs import LogSource
from slipway.kube.objects import ChildLabels
from slipway.kube.pods import KILLED_BY_PROBE, ContainerStatus, Pod
from slipway.planning import diagnosis
from slipway.planning.plan import Event
from slipway.training.gang.model import Gang, Goal, Need, OnFailure, Replica, Role

ReplicaPod = tuple[Replica, Pod]


def main_status(role: Role, pod: Pod) -> ContainerStatus:
    """The status of the pod's main container, or an empty one if the kubelet has reported none."""
    for container in pod.status.container_statuses:
        if container.name == role.main_container:
            return container
    return ContainerStatus(role.main_container)


def output_logs(role: Role, pod: Pod) -> list[LogSource]:
    """The logs that show whether a replica's program is still writing."""
    containers = filter(None, [role.main_container, katib.copier_of(pod)])
    return [LogSource(pod.metadata.name, container) for container in containers]


def _is_between_restarts(role: Role, pod: Pod) -> bool:
    main = main_status(role, pod)
    if main.state.running or role.pod_restart_policy == "Never":
        return False
    end = main.state.terminated or main.last_state.terminated
    return end is not None and end.failed


def _outlived_main(role: Role, pod: Pod) -> Event | None:
    """Warn of a pod that stays Running only for another container, such as a mesh's proxy."""
    if len(pod.status.container_statuses) < 2:
        return None
    main = main_status(role, pod)
    running = [container.name for container in pod.status.container_statuses if container.state.running]
    others = [name for name in running if name not in katib.COLLECTORS]
    end = main.state.terminated
    if not end or not others or role.pod_restart_policy == "Always":
        return None
    if end.failed and role.pod_restart_policy != "Never":
        return None
    message = (
        f"{diagnosis.exit_of(pod, main, end)}, its main one, but {others[0]} keeps the pod running; "
        f"if that never ends, annotate the job with {JUDGE_BY.key}: main-container"
    )
    return Event("MainContainerEnded", message, warning=True)


def response_to(replica: Replica, pod: Pod) -> OnFailure:
    """What this pod's failure calls for: FAIL, REPLACE or CARRY_ON."""
    role = replica.role
    if diagnosis.turned_away(pod):
        # Its program never ran, so no policy about running it again applies.
        return OnFailure.REPLACE
    if role.on_failure is OnFailure.REPLACE_IF_KILLED:
        end = main_status(role, pod).state.terminated
        exited_by_itself = end is not None and end.exit_code < 128 and end.reason != KILLED_BY_PROBE
        return OnFailure.FAIL if exited_by_itself and not diagnosis.disrupted(pod) else OnFailure.REPLACE
    if role.on_failure is OnFailure.FAIL_IF_EVICTED:
        if pod.status.reason == "Evicted":
            return OnFailure.FAIL
        return OnFailure.REPLACE if diagnosis.disrupted(pod) else OnFailure.CARRY_ON
    return role.on_failure


@dataclass
class RoleCounts:
    """How many of one role's replicas are in each state."""

    role: Role
    # The indexes of those that have succeeded, whether or not their pods still exist.
    succeeded: set[int]
    running: int = 0
    ready: int = 0
    failed: int = 0
    # Pods that are not ready, and whose containers have crashed more than once.
    crash_looping: int = 0
    # The indexes of those that have failed and will not be replaced.
    lost: set[int] = field(default_factory=set)

    def meets(self, need: Need, ignoring: frozenset[str] = frozenset()) -> bool:
        """`ignoring` names replicas whose success is not to be counted."""
        succeeded = self.succeeded
        if ignoring:
            succeeded = {number for number in succeeded if self.role.pods[number] not in ignoring}
        match need:
            case Need.ALL_SUCCEEDED:
                return len(succeeded) == len(self.role.pods)
            case Need.ANY_SUCCEEDED:
                return bool(succeeded)
            case Need.FIRST_SUCCEEDED:
                return 0 in succeeded
            case Need.ALL_READY:
                return self.ready + len(succeeded) == len(self.role.pods)
            case Need.ALL_SETTLED:
                settled = self.ready + len(succeeded) + len(self.lost) + self.crash_looping
                return settled == len(self.role.pods)

    def can_meet(self, need: Need) -> bool:
        """Whether the need can still be met without the replicas that are lost."""
        if need is Need.ALL_SETTLED:
            return True
        if need is Need.ANY_SUCCEEDED:
            return len(self.lost) < len(self.role.pods)
        if need is Need.FIRST_SUCCEEDED:
            return 0 not in self.lost
        return not self.lost


def are_up(counts_by_role: Iterable[RoleCounts]) -> bool:
    """Whether every replica of these roles is running or has succeeded."""
    return all(counts.running + len(counts.succeeded) == len(counts.role.pods) for counts in counts_by_role)


@dataclass
class ReplicaStates:
    """A gang's replicas, sorted by the state of their pods."""

    counts_by_role: dict[str, RoleCounts]
    # Pending or running.
    alive: list[ReplicaPod] = field(default_factory=list)
    failed: list[ReplicaPod] = field(default_factory=list)
    # Those whose success is not yet in the stored status.
    newly_succeeded: list[ReplicaPod] = field(default_factory=list)
    # Those that have not succeeded, and have no pod.
    missing: list[Replica] = field(default_factory=list)
    # Replicas whose name is still held by a pod that is on its way out.
    vacating: list[ReplicaPod] = field(default_factory=list)
    # Pods of this attempt that are to go without counting as failures.
    dismissed: list[Pod] = field(default_factory=list)
    # Pods of earlier attempts.
    stragglers: list[Pod] = field(default_factory=list)

    def without_a_pod(self) -> list[Replica]:
        return [*self.missing, *(replica for replica, _ in self.vacating)]

    def trouble(self) -> Event | None:
        """The first thing that keeps a live pod from running, or from ending. A failure outranks a delay."""
        delay = None
        for replica, pod in self.alive:
            trouble = _outlived_main(replica.role, pod) or diagnosis.trouble(pod)
            if trouble and trouble.warning:
                return trouble
            delay = delay or trouble
        return delay

    def between_restarts(self) -> int:
        """How many pods are called Running, while their main container has failed and is yet to restart."""
        return sum(
            1
            for replica, pod in self.alive
            if pod.status.phase == "Running" and not pod.ready and _is_between_restarts(replica.role, pod)
        )

    def failed_after_starting(self) -> list[ReplicaPod]:
        return [(replica, pod) for replica, pod in self.failed if not diagnosis.turned_away(pod)]

    def meets(self, goal: Goal, ignoring: frozenset[str] = frozenset()) -> bool:
        return self.counts_by_role[goal.role].meets(goal.need, ignoring)

    def can_meet_one(self, choices: Sequence[Sequence[Goal]]) -> bool:
        """Whether, for at least one of the choices, every goal is still within reach."""
        if not any(counts.lost for counts in self.counts_by_role.values()):
            return True
        not_started = {replica.role.name for replica in self.missing}
        never_starts = set[str]()

        def can_meet(goal: Goal) -> bool:
            return goal.role not in never_starts and self.counts_by_role[goal.role].can_meet(goal.need)

        # One round is enough: a role that itself waits is listed before those that wait for it.
        for name, role_counts in self.counts_by_role.items():
            if name in not_started and not all(map(can_meet, role_counts.role.waits_for)):
                never_starts.add(name)
        return any(all(map(can_meet, goals)) for goals in choices)

    @cached_property
    def waiting_roles(self) -> set[str]:
        """The roles that wait for another."""
        meets = cache(self.meets)
        return {
            name for name, counts in self.counts_by_role.items() if not all(map(meets, counts.role.waits_for))
        }

    def successes(self) -> dict[str, str]:
        """The indexes that have succeeded, by role, in the form in which they are stored."""
        return {
            name: format_indexes(counts.succeeded)
            for name, counts in self.counts_by_role.items()
            if counts.succeeded
        }

    def to_replace(self) -> list[ReplicaPod]:
        """The failed replicas that the gang cannot carry on without."""
        return [
            (replica, pod)
            for replica, pod in self.failed
            if response_to(replica, pod) is not OnFailure.CARRY_ON
        ]


def keep_earlier_successes(gang: Gang, job_state: JobState, pods: Mapping[str, Pod]) -> Mapping[str, Pod]:
    """Keep pods that succeeded in an earlier attempt, for their logs, by showing them as current."""
    if not (job_state.attempt and job_state.succeeded):
        return pods
    done = (
        pods.get(role.pods[number])
        for role in gang.roles
        for number in parse_indexes(job_state.succeeded.get(role.name, ""), len(role.pods))
    )
    labels = ChildLabels(str(job_state.attempt))
    return dict(pods) | {
        pod.metadata.name: replace(pod, metadata=replace(pod.metadata, labels=labels))
        for pod in done
        if pod and pod.ended and pod.attempt < job_state.attempt
    }


def classify_replicas(gang: Gang, job_state: JobState, pods: Mapping[str, Pod]) -> ReplicaStates:
    """Match each replica with its pod, and sort it by that pod's state."""
    replicas = ReplicaStates(
        {
            role.name: RoleCounts(role, parse_indexes(job_state.succeeded.get(role.name, ""), len(role.pods)))
            for role in gang.roles
        }
    )
    replicas.stragglers = [pod for pod in pods.values() if pod.attempt < job_state.attempt]
    unclaimed = {name: pod for name, pod in pods.items() if pod.attempt >= job_state.attempt}
    dismissed = set(job_state.dismissed)
    for replica in gang.replicas():
        role_counts = replicas.counts_by_role[replica.role.name]
        pod = unclaimed.pop(replica.name, None)
        if replica.number in role_counts.succeeded:
            continue
        if pod is None:
            replicas.missing.append(replica)
        elif replica.role.on_failure is OnFailure.FAIL and diagnosis.forced(pod):
            # Only a watch that happens to be open sees a forced deletion. It is treated as if the pod had
            # vanished, so that the outcome does not depend on who was watching.
            replicas.vacating.append((replica, pod))
        elif pod.metadata.uid in dismissed or (pod.status.phase == "Pending" and diagnosis.interrupted(pod)):
            replicas.vacating.append((replica, pod))
            replicas.dismissed.append(pod)
            if pod.status.phase != "Pending":
                role_counts.failed += 1
        elif pod.status.phase == "Failed" or diagnosis.interrupted(pod):
            replicas.failed.append((replica, pod))
            role_counts.failed += 1
            if response_to(replica, pod) is OnFailure.CARRY_ON:
                role_counts.lost.add(replica.number)
        elif pod.status.phase == "Succeeded":
            replicas.newly_succeeded.append((replica, pod))
            role_counts.succeeded.add(replica.number)
        else:
            replicas.alive.append((replica, pod))
            if pod.status.phase == "Running":
                role_counts.running += 1
            if pod.ready:
                role_counts.ready += 1
            elif any(container.restart_count > 1 for container in pod.containers):
                role_counts.crash_looping += 1
    # A pod that no replica claims was scaled away.
    replicas.dismissed += unclaimed.values()
    return replicas
