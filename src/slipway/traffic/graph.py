"""An inference graph as the gateway reads it, and what each of its routers decides."""

from collections.abc import Iterable, Sequence
from enum import StrEnum

import msgspec
from msgspec import Raw

from slipway.kube.objects import Record
from slipway.traffic.conditions import NOT_JSON, holds

ROOT = "root"
AUTHORITIES_FOLDER = "/var/run/slipway/authorities"
# Added to the name of a file there, it names the file of that certificate's issuer.
ISSUER_SUFFIX = ".issuer"
# As long as a sleeping model's own gateway holds a request, and then waits for the answer.
DEFAULT_STEP_SECONDS = 900
# Those of W3C Trace Context, Zipkin, Jaeger and the large clouds.
TRACE_HEADERS = frozenset(
    (
        "b3",
        "baggage",
        "traceparent",
        "tracestate",
        "uber-trace-id",
        "x-amzn-trace-id",
        "x-b3-flags",
        "x-b3-parentspanid",
        "x-b3-sampled",
        "x-b3-spanid",
        "x-b3-traceid",
        "x-cloud-trace-context",
        "x-request-id",
    )
)
TOKEN_HEADERS = frozenset(("authorization", "x-slipway-token"))


class RouterType(StrEnum):
    """How a node uses its steps."""

    SEQUENCE = "Sequence"
    SPLITTER = "Splitter"
    ENSEMBLE = "Ensemble"
    SWITCH = "Switch"


class GraphStep(Record, frozen=True):
    """A call of another node, or of a URL."""

    # Its name, or else its index. An Ensemble's answer has it as a key.
    key: str
    node: str = ""
    # Empty, like `node`, while the service that the step names has no address.
    url: str = ""
    # The InferenceService that answers at `url`. Only such a step is given the caller's token.
    service: str = ""
    # That service asks for no token, and the caller's is one of the cluster's, with which it could do harm.
    withholds_token: bool = False
    # The file in AUTHORITIES_FOLDER that vouches for that service. If empty, the public authorities do.
    authority: str = ""
    takes_response: bool = False
    maps_predictions: bool = False
    condition: str = ""
    weight: int = 0
    is_hard: bool = False


class GraphNode(Record, frozen=True):
    """A router and its steps."""

    router: RouterType
    steps: tuple[GraphStep, ...]


class Graph(Record, frozen=True):
    """Nodes by name, with no cycle. A request begins at ROOT."""

    nodes: dict[str, GraphNode]
    # In lower case. Steps get these of the caller's headers, beside TRACE_HEADERS.
    propagated_headers: tuple[str, ...] = ()
    # Bounds the wait for a step's answer to begin, and each silence in it.
    step_timeout_seconds: float = DEFAULT_STEP_SECONDS
    # Bounds the wait for the whole graph's answer to begin.
    timeout_seconds: float | None = None


def as_document(body: bytes) -> Raw | None:
    """The body, if it is JSON."""
    try:
        return msgspec.json.decode(body, type=Raw)
    except NOT_JSON:
        return None


def is_success(status: int) -> bool:
    return 200 <= status < 300


def splitter_round(node: GraphNode) -> list[GraphStep]:
    """The order in which a Splitter takes its steps. Each comes up as often as its weight, evenly spread."""
    turns = [((turn + 0.5) / step.weight, step) for step in node.steps for turn in range(step.weight)]
    return [step for _, step in sorted(turns, key=lambda turn: turn[0])]


def switch_step(node: GraphNode, document: Raw) -> GraphStep | None:
    """The first step whose condition holds. As in KServe, a step without one is never taken."""
    return next((step for step in node.steps if step.condition and holds(step.condition, document)), None)


def sequence_input(step: GraphStep, node_input: bytes, last_answer: bytes | None) -> bytes:
    """What a Sequence sends to `step`. `last_answer` is None for its first."""
    body = last_answer if step.takes_response and last_answer is not None else node_input
    return _predictions_as_instances(body) if step.maps_predictions else body


def _predictions_as_instances(body: bytes) -> bytes:
    """A body with no list of predictions stays as it is."""
    try:
        fields = msgspec.json.decode(body, type=dict[str, Raw])
        predictions = msgspec.json.decode(fields["predictions"], type=list[Raw])
    except (KeyError, *NOT_JSON):
        return body
    return msgspec.json.encode({"instances": predictions}) if predictions else body


def ensemble_answer(steps: Sequence[GraphStep], bodies: Sequence[bytes]) -> bytes:
    """One object with every step's answer. One that is not JSON, such as an error page, becomes a string."""
    answers: dict[str, Raw | str] = {}
    for step, body in zip(steps, bodies, strict=True):
        document = as_document(body)
        answers[step.key] = body.decode(errors="replace") if document is None else document
    return msgspec.json.encode(answers)


def step_headers(graph: Graph, step: GraphStep, callers: Iterable[tuple[str, str]]) -> list[tuple[str, str]]:
    """The headers that a step is sent. A URL may lead anywhere, so it never gets a token."""
    passed = TRACE_HEADERS.union(graph.propagated_headers) - TOKEN_HEADERS
    if step.service and not step.withholds_token:
        passed |= TOKEN_HEADERS
    headers = [(name, value) for name, value in callers if name.lower() in passed]
    return [*headers, ("Content-Type", "application/json")]
