"""Sorts a gang's pods by what has become of them. It passes no judgement on the job."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property

from msgspec.structs import replace

from slipway.api.annotations import JUDGE_BY
from slipway.api.job_state import JobState, format_indexes, parse_indexes
from slipway.kube.objects import KILLED_BY_PROBE, ChildLabels, ContainerStatus, Pod
from slipway.planning import diagnosis
from slipway.planning.plan import Event
from slipway.training.gang.model import Gang, Goal, Need, OnFailure, Replica, Role

ReplicaPod = tuple[Replica, Pod]


def main_status(role: Role, pod: Pod) -> ContainerStatus:
    found = (each for each in pod.status.container_statuses if each.name == role.main_container)
    return next(found, ContainerStatus(role.main_container))


def _outlived_main(role: Role, pod: Pod) -> Event | None:
    """A pod that stays Running only for another container, such as a mesh's proxy."""
    if len(pod.status.container_statuses) < 2:
        return None
    main = main_status(role, pod)
    others = [each.name for each in pod.status.container_statuses if each.state.running]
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
        chosen = end is not None and end.exit_code < 128 and end.reason != KILLED_BY_PROBE
        return OnFailure.FAIL if chosen and not diagnosis.disrupted(pod) else OnFailure.REPLACE
    if role.on_failure is OnFailure.FAIL_IF_EVICTED:
        if pod.status.reason == "Evicted":
            return OnFailure.FAIL
        return OnFailure.REPLACE if diagnosis.disrupted(pod) else OnFailure.CARRY_ON
    return role.on_failure


@dataclass
class RoleCounts:
    role: Role
    succeeded: set[int]
    running: int = 0
    ready: int = 0
    failed: int = 0
    # Pods that are not ready, and whose containers have crashed more than once.
    crash_looping: int = 0
    # Replicas that have failed and will not be replaced.
    lost: set[int] = field(default_factory=set)

    def meets(self, need: Need, but_for: frozenset[str] = frozenset()) -> bool:
        succeeded = self.succeeded
        if but_for:
            succeeded = {number for number in succeeded if self.role.pods[number] not in but_for}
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
        if need is Need.ALL_SETTLED:
            return True
        if need is Need.ANY_SUCCEEDED:
            return len(self.lost) < len(self.role.pods)
        return 0 not in self.lost if need is Need.FIRST_SUCCEEDED else not self.lost


def are_up(counts_by_role: Iterable[RoleCounts]) -> bool:
    return all(each.running + len(each.succeeded) == len(each.role.pods) for each in counts_by_role)


@dataclass
class ReplicaStates:
    counts_by_role: dict[str, RoleCounts]
    alive: list[ReplicaPod] = field(default_factory=list)
    failed: list[ReplicaPod] = field(default_factory=list)
    newly_succeeded: list[ReplicaPod] = field(default_factory=list)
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
        troubles = (_outlived_main(each.role, pod) or diagnosis.trouble(pod) for each, pod in self.alive)
        return next(filter(None, troubles), None)

    def failed_after_starting(self) -> list[ReplicaPod]:
        return [(replica, pod) for replica, pod in self.failed if not diagnosis.turned_away(pod)]

    def meets(self, goal: Goal, but_for: frozenset[str] = frozenset()) -> bool:
        return self.counts_by_role[goal.role].meets(goal.need, but_for)

    def can_meet_one(self, choices: Sequence[Sequence[Goal]]) -> bool:
        """Whether all the goals of any one entry are still within reach."""
        if not any(each.lost for each in self.counts_by_role.values()):
            return True
        waiting = {each.role.name for each in self.missing}
        stuck = set[str]()

        def can_meet(goal: Goal) -> bool:
            return goal.role not in stuck and self.counts_by_role[goal.role].can_meet(goal.need)

        # One round is enough: a role that itself waits is listed before those that wait for it.
        for name, role_counts in self.counts_by_role.items():
            if name in waiting and not all(map(can_meet, role_counts.role.waits_for)):
                stuck.add(name)
        return any(all(map(can_meet, goals)) for goals in choices)

    @cached_property
    def waiting_roles(self) -> set[str]:
        """The roles that wait for another."""
        meets = cache(self.meets)
        return {
            name for name, each in self.counts_by_role.items() if not all(map(meets, each.role.waits_for))
        }

    def successes(self) -> dict[str, str]:
        return {
            name: format_indexes(each.succeeded)
            for name, each in self.counts_by_role.items()
            if each.succeeded
        }

    def to_replace(self) -> list[ReplicaPod]:
        return [each for each in self.failed if response_to(*each) is not OnFailure.CARRY_ON]


def carried_over(gang: Gang, job_state: JobState, pods: Mapping[str, Pod]) -> Mapping[str, Pod]:
    """Show as part of this attempt the pods whose success has outlasted their own. They hold its logs."""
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
    replica_states = ReplicaStates(
        {
            role.name: RoleCounts(role, parse_indexes(job_state.succeeded.get(role.name, ""), len(role.pods)))
            for role in gang.roles
        }
    )
    replica_states.stragglers = [pod for pod in pods.values() if pod.attempt < job_state.attempt]
    unclaimed = {name: pod for name, pod in pods.items() if pod.attempt >= job_state.attempt}
    dismissed = set(job_state.dismissed)
    for replica in gang.replicas():
        role_counts = replica_states.counts_by_role[replica.role.name]
        pod = unclaimed.pop(replica.name, None)
        if replica.number in role_counts.succeeded:
            continue
        if pod is None:
            replica_states.missing.append(replica)
        elif replica.role.on_failure is OnFailure.FAIL and diagnosis.forced(pod):
            # As if it had gone unseen, so that the outcome does not depend on who was watching.
            replica_states.vacating.append((replica, pod))
        elif pod.metadata.uid in dismissed or (pod.status.phase == "Pending" and diagnosis.interrupted(pod)):
            replica_states.vacating.append((replica, pod))
            replica_states.dismissed.append(pod)
            role_counts.failed += pod.status.phase != "Pending"
        elif pod.status.phase == "Failed" or diagnosis.interrupted(pod):
            replica_states.failed.append((replica, pod))
            role_counts.failed += 1
            if response_to(replica, pod) is OnFailure.CARRY_ON:
                role_counts.lost.add(replica.number)
        elif pod.status.phase == "Succeeded":
            replica_states.newly_succeeded.append((replica, pod))
            role_counts.succeeded.add(replica.number)
        else:
            replica_states.alive.append((replica, pod))
            role_counts.running += pod.status.phase == "Running"
            role_counts.ready += pod.ready
            role_counts.crash_looping += not pod.ready and any(
                container.restart_count > 1 for container in pod.containers
            )
    # What no replica claims was scaled away.
    replica_states.dismissed += unclaimed.values()
    return replica_states
