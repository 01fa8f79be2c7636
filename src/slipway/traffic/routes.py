"""Which component a path leads to, and which paths only ask about health."""

import re
from urllib.parse import unquote

from slipway.traffic.table import Listener, PathRoute, Upstream

_HEALTH_PATH = re.compile(
    r"/(health|healthz|livez|readyz|ping|metrics|v2/health/(live|ready))"
    r"|/v2/models/(?P<model>[^/]+)/ready|/v1/models/(?P<first_protocol_model>[^/:]+)"
)


def route(listener: Listener, path: str) -> tuple[str, str, str]:
    """Return the upstream's name, the name of its pods' port, and the path to send. A path has its query."""
    for rule in listener.routes:
        if _matches(rule, path.partition("?")[0]):
            if rule.remove_prefix:
                rest = path.removeprefix(rule.prefix.rstrip("/"))
                path = rest if rest.startswith("/") else f"/{rest}"
            return rule.upstream or listener.upstream, rule.port_name or listener.port_name, path
    return listener.upstream, listener.port_name, path


def _matches(rule: PathRoute, path: str) -> bool:
    # Some clients write the colon of `:explain` as `%3A`, and servers take either.
    return f"{path}/".startswith(rule.prefix.rstrip("/") + "/") and unquote(path).endswith(rule.suffix)


def is_health_path(upstream: Upstream, service_name: str, path: str) -> bool:
    """Whether a GET of this path comes from a monitor, which must not keep a model awake."""
    path = path.partition("?")[0]
    if path in upstream.health_paths:
        return True
    found = _HEALTH_PATH.fullmatch(path)
    if not found:
        return False
    # Only the server knows whether it has a model of another name.
    return (found["model"] or found["first_protocol_model"] or service_name) == service_name
