"""TrainJob and its runtimes as typed records, from which their schemas are derived.

A default is stored, and not only assumed, where Kueue or the SDK reads the field with none of its own.
"""

from datetime import datetime
from typing import Annotated, Any

from msgspec import field

from slipway.api.job_state import JobState
from slipway.api.jobset import JobSet, LabelsAndAnnotations, Pods, Required, WrittenMarks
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
    job_name: Required = ""
    container_names: tuple[str, ...] = ()


class EnvInjection(Record, frozen=True):
    targets: tuple[EnvTarget, ...] = ()


class Empty(Record, frozen=True):
    pass


class TorchPolicy(Record, frozen=True):
    env_injection: EnvInjection = EnvInjection()
    num_proc_per_node: _Processes = None
    elastic_policy: Annotated[Empty | None, about("Refused.", extensible=True)] = None


class MpiPolicy(Record, frozen=True):
    num_proc_per_node: Annotated[int, about("Slots of each node.", minimum=1, default=1)] = 1
    mpi_implementation: Annotated[str, about("Whose mpirun it is.", enum=["OpenMPI"], default="OpenMPI")] = (
        "OpenMPI"
    )
    ssh_auth_mount_path: Annotated[str, about(default="/root/.ssh")] = "/root/.ssh"
    run_launcher_as_node: Annotated[bool, about(default=False)] = False


class MlPolicy(Record, frozen=True):
    num_nodes: Annotated[int, about(minimum=1, maximum=MAX_REPLICAS, default=1)] = 1
    torch: TorchPolicy | None = None
    mpi: MpiPolicy | None = None
    jax: Empty | None = None
    xgboost: Empty | None = None
    flux: Annotated[Empty | None, about("Refused.", extensible=True)] = None


class Coscheduling(Record, frozen=True):
    schedule_timeout_seconds: Annotated[int, about(minimum=0)] = 60


class NetworkTopology(Record, frozen=True):
    mode: str = ""
    highest_tier_allowed: int | None = None
    highest_tier_name: str = ""


class Volcano(Record, frozen=True):
    network_topology: NetworkTopology | None = None


class PodGroupPolicy(Record, frozen=True):
    coscheduling: Coscheduling | None = None
    volcano: Volcano | None = None


class RuntimeSpec(Record, frozen=True):
    ml_policy: Annotated[MlPolicy, about("The framework whose variables the nodes get.")] = MlPolicy()
    pod_group_policy: Annotated[PodGroupPolicy, about("Gang scheduling.")] = PodGroupPolicy()
    template: Annotated[JobSet, about("The jobs to run, written as a JobSet.", required=True)] = JobSet()


class RuntimeRef(Record, frozen=True):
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
    image: str = ""
    command: tuple[str, ...] | None = None
    args: tuple[str, ...] | None = None
    env: _Env = ()
    num_nodes: Pods = None
    resources_per_node: Annotated[Json | None, about(embeds="ResourceRequirements")] = None
    num_proc_per_node: _Processes = None


class InitializerSource(Record, frozen=True):
    storage_uri: Annotated[
        str, about(pattern="^([A-Za-z][-A-Za-z0-9+.]*://.+)?$", example="a URI, such as hf://OWNER/NAME")
    ] = ""
    env: _Env = ()
    secret_ref: Named | None = None


class Initializer(Record, frozen=True):
    dataset: InitializerSource | None = None
    model: InitializerSource | None = None


class ContainerPatch(Record, frozen=True):
    name: Required = ""
    env: _Env = ()
    volume_mounts: tuple[Annotated[Json, about(embeds="VolumeMount")], ...] = ()
    security_context: Annotated[Json | None, about(embeds="SecurityContext")] = None


class PodPatch(Record, frozen=True):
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
    metadata: WrittenMarks = LabelsAndAnnotations()
    spec: PodPatch = PodPatch()


class BatchJobSpecPatch(Record, frozen=True):
    template: PodTemplatePatch = PodTemplatePatch()


class BatchJobPatch(Record, frozen=True):
    metadata: WrittenMarks = LabelsAndAnnotations()
    spec: BatchJobSpecPatch = BatchJobSpecPatch()


class ReplicatedJobPatch(Record, frozen=True):
    name: Required = ""
    template: BatchJobPatch = BatchJobPatch()


class JobSetSpecPatch(Record, frozen=True):
    replicated_jobs: tuple[ReplicatedJobPatch, ...] = ()


class JobSetPatch(Record, frozen=True):
    metadata: WrittenMarks = LabelsAndAnnotations()
    spec: JobSetSpecPatch = JobSetSpecPatch()


class RuntimeSpecPatch(Record, frozen=True):
    template: JobSetPatch = JobSetPatch()


class RuntimePatch(Record, frozen=True):
    manager: Annotated[
        str, about("Who owns this patch, as in example.com/team.", required=True, maxLength=253)
    ] = ""
    time: datetime | None = None
    training_runtime_spec: RuntimeSpecPatch = RuntimeSpecPatch()


class TemplateOverride(PodTemplatePatch, frozen=True):
    target_jobs: Annotated[tuple[Named, ...], about(required=True)] = ()


class SpecOverride(PodPatch, frozen=True):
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


def _unchanged(path: str) -> str:
    # Comparing two optional values would be shorter, but the server cannot price that.
    steps = path.split(".")
    now, before = (
        " && ".join(f"has({'.'.join([root, *steps[:depth]])})" for depth in range(1, len(steps) + 1))
        for root in ("self", "oldSelf")
    )
    return f"({now} ? {before} && self.{path} == oldSelf.{path} : !({before}))"


TRAIN_JOB_RULES = [
    *(rule(_unchanged(path), f"{path} cannot be changed") for path in _FIXED),
    rule(
        f"self.suspend || oldSelf.suspend || {_unchanged('runtimePatches')}",
        "runtimePatches can change only while the job is suspended",
    ),
]


class TrainJobSpec(Record, frozen=True):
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
    type: str
    status: str
    reason: str
    message: str
    last_transition_time: datetime
    observed_generation: Annotated[int, about(format="int64")] = 0


class JobCounts(Record, frozen=True):
    """Of jobs, not pods. With no defaults, since the SDK cannot do without a zero."""

    name: str
    ready: int
    succeeded: int
    failed: int
    active: int
    suspended: int


class TrainJobStatus(Record, frozen=True):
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
