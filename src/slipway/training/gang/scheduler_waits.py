"""Says what a gang waits for from its gang scheduler.

When one pod fits nowhere, the scheduler turns all of them down, and most get a message that names no cause.
"""

import re
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from slipway.kube.objects import VOLCANO_GROUP
from slipway.kube.pods import Condition, Pod
from slipway.planning import diagnosis
from slipway.planning.observed import Observed
from slipway.planning.obstacles import NO_SCHEDULER
from slipway.planning.plan import Event
from slipway.training.gang.model import Gang
from slipway.training.gang.pod_groups import PodGroup

# What the schedulers say of a pod that only waits for others of its group. Their reasons do not tell.
_ECHO = re.compile(
    r"can possibly be assigned|pod group is (not )?ready"
    r"|cannot find enough sibling pods|podGroup \S+ failed recently|PodGroup not found"
    r"|optimistic rejection|rejection in Unreserve|rejected due to timeout"
)
# The coscheduling plugin prints what it lacks as a Go map of structs.
_RESOURCE_GAP = re.compile(r"resource gap: map\[(.*?)\]")
_RESOURCE_NAME = re.compile(r"([\w./-]+):\{\{")
# What the steps after a failure add: that preemption would not help, and that the group is turned down too.
_AFTERMATH = re.compile(r"(?<=\.) (?:no new claims to deallocate|preemption:|PodGroup \S+ gets rejected).*")
_NO_ROOM = "waiting for room for its whole PodGroup"


def admission_wait(group: PodGroup, observed: Observed) -> str:
    """Why Volcano will place none of the group's pods yet. Empty if it will, or is not the scheduler."""
    if not group.awaits_admission(observed):
        return ""
    waiting = f"waiting for Volcano to admit its PodGroup to the queue {group.queue_name(observed)}"
    found = group.found(observed)
    if not found or not found.status.get("phase"):
        return f"{waiting}; if this lasts, check that Volcano's scheduler runs and that the queue exists"
    # Only an event has the cause. The group's conditions, and its warnings, merely count its pods.
    metadata = group.workload.metadata
    events = observed.lookup.events_about(VOLCANO_GROUP, metadata.namespace, metadata.name)
    causes = [
        event
        for event in events
        if event.involved_object.uid == found.metadata.uid
        and event.reason == "Unschedulable"
        and not _ECHO.search(event.message)
    ]
    if not causes:
        return f"{waiting}; check that the queue is open and has room"
    return diagnosis.quoting(waiting, max(causes, key=lambda event: event.order).message)


def with_groups_wait(
    pods: Mapping[str, Pod], gang: Gang, group: PodGroup, observed: Observed, last_message: str
) -> Mapping[str, Pod]:
    """Give each pod that has no node the cause for which the whole group waits."""
    unplaced = [pod for _, pod in sorted(pods.items()) if _awaits_the_scheduler(pod)]
    if not unplaced:
        return pods
    cause = _too_few_replicas(gang, group) or _cause(unplaced, group, observed, last_message)
    if cause is None:
        return pods
    kind = diagnosis.OBSTACLE if cause.warning else diagnosis.DELAY
    conditions = (Condition(kind, "True", cause.reason, cause.message),)
    explained = {
        pod.metadata.name: replace(pod, status=replace(pod.status, conditions=conditions)) for pod in unplaced
    }
    return {**pods, **explained}


def _awaits_the_scheduler(pod: Pod) -> bool:
    if (
        pod.status.phase != "Pending"
        or pod.spec.node_name
        or pod.scheduled
        or pod.metadata.deletion_timestamp
    ):
        return False
    # A pod that waits for a claim has a better cause already.
    added = (each for each in pod.status.conditions if each.type in (diagnosis.OBSTACLE, diagnosis.DELAY))
    return all(each.reason == NO_SCHEDULER for each in added)


def _too_few_replicas(gang: Gang, group: PodGroup) -> Event | None:
    """Both schedulers would only say that they wait for the rest of the group."""
    size = sum(len(role.pods) for role in gang.roles)
    if group.min_member is None or group.min_member <= size:
        return None
    cause = f"schedulingPolicy.minAvailable is {group.min_member}, and the job has {size} replicas"
    return Event("Unschedulable", f"its PodGroup can never be placed: {cause}; lower it", warning=True)


def _cause(unplaced: Sequence[Pod], group: PodGroup, observed: Observed, last_message: str) -> Event | None:
    if message := admission_wait(group, observed):
        return Event("WaitingForAdmission", message)
    conditions = (condition for pod in unplaced for condition in pod.status.conditions)
    verdicts = dict.fromkeys(
        condition.message for condition in conditions if condition.type == "PodScheduled"
    )
    if not verdicts:
        return None
    scheduler = unplaced[0].spec.scheduler_name
    causes = [_no_room(verdict, scheduler) for verdict in verdicts if verdict and not _ECHO.search(verdict)]
    # The coscheduling plugin tries again and again. Each time another pod is the one that does not fit, and
    # in between there are only echoes. To follow that would cost several writes a second.
    is_between_tries = not causes and group.resource != VOLCANO_GROUP and last_message.startswith(_NO_ROOM)
    if is_between_tries or last_message in causes:
        return Event("Unschedulable", last_message, warning=True)
    if causes:
        return Event("Unschedulable", causes[0], warning=True)
    waiting = f"waiting for {scheduler} to place its whole PodGroup"
    if group.resource == VOLCANO_GROUP:
        # Volcano gives no cause when the queue's share is used up, even if that share is the whole cluster.
        queue = group.queue_name(observed)
        waiting += f"; if this lasts, check that the cluster and the queue {queue} have room for all of it"
    return Event("WaitingForPodGroup", waiting)


def _no_room(verdict: str, scheduler: str) -> str:
    if gap := _RESOURCE_GAP.search(verdict):
        lacking = " and ".join(sorted(_RESOURCE_NAME.findall(gap[1])))
        return f"{_NO_ROOM}: {scheduler} finds too little {lacking}"
    return diagnosis.quoting(f"{_NO_ROOM}, since one of its pods fits nowhere", _AFTERMATH.sub("", verdict))
