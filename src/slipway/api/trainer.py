"""TrainJob and its runtimes as typed records, from which their schemas are derived.

A default is stored, and not only assumed, where Kueue or the SDK reads the field with none of its own.
"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import field

from slipway.api.job_state import JobState
from slipway.api.jobset import EmbeddedMetadata, JobSet, LabelsAndAnnotations, Pods, Required
from slipway.api.kubeflow import MAX_REPLICAS
from slipway.kube.crds import rule
from slipway.kube.objects import Json, Named, Record, Resource
from slipway.kube.schema import about

GROUP = "trainer.kubeflow.org"
TRAIN_JOB = Resource(f"{GROUP}/v1alpha1", "TrainJob", "trainjobs")
TRAINING_RUNTIME = Resource(f"{GROUP}/v1alpha1", "TrainingRuntime", "trainingruntimes")
CLUSTER_TRAINING_RUNTIME = Resource(
    f"{GROUP}/v1alpha1", "ClusterTrainingRuntime", "clustertrainingruntimes", namespaced=False
)
# The release of Kubeflow Trainer whose API this is, and where Kubeflow's SDK looks for that.
TRAINER_VERSION = "v2.3.0"
SDK_NAMESPACE = "kubeflow-system"
SDK_CONFIG_MAP = "kubeflow-trainer-public"
OWN_MANAGER = f"{GROUP}/trainjob-controller"
STEP_LABEL = f"{GROUP}/trainjob-ancestor-step"
FRAMEWORK_LABEL = f"{GROUP}/framework"
TRAINER = "trainer"
DATASET = "dataset-initializer"
MODEL = "model-initializer"
# The name of the trainer's container, and by custom of its replicated job.
NODE = "node"

_Env = tuple[Annotated[Json, about(embeds="EnvVar")], ...]
_Processes = Annotated[
    Any,
    about(
        "Processes in each node. Files for Trainer 2.1 may also say auto, cpu or gpu.", embeds="IntOrString"
    ),
]


class EnvTarget(Record, frozen=True):
    """Containers, besides the trainer's, that get torchrun's variables."""

    job_name: Required = ""
    container_names: tuple[str, ...] = ()


class EnvInjection(Record, frozen=True):
    """`torch.envInjection`: where else torchrun's variables go."""

    targets: tuple[EnvTarget, ...] = ()


class Empty(Record, frozen=True):
    """A mapping that matters only by being present, as in `jax: {}`."""


class TorchPolicy(Record, frozen=True):
    """`mlPolicy.torch`: the nodes are wired for torchrun."""

    env_injection: EnvInjection = EnvInjection()
    num_proc_per_node: _Processes = None
    elastic_policy: Annotated[Empty | None, about("Refused.", extensible=True)] = None


class MpiPolicy(Record, frozen=True):
    """`mlPolicy.mpi`: a launcher reaches the nodes by SSH."""

    num_proc_per_node: Annotated[int, about("Slots of each node.", minimum=1, default=1)] = 1
    mpi_implementation: Annotated[str, about("Whose mpirun it is.", enum=["OpenMPI"], default="OpenMPI")] = (
        "OpenMPI"
    )
    ssh_auth_mount_path: Annotated[str, about(default="/root/.ssh")] = "/root/.ssh"
    run_launcher_as_node: Annotated[bool, about(default=False)] = False


class MlPolicy(Record, frozen=True):
    """How many nodes there are, and which framework's variables they get."""

    num_nodes: Annotated[int, about(minimum=1, maximum=MAX_REPLICAS, default=1)] = 1
    torch: TorchPolicy | None = None
    mpi: MpiPolicy | None = None
    jax: Empty | None = None
    xgboost: Empty | None = None
    flux: Annotated[Empty | None, about("Refused.", extensible=True)] = None


class Coscheduling(Record, frozen=True):
    """Gang scheduling by the coscheduling plugin."""

    schedule_timeout_seconds: Annotated[int, about(minimum=0)] = 60


class NetworkTopology(Record, frozen=True):
    """Volcano's limits on how far apart the pods may be placed."""

    mode: str = ""
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class Volcano(Record, frozen=True):
    """Gang scheduling by Volcano."""

    network_topology: NetworkTopology | None = None


class PodGroupPolicy(Record, frozen=True):
    """Which scheduler, if any, places all of a job's pods together."""

    coscheduling: Coscheduling | None = None
    volcano: Volcano | None = None


class RuntimeSpec(Record, frozen=True):
    """The spec of a TrainingRuntime or a ClusterTrainingRuntime."""

    ml_policy: Annotated[MlPolicy, about("The framework whose variables the nodes get.")] = MlPolicy()
    pod_group_policy: Annotated[PodGroupPolicy, about("Gang scheduling.")] = PodGroupPolicy()
    template: Annotated[JobSet, about("The jobs to run, written as a JobSet.", required=True)] = JobSet()


class RuntimeRef(Record, frozen=True):
    """Names the runtime that a TrainJob is built from."""

    name: Annotated[str, about(required=True, maxLength=253)] = ""
    api_group: Annotated[str, about("The runtime's group.", enum=[GROUP], default=GROUP)] = GROUP
    kind: Annotated[
        str,
        about(
            "The runtime's kind.",
            enum=[CLUSTER_TRAINING_RUNTIME.kind, TRAINING_RUNTIME.kind],
            default=CLUSTER_TRAINING_RUNTIME.kind,
        ),
    ] = CLUSTER_TRAINING_RUNTIME.kind


class Trainer(Record, frozen=True):
    """`spec.trainer`: what a TrainJob changes in its runtime's `node` container."""

    image: str = ""
    command: tuple[str, ...] | None = None
    args: tuple[str, ...] | None = None
    env: _Env = ()
    num_nodes: Pods = None
    resources_per_node: Annotated[Json | None, about(embeds="ResourceRequirements")] = None
    num_proc_per_node: _Processes = None


class InitializerSource(Record, frozen=True):
    """Where a dataset or a model is fetched from."""

    storage_uri: Annotated[
        str, about(pattern="^([A-Za-z][-A-Za-z0-9+.]*://.+)?$", example="a URI, such as hf://OWNER/NAME")
    ] = ""
    env: _Env = ()
    secret_ref: Named | None = None


class Initializer(Record, frozen=True):
    """`spec.initializer`: what is fetched before training begins."""

    dataset: InitializerSource | None = None
    model: InitializerSource | None = None


class ContainerPatch(Record, frozen=True):
    """What a runtime patch may change in one container."""

    name: Required = ""
    env: _Env = ()
    volume_mounts: tuple[Annotated[Json, about(embeds="VolumeMount")], ...] = ()
    security_context: Annotated[Json | None, about(embeds="SecurityContext")] = None


class PodPatch(Record, frozen=True):
    """What a runtime patch may change in a pod's spec."""

    service_account_name: str | None = None
    volumes: tuple[Annotated[Json, about(embeds="Volume")], ...] = ()
    image_pull_secrets: tuple[Named, ...] = ()
    security_context: Annotated[Json | None, about(embeds="PodSecurityContext")] = None
    termination_grace_period_seconds: Annotated[int | None, about(format="int64")] = None
    containers: tuple[ContainerPatch, ...] = ()
    init_containers: tuple[ContainerPatch, ...] = ()
    node_selector: dict[str, str] | None = None
    affinity: Annotated[Json | None, about(embeds="Affinity")] = None
    tolerations: tuple[Annotated[Json, about(embeds="Toleration")], ...] = ()
    scheduling_gates: tuple[Named, ...] = ()


class PodTemplatePatch(Record, frozen=True):
    """What a runtime patch may change in a pod template."""

    metadata: EmbeddedMetadata = LabelsAndAnnotations()
    spec: PodPatch = PodPatch()


class BatchJobSpecPatch(Record, frozen=True):
    """What a runtime patch may change in a batch Job's spec."""

    template: PodTemplatePatch = PodTemplatePatch()


class BatchJobPatch(Record, frozen=True):
    """What a runtime patch may change in a batch Job's template."""

    metadata: EmbeddedMetadata = LabelsAndAnnotations()
    spec: BatchJobSpecPatch = BatchJobSpecPatch()


class ReplicatedJobPatch(Record, frozen=True):
    """A runtime patch's changes to the replicated job of this name."""

    name: Required = ""
    template: BatchJobPatch = BatchJobPatch()


class JobSetSpecPatch(Record, frozen=True):
    """What a runtime patch may change in the JobSet's spec."""

    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetPatch(Record, frozen=True):
    """What a runtime patch may change in the JobSet."""

    metadata: EmbeddedMetadata = LabelsAndAnnotations()
    spec: JobSetSpecPatch = JobSetSpecPatch()


class RuntimeSpecPatch(Record, frozen=True):
    """The top of a runtime patch. It is nested as the runtime's spec is."""

    template: JobSetPatch = JobSetPatch()


class RuntimePatch(Record, frozen=True):
    """An entry of `spec.runtimePatches`: one owner's changes to the runtime."""

    manager: Annotated[
        str, about("Who owns this patch, as in example.com/team.", required=True, maxLength=253)
    ] = ""
    time: datetime | None = None
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class TemplateOverride(PodTemplatePatch, frozen=True):
    """An entry of `podTemplateOverrides`, which Trainer 2.1 had in place of runtime patches."""

    target_jobs: Annotated[tuple[Named, ...], about(required=True)] = ()


class SpecOverride(PodPatch, frozen=True):
    """An entry of `podSpecOverrides`, which Trainer 2.0 had in place of runtime patches."""

    target_jobs: Annotated[tuple[Named, ...], about(required=True)] = ()


_FIXED = (
    "runtimeRef.name",
    "runtimeRef.kind",
    "trainer.image",
    "trainer.command",
    "trainer.args",
    "trainer.numNodes",
    "initializer.dataset.storageUri",
    "initializer.model.storageUri",
    "activeDeadlineSeconds",
    "managedBy",
)


def _is_present(root: str, path: str) -> str:
    steps = path.split(".")
    prefixes = (".".join(steps[:depth]) for depth in range(1, len(steps) + 1))
    return " && ".join(f"has({root}.{prefix})" for prefix in prefixes)


def _unchanged(path: str) -> str:
    """A CEL expression that holds if an update leaves the field at `path` as it was, present or absent."""
    # Comparing two optional values would be shorter, but the server cannot price that.
    now = _is_present("self", path)
    before = _is_present("oldSelf", path)
    return f"({now} ? {before} && self.{path} == oldSelf.{path} : !({before}))"


TRAIN_JOB_RULES = [
    *(rule(_unchanged(path), f"{path} cannot be changed") for path in _FIXED),
    rule(
        f"self.suspend || oldSelf.suspend || {_unchanged('runtimePatches')}",
        "runtimePatches can change only while the job is suspended",
    ),
]


class TrainJobSpec(Record, frozen=True):
    """A TrainJob's spec: a runtime, and what to change in it."""

    runtime_ref: Annotated[RuntimeRef, about("The runtime that it is built from.", required=True)] = (
        RuntimeRef()
    )
    trainer: Annotated[Trainer, about("Laid over the runtime's `node` container.")] = Trainer()
    initializer: Annotated[Initializer, about("What the runtime's initializers fetch.")] = Initializer()
    runtime_patches: Annotated[
        tuple[RuntimePatch, ...],
        about(
            "Laid over the runtime's pods, in order.",
            maxItems=16,
            **{"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": ["manager"]},
        ),
    ] = ()
    suspend: Annotated[bool, about("While true, no pod runs.", default=False)] = False
    active_deadline_seconds: Annotated[
        int | None, about("Fail the job this long after it starts or resumes.", minimum=1, format="int64")
    ] = None
    managed_by: Annotated[
        str,
        about(
            "The controller that runs it.",
            enum=[OWN_MANAGER, "kueue.x-k8s.io/multikueue"],
            default=OWN_MANAGER,
        ),
    ] = OWN_MANAGER
    # Trainer 2.0 and 2.1.
    pod_template_overrides: tuple[Annotated[TemplateOverride, about(open=True)], ...] = ()
    pod_spec_overrides: tuple[Annotated[SpecOverride, about(open=True)], ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class TrainCondition(Record, frozen=True):
    """An entry of a TrainJob's `status.conditions`."""

    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: Annotated[int, about(format="int64")] = 0


class JobCounts(Record, frozen=True):
    """An entry of `status.jobsStatus`. It counts jobs, not pods.

    No field has a default, since a default is left out of the JSON and the SDK needs every zero.
    """

    name: str
    ready: int
    succeeded: int
    failed: int
    active: int
    suspended: int


class TrainJobStatus(Record, frozen=True):
    """A TrainJob's status as the Kubeflow SDK reads it, with our own state under `slipway`."""

    conditions: tuple[TrainCondition, ...] = ()
    jobs_status: tuple[JobCounts, ...] = ()
    start_time: datetime | None = None
    completion_time: datetime | None = None
    # The SDK takes any condition on an unfinished job to mean that it is not running.
    phase: Annotated[str, about("Pending, Running, Restarting, Suspended, Succeeded or Failed.")] = ""
    pods: Annotated[str, about("Those that run or have succeeded, out of all.")] = ""
    slipway: Annotated[JobState, about("Why the job is as it is, and what must outlast its pods.")] = (
        JobState()
    )
