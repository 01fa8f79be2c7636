"""The JobSet in a TrainJob's runtime, as far as Slipway honours it."""

from typing import Annotated

from msgspec import field

from slipway.api.kubeflow import MAX_REPLICAS
from slipway.kube.objects import Json, Record
from slipway.kube.schema import about

Pods = Annotated[int | None, about(minimum=1, maximum=MAX_REPLICAS)]
Required = Annotated[str, about(required=True)]


class LabelsAndAnnotations(Record, frozen=True):
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


WrittenMarks = Annotated[LabelsAndAnnotations, about(embeds="ObjectMeta")]
# The planner refuses any other field here by name. Left to the schema, a lax client would lose it unawares.
_CHECKED_LATER = about(extensible=True)


class BatchJobSpec(Record, frozen=True):
    template: Annotated[Json, about(embeds="PodTemplateSpec", required=True)] = field(default_factory=dict)
    parallelism: Pods = None
    completions: Pods = None
    backoff_limit: Annotated[int, about("Retries of this job's pods. Default 6.", minimum=0)] = 6
    active_deadline_seconds: Annotated[int | None, about(minimum=1, format="int64")] = None
    completion_mode: str = "Indexed"
    pod_replacement_policy: str = "Failed"
    suspend: bool = False


class BatchJob(Record, frozen=True):
    metadata: WrittenMarks = LabelsAndAnnotations()
    spec: Annotated[BatchJobSpec, about(extensible=True, required=True)] = BatchJobSpec()


class Dependency(Record, frozen=True):
    name: Required = ""
    status: Annotated[str, about("What to wait for.", enum=["Ready", "Complete"], required=True)] = ""


class ReplicatedJob(Record, frozen=True):
    name: Required = ""
    group_name: str = "default"
    replicas: Annotated[int, about("Copies of this job.", minimum=0, maximum=1000, default=1)] = 1
    depends_on: tuple[Dependency, ...] = ()
    template: Annotated[BatchJob, about(required=True)] = BatchJob()


class Network(Record, frozen=True):
    enable_dns_hostnames: bool = field(default=True, name="enableDNSHostnames")
    subdomain: str = ""
    publish_not_ready_addresses: bool = True


class SuccessPolicy(Record, frozen=True):
    operator: Annotated[str, about("How many of the targets must succeed.", enum=["All", "Any"])] = "All"
    target_replicated_jobs: tuple[str, ...] = ()


class FailureRule(Record, frozen=True):
    name: str = ""
    action: Required = "RestartJobSet"
    on_job_failure_reasons: tuple[str, ...] = ()
    target_replicated_jobs: tuple[str, ...] = ()


class FailurePolicy(Record, frozen=True):
    max_restarts: Annotated[int, about(minimum=0)] = 0
    restart_strategy: str = "Recreate"
    rules: tuple[Annotated[FailureRule, _CHECKED_LATER], ...] = ()


class StartupPolicy(Record, frozen=True):
    startup_policy_order: str = "AnyOrder"


class Coordinator(Record, frozen=True):
    replicated_job: Required = ""
    job_index: Annotated[int, about(minimum=0)] = 0
    pod_index: Annotated[int, about(minimum=0)] = 0


class Retention(Record, frozen=True):
    when_deleted: Annotated[str, about("What becomes of the claim.", enum=["Delete", "Retain"])] = "Delete"


class ClaimTemplate(Record, frozen=True):
    api_version: str = ""
    kind: str = ""
    metadata: Annotated[Json, about(embeds="ObjectMeta", required=True)] = field(default_factory=dict)
    spec: Annotated[Json, about(embeds="PersistentVolumeClaimSpec")] = field(default_factory=dict)
    # Go clients always send one.
    status: Annotated[LabelsAndAnnotations, _CHECKED_LATER] = LabelsAndAnnotations()


class ClaimPolicy(Record, frozen=True):
    templates: tuple[ClaimTemplate, ...] = ()
    retention_policy: Retention = Retention()


class JobSetSpec(Record, frozen=True):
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
    metadata: WrittenMarks = LabelsAndAnnotations()
    spec: Annotated[JobSetSpec, about(extensible=True, required=True)] = JobSetSpec()
