"""LLMInferenceService and LLMInferenceServiceConfig as typed records, and the schemas made from them."""

from functools import cache
from typing import Annotated

from msgspec import field

from slipway.api.annotations import PREFIX, Annotation
from slipway.api.kserve import Opaque, ServiceStatus
from slipway.api.kserve_schemas import pod_schema
from slipway.kube.objects import Json, Record, Resource
from slipway.kube.schema import Schema, about, combine, extensible, object_schema, record_schema

_VERSION = "serving.kserve.io/v1alpha2"
_OLDER = ("v1alpha1",)
LLM_SERVICE = Resource(_VERSION, "LLMInferenceService", "llminferenceservices", older_versions=_OLDER)
LLM_CONFIG = Resource(
    _VERSION, "LLMInferenceServiceConfig", "llminferenceserviceconfigs", older_versions=_OLDER
)

# A serving runtime that takes the place of vLLM.
LLM_RUNTIME = Annotation(f"{PREFIX}runtime", "[a-z0-9][-a-z0-9.]{0,252}", "name a serving runtime")
LLM_CONTAINER = "main"
LLM_PORT = 8000
MAX_BASE_REFS = 50

_Size = Annotated[int | None, about(minimum=1)]
_Pod = Annotated[Json | None, about(embeds="PodSpec")]


class LocalReference(Record, frozen=True):
    """The name of an object in the same namespace."""

    name: Annotated[str, about(required=True)] = ""


class RouterReference(LocalReference, frozen=True):
    """A Gateway or an Ingress. Its namespace is the service's own unless it says otherwise."""

    namespace: str = ""
    section_name: str = ""


class LoraAdapter(Record, frozen=True):
    """A fine-tuning of the model, which requests ask for by its name."""

    uri: Annotated[str, about(required=True)] = ""
    name: Annotated[str, about(required=True)] = ""
    criticality: str = ""
    confidential: Opaque = None


class Lora(Record, frozen=True):
    """`model.lora`: the adapters that are served beside the model."""

    adapters: Annotated[tuple[LoraAdapter, ...], about(maxItems=99)] = ()
    max_rank: _Size = None
    max_adapters: _Size = None
    max_cpu_adapters: _Size = None


class LanguageModel(Record, frozen=True):
    """`spec.model`: where the model is, and what requests call it."""

    uri: Annotated[str, about("Where the model is. It appears at /mnt/models.")] = ""
    name: Annotated[str, about("What requests call the model. Default: the service's name.")] = ""
    lora: Lora = Lora()
    criticality: str = ""
    confidential: Opaque = None


class StorageInitializer(Record, frozen=True):
    """`spec.storageInitializer`: whether the model is brought into the pod at all."""

    enabled: bool = True


class Parallelism(Record, frozen=True):
    """How the model is spread over GPUs and pods."""

    tensor: _Size = None
    pipeline: _Size = None
    data: _Size = None
    data_local: _Size = None
    data_rpc_port: Annotated[int | None, about(minimum=1, maximum=65535)] = field(
        default=None, name="dataRPCPort"
    )
    expert: bool = False

    @property
    def pods(self) -> int:
        """How many pods serve one copy of the model, if it has workers."""
        if self.data:
            return max(self.data // (self.data_local or 1), 1)
        return self.pipeline or 1


class LlmScaling(Record, frozen=True):
    """`spec.scaling`: the bounds within which the replicas follow the requests."""

    min_replicas: Annotated[int, about("Default 1.", minimum=0)] = 1
    max_replicas: Annotated[int, about(minimum=1)] = 0
    wva: Opaque = None


class HttpRouting(Record, frozen=True):
    """`router.route.http`: HTTPRoutes of the user's own, or the spec of the one that is made."""

    refs: tuple[LocalReference, ...] = ()
    spec: Opaque = None


class LlmRoute(Record, frozen=True):
    """`router.route`. An empty one asks for the usual route."""

    http: HttpRouting = HttpRouting()
    group: str = ""
    weight: Annotated[int | None, about(minimum=0)] = None


class RouterReferences(Record, frozen=True):
    """`router.gateway` or `router.ingress`. An empty one asks for the cluster's own."""

    refs: tuple[RouterReference, ...] = ()


class LlmScheduler(Record, frozen=True):
    """`router.scheduler`. Its presence asks that each request go to the pod that has seen its prefix."""

    replicas: Annotated[int | None, about(minimum=0)] = None
    pool: Opaque = None
    template: Opaque = None
    config: Opaque = None
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)


class LlmRouter(Record, frozen=True):
    """`spec.router`: how requests reach the model."""

    route: LlmRoute | None = None
    gateway: RouterReferences | None = None
    ingress: RouterReferences | None = None
    scheduler: LlmScheduler | None = None


class LlmSpec(Record, frozen=True):
    """The spec of an LLMInferenceService. A config has the same fields."""

    model: LanguageModel = LanguageModel()
    base_refs: Annotated[
        tuple[LocalReference, ...],
        about(
            "Configs to start from. A later one wins, and this spec wins over all.", maxItems=MAX_BASE_REFS
        ),
    ] = ()
    storage_initializer: StorageInitializer = StorageInitializer()
    replicas: Annotated[int | None, about("Default 1.", minimum=0)] = None
    scaling: LlmScaling | None = None
    parallelism: Parallelism = Parallelism()
    labels: dict[str, str] = field(default_factory=dict)
    annotations: dict[str, str] = field(default_factory=dict)
    template: _Pod = None
    worker: _Pod = None
    router: LlmRouter = LlmRouter()
    prefill: Opaque = None
    tracing: Opaque = None
    kv_cache_offloading: Opaque = None


class AppliedConfig(Record, frozen=True):
    """An entry of `status.appliedConfigs`."""

    name: str
    # "Preset" or "UserRef".
    source: str
    # Empty for a preset that is built in.
    namespace: str = ""


class NamedAddress(Record, frozen=True):
    """An entry of `status.addresses`."""

    name: str = ""
    url: str = ""
    models: tuple[LocalReference, ...] = ()


class WorkloadReference(Record, frozen=True):
    """One of the objects that `status.workloads` names."""

    kind: str = ""
    name: str = ""
    api_group: str = ""
    ready_replicas: int | None = None


class LlmStatus(ServiceStatus, frozen=True):
    """What KServe's clients read of an LLMInferenceService, beside what every service's status has."""

    addresses: tuple[NamedAddress, ...] = ()
    applied_configs: tuple[AppliedConfig, ...] = ()
    # By "primary", "service" and "scheduler".
    workloads: dict[str, WorkloadReference] = field(default_factory=dict)


@cache
def llm_spec_schema() -> Schema:
    # Two versions of even one pod schema would fill most of what `kubectl apply` allows a CRD.
    pod = pod_schema() | {"open": True}
    return combine(record_schema(LlmSpec), {"properties": {"template": pod, "worker": pod}})


def llm_service_schema() -> Schema:
    return object_schema(llm_spec_schema(), extensible(record_schema(LlmStatus)))


def llm_config_schema() -> Schema:
    return object_schema(llm_spec_schema(), {"type": "object", "open": True})
