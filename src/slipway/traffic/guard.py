"""What a planner tells a guard, which is the sidecar that checks tokens in a model's pod."""

import msgspec

from slipway.errors import UserError
from slipway.kube.objects import Record
from slipway.traffic.table import AccessRule, TlsFiles

# The variable that holds the guard's rules.
GUARD_VARIABLE = "SLIPWAY_GUARD"
GUARD_PORT = 8443
# Needs no token. It answers the kubelet's probes and Prometheus, and nothing else.
GUARD_HEALTH_PORT = 8643
GUARD_READY_PATH = "/slipway/ready"
# The guard's exit code when it finds that the server can be reached without it.
EXPOSED_EXIT_CODE = 3
# On a guard's own 502, when its server took no connection. A gateway may then try another pod.
NOT_SENT_HEADER = "X-Slipway-Not-Sent"


class RelayedProbe(Record, frozen=True):
    """A request that the guard makes of the server on behalf of someone with no token."""

    port: int
    # If this is empty, the probe only opens a connection.
    path: str = ""
    https: bool = False
    headers: tuple[tuple[str, str], ...] = ()


class GuardRules(Record, frozen=True):
    """Everything that one guard needs to know. They never change while its pod lives."""

    access: AccessRule
    # The server's HTTP port.
    port: int
    # For a transformer or an explainer, which sends the token on to the predictor.
    keep_token: bool = False
    timeout_seconds: float = 300
    # The ports that must be open to this pod alone. It is empty for a server that cannot move to loopback.
    loopback_ports: tuple[int, ...] = ()
    # Each is answered at its `probe_path`, with a status and no body.
    probes: tuple[RelayedProbe, ...] = ()
    # Answered at its own path, with its body.
    metrics: RelayedProbe | None = None
    tls: TlsFiles | None = None


def probe_path(index: int) -> str:
    return f"/slipway/probes/{index}"


def encode_guard_rules(rules: GuardRules) -> str:
    # The kubelet would replace $(NAME) in a variable's value.
    return msgspec.json.encode(rules).decode().replace("$", "\\u0024")


def decode_guard_rules(text: str) -> GuardRules:
    try:
        return msgspec.json.decode(text, type=GuardRules)
    except msgspec.DecodeError as error:
        raise UserError(f"{GUARD_VARIABLE} does not hold a guard's rules: {error}") from None
