"""What a planner tells a gateway. It travels as JSON, in a ConfigMap or over a socket."""

from typing import Literal

import msgspec

from slipway.errors import UserError
from slipway.kube.objects import Record
from slipway.traffic.batches import BatchRule
from slipway.traffic.graph import Graph
from slipway.traffic.log_events import LogRule

# Raised when a gateway that ignored a new field would do harm. Other new fields need only a default.
TABLE_VERSION = 1
# The table's key in its ConfigMap.
TABLE_KEY = "table.json"
# Serves /healthz, /readyz, /metrics and /load, so no listener may take it.
ADMIN_PORT = 9090
REVISION_HEADER = "X-Slipway-Revision"
# For callers who come through the API server's proxy, which removes Authorization.
TOKEN_HEADER = "X-Slipway-Token"
# After SIGTERM, the gateway goes on accepting for this long, while its address leaves the Services.
SHUTDOWN_DELAY_SECONDS = 5


class ScalingRule(Record, frozen=True):
    """How the gateway sizes one Deployment. The fields have the meaning of Knative's annotations."""

    min_replicas: int = 1
    max_replicas: int = 1
    initial_replicas: int = 1
    activation_replicas: int = 1
    # With "activity", something else chooses among 1 to n, and the gateway only moves to and from zero.
    metric: Literal["concurrency", "rps", "activity"] = "concurrency"
    target: float = 100
    utilization_percent: float = 70
    window_seconds: float = 60
    panic_window_percent: float = 10
    panic_threshold_percent: float = 200
    scale_down_delay_seconds: float = 0
    retention_seconds: float = 0


class HttpProbe(Record, frozen=True):
    """A GET that a pod must answer with success before it is ready."""

    port: int
    path: str


class Target(Record, frozen=True):
    """One revision of a component, which is one Deployment."""

    revision: str
    deployment: str
    # The headless Service whose endpoints are the Deployment's pods.
    service: str
    # Its share of the requests, against the weights of the component's other targets.
    weight: int = 100
    # Other names by which a request may ask for it, such as "prev".
    tags: tuple[str, ...] = ()
    # A stable target takes the share of any other that has no pod to answer with.
    stable: bool = True
    # Without a rule, the gateway never resizes the Deployment.
    scaling: ScalingRule | None = None
    # The most requests that one pod may have at once. 0 is no limit.
    hard_limit: int = 0
    # Why no pod can start. While there is no ready pod, callers get this with a 503 and are not held.
    cause: str = ""
    # A starting pod that passes all of these may have held requests. Without any, only Kubernetes can say so.
    readiness: tuple[HttpProbe, ...] = ()


class Upstream(Record, frozen=True):
    """A component, such as the predictor: its revisions, and how requests are sent to them."""

    name: str
    targets: tuple[Target, ...] = ()
    balance: Literal["fewest", "prefix"] = "fewest"
    # Bounds the wait for an answer's headers and each silence after them, but not a whole stream.
    timeout_seconds: float = 300
    hold_seconds: float = 600
    # The gateway answers a GET of these itself while the model sleeps, and never counts one as load.
    # The usual ones, which `routes.is_health_path` knows, need not be listed.
    health_paths: tuple[str, ...] = ()
    # The name in the pods' certificate. If it is empty, they are dialled without TLS.
    tls_server_name: str = ""
    logger: LogRule | None = None
    batcher: BatchRule | None = None
    # An upstream with a graph has no targets. The graph's steps answer its requests.
    graph: Graph | None = None


class PathRoute(Record, frozen=True):
    """A rule for the requests whose path has this prefix and this suffix. The first that matches is used."""

    # Matches whole segments: /team/chat matches /team/chat/v1, and not /team/chatter.
    prefix: str = ""
    suffix: str = ""
    remove_prefix: bool = False
    # If these are empty, they are the listener's.
    upstream: str = ""
    port_name: str = ""


class Listener(Record, frozen=True):
    """A port of the gateway, which stands for one port of one Service."""

    port: int
    upstream: str
    # The name of the pods' port in each target's headless Service. The endpoints give its number.
    port_name: str = "http"
    protocol: Literal["HTTP", "TCP"] = "HTTP"
    routes: tuple[PathRoute, ...] = ()
    # Whether callers speak TLS to this port, with the table's certificate.
    tls: bool = False


class AccessRule(Record, frozen=True):
    """The right that a caller's token must have, as the attributes of an access review."""

    namespace: str
    name: str
    resource: str = "inferenceservices"
    group: str = "serving.kserve.io"
    version: str = "v1beta1"
    verb: str = "get"


class TlsFiles(Record, frozen=True):
    """Where certificates are mounted in the pod. They are read again when they change."""

    certificate: str = ""
    key: str = ""
    # What the pods' certificates are checked against. If it is empty, that is `certificate` itself.
    authority: str = ""
    # Trusted as well, if the file exists. A renewed certificate reaches each pod at another moment, and in
    # between only its issuer vouches for it.
    issuer: str = ""


class GatewayTable(Record, frozen=True, kw_only=True):
    """Everything that one gateway needs to know, apart from the addresses of pods."""

    version: int
    namespace: str
    # The name of the InferenceService, or of whatever else is served.
    name: str
    # The headless Service whose endpoints are the gateway's own replicas.
    peers_service: str = ""
    listeners: tuple[Listener, ...] = ()
    upstreams: tuple[Upstream, ...] = ()
    # With a rule, every request needs a token, and TCP listeners refuse every connection.
    access: AccessRule | None = None
    tls: TlsFiles | None = None

    @property
    def targets(self) -> list[Target]:
        return [target for upstream in self.upstreams for target in upstream.targets]


class Endpoint(Record, frozen=True):
    """A pod's address. It is not part of the table: a cluster's come from EndpointSlices."""

    pod: str
    host: str
    # By the port's name in the headless Service.
    ports: dict[str, int]

    def address(self, port: int) -> str:
        return f"[{self.host}]:{port}" if ":" in self.host else f"{self.host}:{port}"


class TableError(UserError):
    """A table that this gateway cannot follow."""


class _Versioned(Record, frozen=True):
    version: int


def encode_table(table: GatewayTable) -> str:
    return msgspec.json.encode(table).decode()


def decode_table(text: str | bytes) -> GatewayTable:
    try:
        version = msgspec.json.decode(text, type=_Versioned).version
        if version != TABLE_VERSION:
            raise TableError(f"the table has version {version}, and this gateway reads {TABLE_VERSION}")
        return msgspec.json.decode(text, type=GatewayTable)
    except msgspec.DecodeError as error:
        raise TableError(f"the table cannot be read: {error}") from error
