"""The JobSet in a TrainJob's runtime, as far as Slipway honours it."""

from typing import Annotated

from msgspec import field

from slipway.api.kubeflow import MAX_REPLICAS
from slipway.kube.objects import Json, Record
from slipway.kube.schema import about

Pods = Annotated[int | None, about(minimum=1, maximum=MAX_REPLICAS)]
Required = Annotated[str, about(required=True)]


class LabelsAndAnnotations(Record, frozen=True):
    """The parts of an embedded `metadata` that are passed on."""

    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


EmbeddedMetadata = Annotated[LabelsAndAnnotations, about(embeds="ObjectMeta")]
# The planner refuses any other field here by name. Left to the schema, a lax client would lose it unawares.
_CHECKED_LATER = about(extensible=True)


class BatchJobSpec(Record, frozen=True):
    """The fields of a batch Job's spec that Slipway honours."""

    template: Annotated[Json, about(embeds="PodTemplateSpec", required=True)] = field(default_factory=dict)
    parallelism: Pods = None
    completions: Pods = None
    backoff_limit: Annotated[int, about("Retries of this job's pods. Default 6.", minimum=0)] = 6
    active_deadline_seconds: Annotated[int | None, about(minimum=1, format="int64")] = None
    completion_mode: str = "Indexed"
    pod_replacement_policy: str = "Failed"
    suspend: bool = False


class BatchJob(Record, frozen=True):
    """The template of a replicated job. Slipway creates its pods directly, with no Job."""

    metadata: EmbeddedMetadata = LabelsAndAnnotations()
    spec: Annotated[BatchJobSpec, about(extensible=True, required=True)] = BatchJobSpec()


class Dependency(Record, frozen=True):
    """An entry of `dependsOn`: a replicated job that must be ready or complete first."""

    name: Required = ""
    status: Annotated[str, about("What to wait for.", enum=["Ready", "Complete"], required=True)] = ""


class ReplicatedJob(Record, frozen=True):
    """One named part of a JobSet, such as the trainer or an initializer."""

    name: Required = ""
    group_name: str = "default"
    replicas: Annotated[int, about("Copies of this job.", minimum=0, maximum=1000, default=1)] = 1
    depends_on: tuple[Dependency, ...] = ()
    template: Annotated[BatchJob, about(required=True)] = BatchJob()


class Network(Record, frozen=True):
    """How the pods of a JobSet get their DNS names."""

    enable_dns_hostnames: bool = field(default=True, name="enableDNSHostnames")
    subdomain: str = ""
    publish_not_ready_addresses: bool = True


class SuccessPolicy(Record, frozen=True):
    """Which replicated jobs must succeed for the whole to succeed."""

    operator: Annotated[str, about("How many of the targets must succeed.", enum=["All", "Any"])] = "All"
    target_replicated_jobs: tuple[str, ...] = ()


class FailureRule(Record, frozen=True):
    """What follows when certain jobs fail for certain reasons."""

    name: str = ""
    action: Required = "RestartJobSet"
    on_job_failure_reasons: tuple[str, ...] = ()
    target_replicated_jobs: tuple[str, ...] = ()


class FailurePolicy(Record, frozen=True):
    """How often a failed job may restart the whole JobSet."""

    max_restarts: Annotated[int, about(minimum=0)] = 0
    restart_strategy: str = "Recreate"
    rules: tuple[Annotated[FailureRule, _CHECKED_LATER], ...] = ()


class StartupPolicy(Record, frozen=True):
    """Whether the replicated jobs start together or in order."""

    startup_policy_order: str = "AnyOrder"


class Coordinator(Record, frozen=True):
    """The pod whose address every other pod is given."""

    replicated_job: Required = ""
    job_index: Annotated[int, about(minimum=0)] = 0
    pod_index: Annotated[int, about(minimum=0)] = 0


class Retention(Record, frozen=True):
    """Whether a claim is deleted with its job."""

    when_deleted: Annotated[str, about("What becomes of the claim.", enum=["Delete", "Retain"])] = "Delete"


class ClaimTemplate(Record, frozen=True):
    """A PersistentVolumeClaim that is created for each TrainJob."""

    api_version: str = ""
    kind: str = ""
    metadata: Annotated[Json, about(embeds="ObjectMeta", required=True)] = field(default_factory=dict)
    spec: Annotated[Json, about(embeds="PersistentVolumeClaimSpec")] = field(default_factory=dict)
    # Go clients always send one.
    status: Annotated[LabelsAndAnnotations, _CHECKED_LATER] = LabelsAndAnnotations()


class ClaimPolicy(Record, frozen=True):
    """Claims to create, and what becomes of them."""

    templates: tuple[ClaimTemplate, ...] = ()
    retention_policy: Retention = Retention()


class JobSetSpec(Record, frozen=True):
    """The fields of a JobSet's spec that Slipway honours."""

    replicated_jobs: Annotated[
        tuple[Annotated[ReplicatedJob, _CHECKED_LATER], ...], about(required=True, maxItems=64)
    ] = ()
    network: Network = Network()
    success_policy: SuccessPolicy = SuccessPolicy()
    failure_policy: Annotated[FailurePolicy | None, _CHECKED_LATER] = None
    startup_policy: StartupPolicy = StartupPolicy()
    coordinator: Coordinator | None = None
    volume_claim_policies: tuple[ClaimPolicy, ...] = ()
    suspend: Annotated[bool, about("Has no effect: the TrainJob's own decides.")] = False


class JobSet(Record, frozen=True):
    """A runtime's `template`. No JobSet object is ever created from it."""

    metadata: EmbeddedMetadata = LabelsAndAnnotations()
    spec: Annotated[JobSetSpec, about(extensible=True, required=True)] = JobSetSpec()
