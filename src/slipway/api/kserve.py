"""KServe's kinds as typed records."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import field

from slipway.api.groups import GroupState
from slipway.api.request_steps import BatcherSpec, LoggerSpec
from slipway.kube.objects import Json, Record, Resource
from slipway.kube.schema import about

_V1ALPHA1 = "serving.kserve.io/v1alpha1"
INFERENCE_SERVICE = Resource("serving.kserve.io/v1beta1", "InferenceService", "inferenceservices")
RUNTIME = Resource(_V1ALPHA1, "ServingRuntime", "servingruntimes")
CLUSTER_RUNTIME = Resource(_V1ALPHA1, "ClusterServingRuntime", "clusterservingruntimes", namespaced=False)
STORAGE_CONTAINER = Resource(
    _V1ALPHA1, "ClusterStorageContainer", "clusterstoragecontainers", namespaced=False
)
HARDWARE_PROFILE = Resource("infrastructure.opendatahub.io/v1", "HardwareProfile", "hardwareprofiles")
ACCELERATOR_PROFILE = Resource("dashboard.opendatahub.io/v1", "AcceleratorProfile", "acceleratorprofiles")
OPENSHIFT_TEMPLATE = Resource("template.openshift.io/v1", "Template", "templates")

KSERVE = "serving.kserve.io/"
ODH = "opendatahub.io/"
# For each kind of profile, the annotations with which a service gives the profile's name and its namespace.
PROFILE_ANNOTATIONS = {
    HARDWARE_PROFILE: (f"{ODH}hardware-profile-name", f"{ODH}hardware-profile-namespace"),
    ACCELERATOR_PROFILE: (f"{ODH}accelerator-name", f"{ODH}accelerator-profile-namespace"),
}
STOP = f"{KSERVE}stop"
FREEZE = f"{KSERVE}disable-auto-update"
SCALE_METRIC = f"{KSERVE}metrics"
SCALE_TARGET = f"{KSERVE}targetUtilizationPercentage"
SCRAPE = f"{KSERVE}enable-prometheus-scraping"
KNATIVE_SCALING = "autoscaling.knative.dev/"
# On a pod template: how long its pods are given to finish their requests.
DRAIN_SECONDS = "slipway.dev/drain-seconds"
# On a runtime whose image has an entry point: what to run where there is no image.
LOCAL_COMMAND = "slipway.dev/local-command"
MAIN_CONTAINER = "kserve-container"
WORKER_CONTAINER = "worker-container"
TRANSFORMER_CONTAINER = "transformer-container"
GUARD_CONTAINER = "slipway-guard"
MODEL_PATH = "/mnt/models"
DEFAULT_PORT = 8080
PROTOCOLS = ["v1", "v2", "grpc-v1", "grpc-v2"]
SHORTHANDS = (
    "sklearn",
    "xgboost",
    "tensorflow",
    "pytorch",
    "pmml",
    "lightgbm",
    "paddle",
    "triton",
    "onnx",
    "huggingface",
)
RUNTIME_POD_FIELDS = (
    "volumes",
    "nodeSelector",
    "affinity",
    "tolerations",
    "imagePullSecrets",
    "schedulerName",
    "resourceClaims",
)
MODELMESH_FIELDS = (
    "grpcEndpoint",
    "grpcDataEndpoint",
    "httpDataEndpoint",
    "replicas",
    "storageHelper",
    "builtInAdapter",
)

# Accepted whole and not looked into, since we only warn that it is there.
Opaque = Annotated[Json | None, about(embeds="FieldsV1", open=True)]
_Count = Annotated[int | None, about(minimum=0)]


class ModelFormat(Record, frozen=True):
    """The format of a model, such as sklearn, by which a runtime is chosen."""

    name: Annotated[str, about(required=True)] = ""
    version: str = ""


class Storage(Record, frozen=True):
    """`model.storage`: a path in a bucket that an entry of a Secret describes."""

    key: str = ""
    path: str = ""
    parameters: dict[str, str] = field(default_factory=dict)
    schema_path: str = ""


class ModelSpec(Record, frozen=True):
    """What `predictor.model` holds beside a container's fields."""

    model_format: ModelFormat = ModelFormat()
    runtime: Annotated[str, about("A ServingRuntime or ClusterServingRuntime. By default one is chosen.")] = (
        ""
    )
    runtime_version: Annotated[str, about("Replaces the tag of the runtime's image.")] = ""
    protocol_version: Annotated[
        str, about("The protocol that the runtime must speak.", enum=["", *PROTOCOLS])
    ] = ""
    storage_uri: Annotated[str, about("Where the model is. It appears at /mnt/models.")] = ""
    storage: Annotated[Storage | None, about("A path in a bucket that a Secret describes.")] = None
    confidential: Opaque = None


class StorageSource(Record, frozen=True):
    """An entry of `storageUris`: something to fetch, and where to put it."""

    uri: Annotated[str, about(required=True)] = ""
    mount_path: str = MODEL_PATH


class AutoScaling(Record, frozen=True):
    """`autoScaling`: metrics and behaviour for the HorizontalPodAutoscaler."""

    metrics: tuple[Opaque, ...] = ()
    behavior: Opaque = None


class WorkerOptions(Record, frozen=True):
    """What a `workerSpec` holds beside a pod spec's fields."""

    pipeline_parallel_size: Annotated[int, about("Default 1.", minimum=1)] = 1
    tensor_parallel_size: Annotated[int, about("Default 1.", minimum=1)] = 1
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class ComponentOptions(Record, frozen=True):
    """What a predictor, transformer or explainer holds beside a pod spec's fields."""

    name: str = ""
    min_replicas: Annotated[int, about("Default 1.", minimum=0)] = 1
    max_replicas: Annotated[int, about("Default: minReplicas.", minimum=0)] = 0
    scale_metric: Annotated[
        str, about("What the autoscaler watches.", enum=["", "cpu", "memory", "concurrency", "rps"])
    ] = ""
    scale_metric_type: str = ""
    scale_target: _Count = None
    auto_scaling: AutoScaling = AutoScaling()
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    deployment_strategy: Annotated[Json | None, about(embeds="DeploymentStrategy")] = None
    timeout: Annotated[
        int | None, about("Seconds that a route gives a request.", minimum=0, format="int64")
    ] = None
    storage_uris: tuple[StorageSource, ...] = ()
    storage_container_name: str = ""
    container_concurrency: _Count = None
    canary_traffic_percent: Annotated[
        int | None, about("The share of requests for the newest revision.", minimum=0)
    ] = None
    logger: LoggerSpec | None = None
    batcher: BatcherSpec | None = None
    worker_spec: Opaque = None


class ServiceCondition(Record, frozen=True):
    """An entry of an InferenceService's `status.conditions`."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    severity: str = ""
    last_transition_time: datetime | None = None


class Link(Record, frozen=True):
    """An address in a status."""

    url: str = ""


class TrafficShare(Record, frozen=True):
    """An entry of a component's `traffic`. KServe's SDK needs the second and third fields to be present."""

    revision_name: str = ""
    latest_revision: bool | None = None
    percent: int | None = None
    tag: str = ""


class RoleStatus(Link, frozen=True):
    """An entry of `status.components`. It names revisions only under `canaryTrafficPercent`."""

    latest_created_revision: str = ""
    latest_ready_revision: str = ""
    latest_rolledout_revision: str = ""
    previous_rolledout_revision: str = ""
    traffic: tuple[TrafficShare, ...] = ()


class ModelStates(Record, frozen=True):
    """The state of the model that serves, and of the one that the newest spec asks for."""

    active_model_state: str = ""
    target_model_state: str = ""


class Copies(Record, frozen=True, omit_defaults=False):
    """How many pods have loaded the model, and how many have failed to."""

    total_copies: int = 0
    failed_copies: int = 0


class FailureInfo(Record, frozen=True):
    """`modelStatus.lastFailureInfo`: why the model did not load."""

    reason: str = ""
    message: str = ""
    location: str = ""
    exit_code: int | None = None


class ModelStatus(Record, frozen=True):
    """`status.modelStatus`, as KServe's clients read it."""

    transition_status: str = ""
    states: ModelStates = ModelStates()
    copies: Copies | None = None
    last_failure_info: FailureInfo | None = None


class CanaryStatus(Record, frozen=True, omit_defaults=False):
    """An entry of `status.canaryStatuses`. Its share is the one in force, not the one asked for."""

    name: str = ""
    ready: bool = False
    traffic_percent: int = 0
    model_status: ModelStatus = ModelStatus()


class ServicePort(Record, frozen=True):
    """One port of a component's Service."""

    name: str
    port: int
    target_port: int
    protocol: str
    app_protocol: str = ""

    @property
    def is_grpc(self) -> bool:
        """Only a gRPC port is given an appProtocol."""
        return bool(self.app_protocol)


class PortChange(Record, frozen=True):
    """Where a Service leads while old and new pods listen on different ports."""

    ports: tuple[ServicePort, ...]
    revisions: tuple[str, ...]
    # When the Service left the old pods, if it has.
    moved_at: datetime | None = None


class ComponentState(Record, frozen=True):
    """What a later pass needs to know of a component, and cannot read from its children."""

    # The digest of the pod template as it was last rendered, and digests of what users had written then.
    revision: str = ""
    inputs: dict[str, str] = field(default_factory=dict)
    # While the Deployment keeps a template from before an upgrade: its digest, as the server has it.
    kept_template: str = ""
    # These three keep the replicas through a change of autoscaler class. `serving.scaling` explains them.
    kept_replicas: int = 0
    written_bounds: str = ""
    handed_over_replicas: int = 0
    port_change: PortChange | None = None
    # This revision has answered by itself. Until then it gets no share of a split, and is not put to sleep.
    was_ready: bool = False
    # No replicas is a state that we chose, so we must undo it if the gateway no longer will.
    rests_at_zero: bool = False
    # If each replica is a group of pods.
    groups: tuple[GroupState, ...] = ()


class RolloutState(Record, frozen=True):
    """Which of a component's two Deployments holds which revision, under `canaryTrafficPercent`."""

    # The one with the newest spec.
    latest: str = ""
    # The last to have had all requests, and the one before that. Either may be empty.
    rolled_out: str = ""
    previous: str = ""
    # Each one's revision, counted from 1.
    numbers: dict[str, int] = field(default_factory=dict)
    # When the one that is neither `latest` nor `rolled_out` became so.
    spare_since: datetime | None = None


class SteeringState(Record, frozen=True):
    """How far Services have been moved to the gateway, or away from it."""

    name: str = ""
    # The Services that lead to it, and when the last of them was moved there.
    fronted: tuple[str, ...] = ()
    moved_at: datetime | None = None
    # Those that did until lately, and when the last of them left.
    left: tuple[str, ...] = ()
    left_at: datetime | None = None


class ServiceState(Record, frozen=True):
    """A service's `status.slipway`: what a later pass must remember."""

    message: str = ""
    # The job that it came after has succeeded, and may now be deleted.
    released: bool = False
    failed_container: str = ""
    # The error's own line, with which the message of `lastFailureInfo` ends.
    error: str = ""
    warnings: tuple[str, ...] = ()
    # The first label of each host, by the name of the service or component that answers there.
    hosts: dict[str, str] = field(default_factory=dict)
    # By the name of the Deployment.
    components: dict[str, ComponentState] = field(default_factory=dict)
    # By the name of the component's first Deployment.
    rollouts: dict[str, RolloutState] = field(default_factory=dict)
    gateway: SteeringState | None = None


class ServiceStatus(Record, frozen=True):
    """An InferenceService's status as KServe's clients read it, with our own state under `slipway`."""

    observed_generation: Annotated[int, about(format="int64")] = 0
    conditions: tuple[ServiceCondition, ...] = ()
    url: str = ""
    address: Link | None = None
    components: dict[str, RoleStatus] = field(default_factory=dict)
    canary_statuses: tuple[CanaryStatus, ...] = ()
    deployment_mode: str = ""
    serving_runtime_name: str = ""
    cluster_serving_runtime_name: str = ""
    model_status: ModelStatus | None = None
    slipway: Annotated[ServiceState, about("Why the service is as it is.")] = field(
        default_factory=ServiceState
    )


class SupportedFormat(ModelFormat, frozen=True):
    """A model format that a runtime serves, and whether it may be chosen for that automatically."""

    auto_select: bool = False
    priority: Annotated[int, about("The higher is chosen first.", minimum=1)] = 0


class RuntimeOptions(Record, frozen=True):
    """What a runtime holds beside its pod's fields."""

    supported_model_formats: tuple[SupportedFormat, ...] = ()
    protocol_versions: tuple[str, ...] = ()
    multi_model: bool = False
    disabled: bool = False
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    worker_spec: Opaque = None
    grpc_endpoint: str = ""
    grpc_data_endpoint: str = ""
    http_data_endpoint: str = ""
    replicas: _Count = None
    storage_helper: Opaque = None
    built_in_adapter: Opaque = None


class UriFormat(Record, frozen=True):
    """The URIs that a ClusterStorageContainer fetches, by prefix or by regular expression."""

    prefix: str = ""
    regex: str = ""


class StorageContainerSpec(Record, frozen=True):
    """A ClusterStorageContainer's spec: a container that fetches models in place of ours."""

    container: Annotated[dict[str, Any], about(embeds="Container", required=True)] = field(
        default_factory=dict
    )
    supported_uri_formats: Annotated[tuple[UriFormat, ...], about(required=True)] = ()
    workload_type: str = "initContainer"
    supports_multi_model_download: bool = False
