"""PodGroups, by which Volcano and scheduler-plugins place a job's pods all at once or not at all."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from typing import cast

from slipway.kube.objects import COSCHEDULING_GROUP, VOLCANO_GROUP, Json, PodGroupChild, Resource, Workload
from slipway.kube.quantities import format_quantity, requests_of
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.training.gang.model import Role

GROUPS = (VOLCANO_GROUP, COSCHEDULING_GROUP)
QUEUE_ANNOTATION = "scheduling.volcano.sh/queue-name"


def group_of(scheduler: str) -> Resource:
    """The kind of PodGroup that a scheduler reads."""
    return VOLCANO_GROUP if scheduler.lower() == "volcano" else COSCHEDULING_GROUP


@dataclass(frozen=True)
class PodGroup:
    """The PodGroup that a job asks for, in terms that suit either scheduler."""

    workload: Workload
    resource: Resource
    labels: dict[str, str]
    # The roles that are placed together. A role that waits for them is left out, or none would ever start.
    roles: Sequence[Role]
    min_member: int | None = None
    min_resources: Json | None = None
    queue: str = ""
    priority_class: str = ""
    timeout_seconds: int | None = None
    network_topology: Json | None = None
    annotations: Mapping[str, str] = field(default_factory=dict)

    def as_child(self, observed: Observed) -> DesiredChild:
        members = sum(len(role.pods) for role in self.roles) if self.min_member is None else self.min_member
        spec: Json = {
            "minMember": members,
            "minResources": self.min_resources or _total_requests(self.roles, members),
        }
        if self.resource == VOLCANO_GROUP:
            spec |= {
                "queue": self._queue(observed),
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
        """Make a pod template's pods members of the group."""
        metadata = template.setdefault("metadata", {})
        name = self.workload.metadata.name
        if self.resource == VOLCANO_GROUP:
            metadata.setdefault("annotations", {})["scheduling.k8s.io/group-name"] = name
        else:
            metadata.setdefault("labels", {})["scheduling.x-k8s.io/pod-group"] = name

    def admission_wait(self, observed: Observed) -> str:
        """Why no pod may be created yet, or empty. Volcano wants none until its queue has room for all."""
        if self.resource != VOLCANO_GROUP:
            return ""
        found = self._found(observed)
        status = found.status if found else {}
        if status.get("phase", "") not in ("", "Pending"):
            return ""
        messages = [
            condition.get("message")
            for condition in status.get("conditions", ())
            if condition.get("status") == "True"
        ]
        cause = f" ({str(messages[-1])[:500]})" if messages and messages[-1] else ""
        return (
            f"waiting for Volcano to admit its PodGroup to the queue {self._queue(observed)}{cause}; "
            "check that the queue is open and has room"
        )

    def _found(self, observed: Observed) -> PodGroupChild | None:
        return cast(
            PodGroupChild | None, observed.children.get(self.resource, {}).get(self.workload.metadata.name)
        )

    def _queue(self, observed: Observed) -> str:
        # Volcano's webhook may have chosen one.
        found = self._found(observed)
        return (found.spec.queue if found else "") or self.queue or "default"


def _total_requests(roles: Sequence[Role], members: int) -> Json:
    """The requests of the first `members` pods."""
    total = dict[str, Decimal]()
    for role in roles:
        count = min(len(role.pods), members)
        members -= count
        if not count:
            continue
        for container in role.template["spec"]["containers"]:
            for name, amount in requests_of(container).items():
                total[name] = total.get(name, Decimal()) + amount * count
    return {name: format_quantity(amount) for name, amount in sorted(total.items())}
