"""PodGroups, by which Volcano and scheduler-plugins place a job's pods all at once or not at all."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import cast

from slipway.kube.objects import (
    COSCHEDULING_GROUP,
    COSCHEDULING_GROUP_LABEL,
    VOLCANO_GROUP,
    VOLCANO_GROUP_ANNOTATION,
    Json,
    PodGroupChild,
    Resource,
    Workload,
)
from slipway.kube.pods import DEFAULT_SCHEDULER, Pod
from slipway.kube.quantities import format_quantity, requests_of
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.training.gang.decision import Decision
from slipway.training.gang.membership import membership_of
from slipway.training.gang.model import Gang, Replica

GROUPS = (VOLCANO_GROUP, COSCHEDULING_GROUP)
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"
VOLCANO = "volcano"
DEFAULT_QUEUE = "default"


def group_of(scheduler: str) -> Resource:
    """The kind of PodGroup that a scheduler reads."""
    return VOLCANO_GROUP if scheduler.lower() == VOLCANO else COSCHEDULING_GROUP


def operators_scheduler(observed: Observed) -> str:
    """The `schedulerName` of the gang scheduler that the operator was told of. Empty if there is none."""
    name = observed.settings.gang_scheduler
    return VOLCANO if group_of(name) == VOLCANO_GROUP else name


@dataclass(frozen=True)
class PodGroup:
    """The PodGroup that a job asks for, in terms that suit either scheduler."""

    workload: Workload
    # It places the pods whose template names no scheduler.
    scheduler: str
    labels: dict[str, str]
    min_member: int | None = None
    min_resources: Json | None = None
    queue: str = ""
    priority_class: str = ""
    timeout_seconds: int | None = None
    network_topology: Json | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)

    @property
    def resource(self) -> Resource:
        return group_of(self.scheduler)

    def as_child(self, gang: Gang, decision: Decision, observed: Observed) -> DesiredChild:
        spec = self._size(gang, decision, observed)
        if self.resource == VOLCANO_GROUP:
            spec |= {
                "queue": self.queue_name(observed),
                "priorityClassName": self.priority_class or None,
                "networkTopology": self.network_topology,
            }
        else:
            spec["scheduleTimeoutSeconds"] = self.timeout_seconds
        spec = {key: value for key, value in spec.items() if value is not None}
        manifest = self.workload.child(self.resource, self.workload.metadata.name, self.labels, spec)
        manifest["metadata"]["annotations"] = dict(self.annotations)
        return DesiredChild.kept_current(self.resource, manifest)

    def enrol(self, template: Json) -> None:
        """Make a pod template's pods members of the group, and hand them to its scheduler."""
        metadata = template.setdefault("metadata", {})
        name = self.workload.metadata.name
        if self.resource == VOLCANO_GROUP:
            metadata.setdefault("annotations", {})[VOLCANO_GROUP_ANNOTATION] = name
        else:
            metadata.setdefault("labels", {})[COSCHEDULING_GROUP_LABEL] = name
        template["spec"]["schedulerName"] = template["spec"].get("schedulerName") or self.scheduler

    def comes_too_late(self, gang: Gang, observed: Observed) -> bool:
        """Whether the job has pods that were made before it had a gang scheduler.

        They can never be members, so the group would hold room in a queue, and no new pod would be placed.
        """
        if observed.pods and not any(map(self._is_named_by, observed.pods.values())):
            return True
        # A pod may name the group, and yet have gone to a scheduler that does not read it.
        written = {role.template["spec"].get("schedulerName") for role in gang.roles}
        if DEFAULT_SCHEDULER in (self.scheduler, *written):
            return False
        return any(pod.spec.scheduler_name == DEFAULT_SCHEDULER for pod in observed.pods.values())

    def _is_named_by(self, pod: Pod) -> bool:
        marks = pod.metadata.annotations if self.resource == VOLCANO_GROUP else pod.metadata.labels
        return marks.pod_group == self.workload.metadata.name

    def found(self, observed: Observed) -> PodGroupChild | None:
        """The group as Volcano has left it."""
        groups = observed.children.get(VOLCANO_GROUP, {})
        return cast(PodGroupChild | None, groups.get(self.workload.metadata.name))

    def awaits_admission(self, observed: Observed) -> bool:
        """Volcano places no pod of a group until it has admitted the group to its queue."""
        found = self.found(observed)
        phase = found.status.get("phase", "") if found else ""
        return self.resource == VOLCANO_GROUP and phase in ("", "Pending")

    def queue_name(self, observed: Observed) -> str:
        """A group may move while it waits for admission, and stays in the queue that has admitted it."""
        is_new = self.awaits_admission(observed) and not self._awaits_admission_again(observed)
        if is_new and self.queue not in ("", DEFAULT_QUEUE):
            return self.queue
        # Volcano's webhook may have put the namespace's queue in the place of the default one.
        found = self.found(observed)
        return (found.spec.queue if found else "") or self.queue or DEFAULT_QUEUE

    def _size(self, gang: Gang, decision: Decision, observed: Observed) -> Json:
        """The group's `minMember` and `minResources`."""
        kept = (observed.pods[name] for name in decision.keep if name in observed.pods)
        pods = {pod.metadata.name: pod for pod in kept if not pod.metadata.deletion_timestamp}
        membership = membership_of(gang, decision, pods)
        members = len(membership.together)
        if self.min_member is not None:
            members = min(self.min_member, members) if membership.finished else self.min_member
        needing_room = [*membership.together[:members], *membership.followers]
        is_whole = not membership.finished

        if self._awaits_admission_again(observed):
            # A group that loses a pod may have to be admitted again. Volcano then adds what the group asks
            # for to what its other pods hold, and so would wait for room for most of the gang twice over.
            placed = {name for name, pod in pods.items() if pod.spec.node_name and not pod.ended}
            unplaced = [replica for replica in needing_room if replica.name not in placed]
            if placed and unplaced:
                needing_room = unplaced
                is_whole = False

        finished_pods = (pods[replica.name] for replica in membership.finished if replica.name in pods)
        members += sum(1 for pod in finished_pods if self._is_still_counted(pod))
        amounts = _total_requests(needing_room)
        if self.min_resources and is_whole:
            amounts = requests_of({"resources": {"requests": self.min_resources}})
        resources = {name: _canonical(amount) for name, amount in sorted(amounts.items())}
        # To apply an empty map over a full one would leave null, which the API server refuses.
        return {"minMember": max(members, 1), "minResources": resources or None}

    def _awaits_admission_again(self, observed: Observed) -> bool:
        # On the first admission, pods get their nodes a moment before the group's phase changes.
        found = self.found(observed)
        conditions = found.status.get("conditions", ()) if found else ()
        was_placed = any(condition.get("type") == "Scheduled" for condition in conditions)
        return was_placed and self.awaits_admission(observed)

    def _is_still_counted(self, pod: Pod) -> bool:
        """Whether the scheduler takes the pod of a finished replica for a member that has a node."""
        return not pod.ended or (self.resource == VOLCANO_GROUP and pod.status.phase == "Succeeded")


def departing_group(
    workload: Workload, child_label: str, decision: Decision, observed: Observed
) -> Iterator[DesiredChild]:
    """The PodGroup of a job that has ended or is suspended, for as long as it is still of use."""
    name = workload.metadata.name
    if decision.job_state.lingering and name in observed.children.get(VOLCANO_GROUP, {}):
        # Volcano charges a queue only for pods whose group exists.
        yield DesiredChild(VOLCANO_GROUP, name)
    found = observed.children.get(COSCHEDULING_GROUP, {}).get(name)
    if found is None:
        return
    if _holds_a_node(observed):
        yield DesiredChild(COSCHEDULING_GROUP, name)
        return
    # The plugin tries a waiting group again when any group is updated, but not when a pod ends or a group is
    # deleted. Without one last update, the next job could wait for five minutes beside idle nodes.
    manifest = workload.child(COSCHEDULING_GROUP, name, {child_label: name}, {"minMember": 1})
    emptied = DesiredChild.kept_current(COSCHEDULING_GROUP, manifest)
    if found.metadata.annotations.digest != emptied.digest:
        yield emptied


def _holds_a_node(observed: Observed) -> bool:
    return any(pod.spec.node_name and not pod.ended for pod in observed.pods.values())


def _total_requests(replicas: Sequence[Replica]) -> dict[str, Decimal]:
    roles = {replica.role.name: replica.role for replica in replicas}
    total = dict[str, Decimal]()
    for role, count in Counter(replica.role.name for replica in replicas).items():
        for container in roles[role].template["spec"]["containers"]:
            for name, amount in requests_of(container).items():
                total[name] = total.get(name, Decimal()) + amount * count
    return total


def _canonical(amount: Decimal) -> str:
    """As Go writes a quantity. Volcano writes the whole group back, and another spelling would be an edit."""
    text = format_quantity(amount)
    for zeros, suffix in ((12, "T"), (9, "G"), (6, "M"), (3, "k")):
        if text.endswith("0" * zeros):
            return text[:-zeros] + suffix
    return text
