"""Kubernetes objects as typed records that hold only the fields we read."""

from collections.abc import Hashable
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any, TypeVar, cast

import msgspec
from msgspec import field
from msgspec.structs import force_setattr

from slipway.kube.ca_bundles import config_maps_named_in

Json = dict[str, Any]
H = TypeVar("H", bound=Hashable)

ATTEMPT_LABEL = "slipway.dev/attempt"
SERVICE_LABEL = "serving.kserve.io/inferenceservice"
LLM_SERVICE_LABEL = "serving.kserve.io/llminferenceservice"
GRAPH_LABEL = "serving.kserve.io/inferencegraph"
AUTOSCALER_CLASS = "serving.kserve.io/autoscalerClass"
DIGEST_ANNOTATION = "slipway.dev/digest"
# By these a pod names its PodGroup.
VOLCANO_GROUP_ANNOTATION = "scheduling.k8s.io/group-name"
COSCHEDULING_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
# On a pod that checks tokens: http or https, whichever its guard speaks.
GUARD_LABEL = "slipway.dev/guarded"
# On such a pod, if a container still listens on its address, so that it needs a NetworkPolicy.
OPEN_PORTS_LABEL = "slipway.dev/open-ports"
# The value of the label `component` on a gateway's objects and pods.
GATEWAY_COMPONENT = "gateway"
# Its value on the workers of a group, which take no requests.
WORKER_COMPONENT = "worker"
# On every pod of a group: the number of that group.
GROUP_LABEL = "slipway.dev/group"
# Holds a built-in object's own name, so that a user's renamed copy is not taken for ours.
SUPPLIED_AS = "slipway.dev/supplied-as"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
_KSERVE_PREFIX = "serving.kserve.io/"
# A longer annotation of a Secret, a ConfigMap or a service account is no setting that a planner reads.
_LONGEST_SETTING = 4096
# The fields of metadata that the API server fills in. An exported object has them; a request must not.
SERVER_OWNED_METADATA = (
    "uid",
    "resourceVersion",
    "creationTimestamp",
    "generation",
    "managedFields",
    "selfLink",
)


class Record(msgspec.Struct, rename="camel", omit_defaults=True, frozen=True):
    """The base of everything that is read from JSON or written to it."""


@lru_cache(maxsize=1024)
def _first_seen(value: Hashable) -> Hashable:
    return value


def one_copy(value: H) -> H:
    """Return an equal value that is in memory already, if one was seen lately, so that only one is kept."""
    return cast(H, _first_seen(value))


def to_json(record: Record) -> Json:
    """Return `record` as it would read back from the API server, so that the two compare equal."""
    return msgspec.json.decode(msgspec.json.encode(record), type=Json)


def without_nulls(value: Any) -> Any:
    """The API server drops nulls only from the fields that a CRD describes. This drops the rest."""
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def whole_seconds(moment: datetime) -> datetime:
    """Kubernetes keeps its times in whole seconds."""
    return moment.astimezone(UTC).replace(microsecond=0)


class Resource(Record, frozen=True, cache_hash=True):
    """Where the API server keeps one kind of object."""

    api_version: str
    kind: str
    plural: str
    namespaced: bool = True
    # Other versions that the API server serves with the same schema.
    older_versions: tuple[str, ...] = ()

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def is_named_by(self, api_version: str) -> bool:
        return api_version in (self.api_version, *(f"{self.group}/{each}" for each in self.older_versions))

    @property
    def version(self) -> str:
        return self.api_version.rpartition("/")[2]


POD = Resource("v1", "Pod", "pods")
SERVICE = Resource("v1", "Service", "services")
EVENT = Resource("v1", "Event", "events")
LEASE = Resource("coordination.k8s.io/v1", "Lease", "leases")
AUTOSCALER = Resource("autoscaling/v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
SECRET = Resource("v1", "Secret", "secrets")
SERVICE_ACCOUNT = Resource("v1", "ServiceAccount", "serviceaccounts")
CONFIG_MAP = Resource("v1", "ConfigMap", "configmaps")
CLAIM = Resource("v1", "PersistentVolumeClaim", "persistentvolumeclaims")
LIMIT_RANGE = Resource("v1", "LimitRange", "limitranges")
RESOURCE_QUOTA = Resource("v1", "ResourceQuota", "resourcequotas")
ROLE = Resource("rbac.authorization.k8s.io/v1", "Role", "roles")
ROLE_BINDING = Resource("rbac.authorization.k8s.io/v1", "RoleBinding", "rolebindings")
BATCH_JOB = Resource("batch/v1", "Job", "jobs")
VOLCANO_GROUP = Resource("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
COSCHEDULING_GROUP = Resource("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
DEPLOYMENT = Resource("apps/v1", "Deployment", "deployments")
STATEFUL_SET = Resource("apps/v1", "StatefulSet", "statefulsets")
INGRESS = Resource("networking.k8s.io/v1", "Ingress", "ingresses")
HTTP_ROUTE = Resource("gateway.networking.k8s.io/v1", "HTTPRoute", "httproutes")
HTTP_GATEWAY = Resource("gateway.networking.k8s.io/v1", "Gateway", "gateways")
ROUTE = Resource("route.openshift.io/v1", "Route", "routes")
NETWORK_POLICY = Resource("networking.k8s.io/v1", "NetworkPolicy", "networkpolicies")
DISRUPTION_BUDGET = Resource("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")
SCALED_OBJECT = Resource("keda.sh/v1alpha1", "ScaledObject", "scaledobjects")


class OwnerReference(Record, frozen=True):
    """An entry of `metadata.ownerReferences`."""

    kind: str
    name: str
    uid: str
    controller: bool = False


class Metadata(Record, frozen=True):
    """The fields of `metadata` that are read of every object."""

    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    owner_references: tuple[OwnerReference, ...] = ()
    generation: int = 0
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None

    @property
    def controller(self) -> OwnerReference | None:
        return next((owner for owner in self.owner_references if owner.controller), None)


class LabelledMetadata(Metadata, frozen=True):
    """Metadata with all its labels."""

    labels: dict[str, str] = field(default_factory=dict)


class WorkloadMetadata(LabelledMetadata, frozen=True):
    """Metadata with all its labels and annotations."""

    annotations: dict[str, str] = field(default_factory=dict)


class Workload(Record, frozen=True):
    """An object of one of our kinds. Its body stays untyped, so that a bad one cannot break a watch."""

    api_version: str
    kind: str
    metadata: WorkloadMetadata
    spec: Json = field(default_factory=dict)
    status: Json = field(default_factory=dict)

    @property
    def reference(self) -> str:
        return f"{self.kind}/{self.metadata.namespace}/{self.metadata.name}"

    def as_owner(self) -> Json:
        """The entry that its children carry in their ownerReferences."""
        identity = {"apiVersion": self.api_version, "kind": self.kind, "name": self.metadata.name}
        return identity | {"uid": self.metadata.uid, "controller": True, "blockOwnerDeletion": True}

    def child(
        self, resource: Resource, name: str, labels: dict[str, str], spec: Json | None = None, **body: Any
    ) -> Json:
        """The manifest of an object that this one controls."""
        metadata = {
            "name": name,
            "namespace": self.metadata.namespace,
            "labels": labels,
            "ownerReferences": [self.as_owner()],
        }
        if spec is not None:
            body["spec"] = spec
        return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata, **body}


class Named(Record, frozen=True):
    """A reference to an object by its name alone."""

    name: str = ""


class RelatedObject(Record, frozen=True):
    """An object that a workload refers to: a runtime, a profile, a service account or a Secret."""

    metadata: WorkloadMetadata
    spec: Json = field(default_factory=dict)
    status: Json = field(default_factory=dict)
    disabled: bool = False
    secrets: tuple[Named, ...] = ()
    # Holds the keys alone. The values are dropped as the object is decoded.
    data: Json = field(default_factory=dict)
    # By key of `data`, the ConfigMap of CA certificates that its value names.
    ca_config_maps: dict[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        force_setattr(self, "ca_config_maps", config_maps_named_in(self.data))
        # No planner can leak a Secret's value that it was never shown. kubectl keeps a copy in an annotation.
        self.data.update(dict.fromkeys(self.data))
        annotations = self.metadata.annotations
        annotations.pop(LAST_APPLIED, None)
        if not self.spec:
            # Other tools keep their copies of a Secret or a ConfigMap in annotations too.
            for key in [key for key, value in annotations.items() if len(value) > _LONGEST_SETTING]:
                if not key.startswith(_KSERVE_PREFIX):
                    del annotations[key]


class EventSubject(Record, frozen=True):
    """An Event's `involvedObject`."""

    uid: str = ""
    # As in spec.containers{NAME}.
    field_path: str = ""


class KillEvent(Record, frozen=True):
    """The kubelet's record that it killed a container."""

    metadata: Metadata
    involved_object: EventSubject = EventSubject()
    last_timestamp: datetime | None = None


class SelectedSpec(Record, frozen=True):
    """The parts of a spec that decide whether an Application's member is ready."""

    replicas: int = 1
    type: str = ""


class SelectedObject(Record, frozen=True):
    """An object that an Application may select."""

    metadata: LabelledMetadata
    spec: SelectedSpec = SelectedSpec()
    status: Json = field(default_factory=dict)


class ChildLabels(Record, frozen=True):
    """The only labels that are read of a child. The others would fill the cache."""

    attempt: str = field(default="0", name=ATTEMPT_LABEL)
    service: str = field(default="", name=SERVICE_LABEL)
    llm_service: str = field(default="", name=LLM_SERVICE_LABEL)
    graph: str = field(default="", name=GRAPH_LABEL)
    component: str = ""
    guard: str = field(default="", name=GUARD_LABEL)
    open_ports: str = field(default="", name=OPEN_PORTS_LABEL)
    pod_group: str = field(default="", name=COSCHEDULING_GROUP_LABEL)

    def served_workload(self, child_label: str) -> str:
        """The name that stands in the `child_label` of one of the kinds that serve."""
        names = {SERVICE_LABEL: self.service, LLM_SERVICE_LABEL: self.llm_service, GRAPH_LABEL: self.graph}
        return names[child_label]


class ChildAnnotations(Record, frozen=True):
    """The only annotations that are read of a child."""

    digest: str = field(default="", name=DIGEST_ANNOTATION)
    autoscaler_class: str = field(default="hpa", name=AUTOSCALER_CLASS)
    pod_group: str = field(default="", name=VOLCANO_GROUP_ANNOTATION)


class ChildMetadata(Metadata, frozen=True):
    """A child's metadata. Equal values are shared in memory, since a job may have thousands of children."""

    labels: ChildLabels = ChildLabels()
    annotations: ChildAnnotations = ChildAnnotations()
    deletion_grace_period_seconds: int = 0

    def __post_init__(self) -> None:
        for name in ("namespace", "owner_references", "labels"):
            force_setattr(self, name, one_copy(getattr(self, name)))


class Child(Record, frozen=True):
    """Any object that a workload controls."""

    metadata: ChildMetadata


class ChildWithStatus(Child, frozen=True):
    """A child whose status we read."""

    status: Json = field(default_factory=dict)


class DeploymentSpec(Record, frozen=True):
    """Holds its pod template as JSON text, which takes a tenth of the memory."""

    replicas: int = 1
    template: Json | None = None
    template_text: bytes = b""

    def __post_init__(self) -> None:
        force_setattr(self, "template_text", msgspec.json.encode(self.template or {}))
        force_setattr(self, "template", None)


class Deployment(ChildWithStatus, frozen=True):
    """The Deployment of a predictor or a transformer."""

    spec: DeploymentSpec = DeploymentSpec()

    @property
    def template(self) -> Json:
        return msgspec.json.decode(self.spec.template_text, type=Json)

    @property
    def revision(self) -> str:
        """The digest that its pods carry. Empty if another operator wrote its template."""
        return str(self.template.get("metadata", {}).get("annotations", {}).get(DIGEST_ANNOTATION, ""))


class GroupSpec(Record, frozen=True):
    """The part of a Volcano PodGroup's spec that is read."""

    queue: str = ""


class PodGroupChild(ChildWithStatus, frozen=True):
    """A Volcano PodGroup."""

    spec: GroupSpec = GroupSpec()


class SnapshotData(Record, frozen=True):
    """The one key that is read of a ConfigMap child."""

    runtime: str = ""


class RuntimeSnapshot(Child, frozen=True):
    """A ConfigMap, which may hold a TrainJob's copy of its runtime."""

    data: SnapshotData = SnapshotData()
