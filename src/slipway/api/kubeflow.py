"""The `kubeflow.org/v1` job kinds as typed records, from which their schemas are derived."""

from datetime import datetime
from typing import Annotated, Any

from msgspec import field

from slipway.api.job_state import JobState
from slipway.kube.crds import rule
from slipway.kube.objects import Json, Record
from slipway.kube.schema import about

MAX_REPLICAS = 10_000
# Without a bound, the API server prices a rule over the roles far beyond its budget.
MAX_ROLES = 8
OWN_MANAGERS = ("", "kubeflow.org/training-operator", "kubeflow.org/mpi-operator")
MANAGERS = [*OWN_MANAGERS[1:], "kueue.x-k8s.io/multikueue"]
KUEUE_LABEL = "kueue.x-k8s.io/queue-name"

_FIXED_MANAGER = "managedBy cannot be changed"
_Count = Annotated[int | None, about(minimum=0)]


class ReplicaSpec(Record, frozen=True):
    """One role of a job, such as Master or Worker."""

    replicas: Annotated[
        int, about("How many pods play this role. Default 1.", minimum=0, maximum=MAX_REPLICAS)
    ] = 1
    restart_policy: Annotated[
        str,
        about(
            "What follows a failure. ExitCode replaces a pod that exits with 128 or more.",
            enum=["", "Always", "OnFailure", "Never", "ExitCode"],
        ),
    ] = ""
    template: Annotated[Json, about("The pod to run.", embeds="PodTemplateSpec", required=True)] = field(
        default_factory=dict
    )


ReplicaSpecs = Annotated[
    dict[str, ReplicaSpec], about("The job's roles, by name.", required=True, maxProperties=MAX_ROLES)
]


class SchedulingPolicy(Record, frozen=True):
    """`runPolicy.schedulingPolicy`: what goes into the job's PodGroup."""

    min_available: _Count = None
    queue: Annotated[str, about(rules=[rule("self == oldSelf", "queue cannot be changed")])] = ""
    min_resources: dict[str, Annotated[Any, about(embeds="Quantity")]] | None = None
    priority_class: str = ""
    schedule_timeout_seconds: _Count = None


class RunPolicy(Record, frozen=True):
    """`spec.runPolicy`: a job's limits and clean-up."""

    clean_pod_policy: Annotated[
        str, about("Which pods to delete when the job ends.", enum=["", "None", "Running", "All"])
    ] = ""
    ttl_seconds_after_finished: Annotated[
        int | None, about("Delete the job this long after it ends.", minimum=0)
    ] = None
    active_deadline_seconds: Annotated[
        int | None, about("Fail the job this long after it starts or resumes.", minimum=0, format="int64")
    ] = None
    backoff_limit: Annotated[int | None, about("Fail the job after this many retries.", minimum=0)] = None
    scheduling_policy: SchedulingPolicy | None = None
    suspend: Annotated[bool, about("While true, the job has no pods.", default=False)] = False
    managed_by: Annotated[
        str,
        about(
            "The controller that runs the job.",
            enum=MANAGERS,
            maxLength=63,
            rules=[rule("self == oldSelf", _FIXED_MANAGER)],
        ),
    ] = ""


class JobSpec(Record, frozen=True):
    """What the specs of all these kinds share."""

    # Each kind stores this under a name of its own.
    roles: ReplicaSpecs = field(default_factory=dict)
    # The Python SDK cannot read a job that has no runPolicy.
    run_policy: Annotated[
        RunPolicy,
        about(
            "Limits and clean-up.",
            default={},
            rules=[rule("has(self.managedBy) == has(oldSelf.managedBy)", _FIXED_MANAGER)],
        ),
    ] = RunPolicy()


class RendezvousSetting(Record, frozen=True):
    """A key and a value for torchrun's `--rdzv-conf`."""

    key: str = ""
    value: str = ""


class ElasticPolicy(Record, frozen=True):
    """`spec.elasticPolicy`: the settings of torchrun's elastic rendezvous."""

    min_replicas: Annotated[int | None, about(minimum=1)] = None
    max_replicas: Annotated[int | None, about(minimum=1)] = None
    rdzv_backend: str = ""
    rdzv_port: Annotated[int | None, about(minimum=1, maximum=65535)] = None
    rdzv_host: str = ""
    rdzv_id: str = ""
    rdzv_conf: tuple[RendezvousSetting, ...] = ()
    standalone: bool = False
    n_proc_per_node: Annotated[int | None, about("Deprecated: use spec.nprocPerNode.", minimum=1)] = None
    max_restarts: _Count = None
    metrics: tuple[Annotated[Json, about(embeds="MetricSpec")], ...] = ()


class PyTorchJobSpec(JobSpec, frozen=True):
    """A PyTorchJob's spec, which adds torchrun's settings."""

    roles: ReplicaSpecs = field(default_factory=dict, name="pytorchReplicaSpecs")
    nproc_per_node: Annotated[
        str, about("Processes that torchrun starts in a pod: a number, auto, cpu or gpu.")
    ] = ""
    elastic_policy: Annotated[ElasticPolicy | None, about("Settings for torchrun's elastic rendezvous.")] = (
        None
    )


class TFJobSpec(JobSpec, frozen=True):
    """A TFJob's spec, which adds a choice of when the job has succeeded."""

    roles: ReplicaSpecs = field(default_factory=dict, name="tfReplicaSpecs")
    success_policy: Annotated[
        str, about("AllWorkers waits for every worker, not only the first.", enum=["", "AllWorkers"])
    ] = ""
    enable_dynamic_worker: Annotated[bool, about("Workers may come and go while the job runs.")] = False


class XGBoostJobSpec(JobSpec, frozen=True):
    """An XGBoostJob's spec, which has only roles and a run policy."""

    roles: ReplicaSpecs = field(default_factory=dict, name="xgbReplicaSpecs")


class JAXJobSpec(JobSpec, frozen=True):
    """A JAXJob's spec, which has only roles and a run policy."""

    roles: ReplicaSpecs = field(default_factory=dict, name="jaxReplicaSpecs")


class PaddleJobSpec(JobSpec, frozen=True):
    """A PaddleJob's spec. Its elasticPolicy is accepted so that existing files apply."""

    roles: ReplicaSpecs = field(default_factory=dict, name="paddleReplicaSpecs")
    elastic_policy: Annotated[ElasticPolicy | None, about("Has no effect.")] = None


class MPIJobSpec(JobSpec, frozen=True):
    """An MPIJob's spec. It has the fields of both versions, so that an edit through either loses none."""

    roles: ReplicaSpecs = field(default_factory=dict, name="mpiReplicaSpecs")
    written_as: Annotated[
        str,
        about(
            "The version that created the job, and decides how it runs. The server fills it in.",
            enum=["v1", "v2beta1"],
            maxLength=7,
            rules=[rule("self == oldSelf", "an MPIJob must be edited through the version that created it")],
        ),
    ] = ""
    slots_per_worker: Annotated[int, about("Ranks that a worker takes. Default 1.", minimum=0)] = 1
    main_container: Annotated[str, about("v1: the workers' container in which ranks run.")] = ""
    clean_pod_policy: Annotated[
        str, about("v1: the older place of runPolicy.cleanPodPolicy.", enum=["", "None", "Running", "All"])
    ] = ""
    ssh_auth_mount_path: Annotated[str, about("v2beta1: where the SSH keys are mounted.")] = "/root/.ssh"
    run_launcher_as_worker: Annotated[bool, about("v2beta1: the launcher takes ranks too.")] = False
    mpi_implementation: Annotated[
        str, about("v2beta1: whose mpirun reads the hostfile.", enum=["OpenMPI", "Intel", "MPICH"])
    ] = "OpenMPI"
    launcher_creation_policy: Annotated[
        str,
        about(
            "v2beta1: when the launcher is made. By default, once every worker is ready or has failed.",
            enum=["AtStartup", "WaitForWorkersReady"],
        ),
    ] = ""


class JobCondition(Record, frozen=True):
    """An entry of a job's `status.conditions`."""

    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_update_time: datetime | None = None
    last_transition_time: datetime | None = None


class ReplicaStatus(Record, frozen=True):
    """The counts of one role's pods, in `status.replicaStatuses`."""

    active: int = 0
    succeeded: int = 0
    failed: int = 0
    selector: str = ""
    label_selector: Annotated[Json | None, about(embeds="LabelSelector")] = None


class JobStatus(Record, frozen=True):
    """A job's status as Kubeflow's clients read it, with our own state under `slipway`."""

    conditions: tuple[JobCondition, ...] = ()
    replica_statuses: dict[str, ReplicaStatus] = field(default_factory=dict)
    start_time: datetime | None = None
    completion_time: datetime | None = None
    last_reconcile_time: datetime | None = None
    slipway: Annotated[JobState, about("Why the job is as it is, and what must outlast its pods.")] = (
        JobState()
    )
