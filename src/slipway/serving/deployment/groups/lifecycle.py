"""Decides when each group starts, when it is lost, and when it is replaced.

A server that has lost a peer cannot join a new one, so all of a group's pods go together. The plan leaves
the group's children out until its pods have gone, and then asks for those of the next attempt. Status is
written first, so a loss is recorded before anything is deleted.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api.groups import GroupState
from slipway.errors import shortened
from slipway.kube.objects import DEPLOYMENT, STATEFUL_SET, Deployment, whole_seconds
from slipway.kube.pods import ContainerStatus, Pod
from slipway.planning import diagnosis
from slipway.planning.observed import Observed
from slipway.serving.deployment.groups.names import GroupNames
from slipway.serving.guard.sidecar import scheme_of
from slipway.serving.status.health import cannot_start

# A group that was never ready keeps its pods and their logs for a while, as a crashing container does.
_FIRST_PAUSE = timedelta(seconds=10)
_LONGEST_PAUSE = timedelta(minutes=5)
_MAX_DOUBLINGS = 10
# A pod that outlives its grace period by this much is on a node that no longer answers.
_GIVEN_UP_AFTER = timedelta(seconds=30)
_MAX_CAUSE = 500
_KILLED = 137
_EDITED = "its spec has changed"


@dataclass(frozen=True)
class GroupGoal:
    """What all the groups of one component are meant to be."""

    component: str
    count: int
    # The pods in each, with its leader.
    size: int
    revision: str
    # The names of the leader's and the workers' server containers. A sidecar's crash loses no group.
    servers: frozenset[str]
    # A user has changed what the pods are made from, since the last pass.
    is_edited: bool = False
    # Edits wait, for as long as a group stays ready.
    is_frozen: bool = False
    # The leaders must check tokens.
    is_guarded: bool = False


@dataclass(frozen=True)
class ObservedGroup:
    """One group's state for this pass, and its pods."""

    goal: GroupGoal
    index: int
    state: GroupState
    names: GroupNames
    # The leader first. Those that have ended or are being deleted are included.
    all_pods: Sequence[Pod]
    now: datetime

    @property
    def pods(self) -> list[Pod]:
        """Those of this attempt that may still run."""
        own = (pod for pod in self.all_pods if pod.attempt == self.state.attempt)
        return [pod for pod in own if not pod.metadata.deletion_timestamp and not pod.ended]

    @property
    def is_being_deleted(self) -> bool:
        return self.state.replace_at is not None and self.state.replace_at <= self.now

    @property
    def is_ready(self) -> bool:
        is_whole = bool(self.state.members) and self.state.replace_at is None
        return is_whole and all(pod.ready for pod in self.pods)

    @property
    def leaving_pods(self) -> list[Pod]:
        """The pods that the next attempt waits for."""
        return [pod for pod in self.all_pods if not pod.ended and self.now < _given_up_at(pod, self.now)]

    @property
    def wake_at(self) -> datetime | None:
        if not self.is_being_deleted:
            return self.state.replace_at
        return min((_given_up_at(pod, self.now) for pod in self.leaving_pods), default=None)

    def changed(self, **changes: object) -> "ObservedGroup":
        state = replace(self.state, **changes)
        return ObservedGroup(self.goal, self.index, state, self.names, self.all_pods, self.now)


def _given_up_at(pod: Pod, now: datetime) -> datetime:
    # The timestamp is that at which the grace period ends.
    return (pod.metadata.deletion_timestamp or now) + _GIVEN_UP_AFTER


def advance(goal: GroupGoal, before: Sequence[GroupState], observed: Observed) -> list[ObservedGroup]:
    """Take each group's next step from the state that status records."""
    finder = _GroupFinder(goal, observed)
    groups = []
    for index in range(goal.count):
        group = finder.find(index, before[index]) if index < len(before) else finder.new(index)
        is_outdated = group.state.revision != goal.revision and (goal.is_edited or group.state.is_outdated)
        groups.append(_next_step(group.changed(is_outdated=is_outdated), finder, observed))
    # One at a time, so that the others answer meanwhile, and an edit that fails costs only one.
    outdated = next((group for group in groups if group.state.is_outdated), None)
    if outdated and not goal.is_frozen and all(group.is_ready for group in groups):
        groups[outdated.index] = _replaced(outdated, _EDITED)
    return groups


class _GroupFinder:
    def __init__(self, goal: GroupGoal, observed: Observed) -> None:
        self._goal = goal
        self._observed = observed
        # By the name of their Deployment or StatefulSet.
        self._pods: dict[str, list[Pod]] = {}
        for _, pod in sorted(observed.pods.items()):
            if owner := pod.metadata.controller:
                name = owner.name if owner.kind == STATEFUL_SET.kind else owner.name.rpartition("-")[0]
                self._pods.setdefault(name, []).append(pod)

    def find(self, index: int, state: GroupState) -> ObservedGroup:
        names = GroupNames.of(self._goal.component, index, state.attempt)
        pods = [*self._pods.get(names.leader, ()), *self._pods.get(names.workers, ())]
        return ObservedGroup(self._goal, index, state, names, pods, self._observed.now)

    def new(self, index: int) -> ObservedGroup:
        group = self.find(index, GroupState(0, self._goal.size, self._goal.revision))
        if self.has_gone(group):
            return group
        return _replaced(group, "its earlier pods are still there")

    def existence(self, group: ObservedGroup) -> list[bool]:
        """Whether its Deployment exists, and whether its StatefulSet does."""
        wanted = {DEPLOYMENT: group.names.leader, STATEFUL_SET: group.names.workers}
        return [name in self._observed.children.get(kind, ()) for kind, name in wanted.items()]

    def lacks_its_guard(self, group: ObservedGroup) -> bool:
        leader = self._observed.children.get(DEPLOYMENT, {}).get(group.names.leader)
        return isinstance(leader, Deployment) and not scheme_of(leader.template)

    def has_gone(self, group: ObservedGroup) -> bool:
        return not any(self.existence(group)) and not group.leaving_pods


def _next_step(group: ObservedGroup, finder: _GroupFinder, observed: Observed) -> ObservedGroup:
    state = group.state
    if group.is_being_deleted:
        if not finder.has_gone(group):
            return group
        next_attempt = GroupState(state.attempt + 1, group.goal.size, group.goal.revision)
        return finder.find(group.index, next_attempt).changed(
            failed_starts=state.failed_starts, cause=state.cause
        )

    if group.goal.is_guarded and finder.lacks_its_guard(group):
        return _replaced(group, "it checks no tokens")
    if state.members and state.replace_at is None and (loss := _loss(group)):
        return _lost(group, loss)
    if not state.members:
        group = group.changed(members=_members_if_whole(group))
    if group.is_ready:
        return group.changed(has_been_ready=True, failed_starts=0)
    if state.is_outdated:
        return _replaced(group, _EDITED).changed(failed_starts=0)
    # Only Slipway has changed. No working pod would be lost, and the new release may be what mends it.
    is_starting_as_before = state.revision != group.goal.revision and not state.members
    if is_starting_as_before and (
        not all(finder.existence(group)) or cannot_start(group.names.leader, observed)
    ):
        return _replaced(group, "it cannot start as an earlier release made it")
    return group


def _replaced(group: ObservedGroup, cause: str, pause: timedelta = timedelta()) -> ObservedGroup:
    return group.changed(replace_at=whole_seconds(group.now) + pause, cause=shortened(cause, _MAX_CAUSE))


def _lost(group: ObservedGroup, cause: str) -> ObservedGroup:
    state = group.state
    if state.has_been_ready:
        return _replaced(group, cause)
    pause = min(_FIRST_PAUSE * 2 ** min(state.failed_starts, _MAX_DOUBLINGS), _LONGEST_PAUSE)
    return _replaced(group, cause, pause).changed(failed_starts=state.failed_starts + 1)


def _server(pod: Pod, goal: GroupGoal) -> ContainerStatus | None:
    containers = pod.status.container_statuses
    return next((each for each in containers if each.name in goal.servers), None)


def _mark(pod: Pod, goal: GroupGoal) -> str:
    """What tells this run of the pod's server from any other. Empty if it is not running."""
    server = _server(pod, goal)
    if server is None or server.state.running is None:
        return ""
    return f"{pod.metadata.uid[:8]}/{server.restart_count}"


def _members_if_whole(group: ObservedGroup) -> dict[str, str]:
    """Until all servers run, Kubernetes restarts each by itself, and no other's download is thrown away."""
    marks = {pod.metadata.name: _mark(pod, group.goal) for pod in group.pods}
    return marks if len(marks) == group.state.size and all(marks.values()) else {}


def _loss(group: ObservedGroup) -> str:
    """What happened to the member that was lost first. Empty if none was."""
    pods = {pod.metadata.name: pod for pod in group.all_pods}
    exits = []
    for name, mark in group.state.members.items():
        pod = pods.get(name)
        # A pod that was deleted is the cause, and its peers' exits only follow from that.
        if pod is None or pod.metadata.deletion_timestamp or not mark.startswith(pod.metadata.uid[:8]):
            return f"{name} was deleted"
        if pod.ended:
            return f"{name} has ended: {pod.status.message or pod.status.reason or pod.status.phase}"
        server = _server(pod, group.goal)
        if server and _mark(pod, group.goal) != mark:
            end = server.state.terminated or server.last_state.terminated
            if end is None:
                return f"{name} was restarted"
            # The last line of a server that was killed from outside says nothing of why.
            failure = diagnosis.exit_of(pod, server, end, quote=end.exit_code != _KILLED)
            exits.append((end.finished_at or group.now, str(failure)))
    return min(exits)[1] if exits else ""
