"""KServe's InferenceGraph as typed records, and the schema made from them."""

from typing import Annotated

from msgspec import field

from slipway.api.kserve import ServiceStatus
from slipway.kube.objects import Json, Record, Resource
from slipway.kube.schema import (
    Schema,
    about,
    combine,
    extensible,
    kubernetes_schema,
    object_schema,
    record_schema,
)

INFERENCE_GRAPH = Resource("serving.kserve.io/v1alpha1", "InferenceGraph", "inferencegraphs")
# Names of headers, separated by commas, that the steps get from the caller.
PROPAGATE_HEADERS = "slipway.dev/propagate-headers"
# These fields of the spec go to the router's pod as they are.
GRAPH_POD_FIELDS = ("affinity", "tolerations", "nodeSelector", "nodeName")

_Seconds = Annotated[int | None, about(minimum=0, format="int64")]


class StepSpec(Record, frozen=True):
    """An entry of a node's `steps`."""

    name: Annotated[str, about("Its key in an Ensemble's answer. Unique within the node.")] = ""
    node_name: Annotated[str, about("Another node of this graph.")] = ""
    service_name: Annotated[str, about("An InferenceService in this namespace.")] = ""
    service_url: Annotated[str, about("Any HTTP address.")] = ""
    data: Annotated[str, about("In a Sequence: $request, the default, or $response.")] = ""
    map_predictions_to_instances: bool = False
    weight: Annotated[int | None, about("In a Splitter: its share, of 100.", format="int64")] = None
    condition: Annotated[str, about("A GJSON path, which holds if what it names exists.")] = ""
    dependency: Annotated[str, about("A Hard step's failure ends its node.", enum=["", "Soft", "Hard"])] = ""


class NodeSpec(Record, frozen=True):
    """A value of `spec.nodes`."""

    router_type: Annotated[
        str,
        about("How the steps are used.", required=True, enum=["Sequence", "Splitter", "Ensemble", "Switch"]),
    ] = ""
    steps: tuple[StepSpec, ...] = ()


class RouterTimeouts(Record, frozen=True):
    """`spec.routerTimeouts`, in seconds."""

    server_read: _Seconds = None
    server_write: _Seconds = None
    server_idle: _Seconds = None
    service_client: _Seconds = None


class GraphSpec(Record, frozen=True):
    """An InferenceGraph's spec, apart from GRAPH_POD_FIELDS."""

    nodes: Annotated[dict[str, NodeSpec], about("By name. A request begins at root.", required=True)] = field(
        default_factory=dict
    )
    resources: Annotated[Json | None, about(embeds="ResourceRequirements")] = None
    service_account_name: str = ""
    timeout: Annotated[
        int | None, about("Seconds that a request may wait for its answer.", minimum=0, format="int64")
    ] = None
    router_timeouts: RouterTimeouts = RouterTimeouts()
    min_replicas: Annotated[int, about("Of the router. Default 1.", minimum=0)] = 1
    max_replicas: Annotated[int, about("Default: minReplicas.", minimum=0)] = 0
    scale_metric: Annotated[
        str, about("What the autoscaler watches.", enum=["", "cpu", "memory", "concurrency", "rps"])
    ] = ""
    scale_target: Annotated[int | None, about(minimum=0)] = None


def graph_schema() -> Schema:
    pod = {name: kubernetes_schema("PodSpec")["properties"][name] for name in GRAPH_POD_FIELDS}
    spec = combine(record_schema(GraphSpec), {"properties": pod}) | {"required": ["nodes"]}
    return object_schema(spec, extensible(record_schema(ServiceStatus)))
