"""Moves a model's server to loopback, and its probes to the guard."""

from collections.abc import Sequence
from itertools import pairwise

from slipway.kube.merging import PROBES
from slipway.kube.objects import Json
from slipway.traffic.guard import GUARD_HEALTH_PORT, RelayedProbe, probe_path

_LOOPBACK = "127.0.0.1"
_EVERY_INTERFACE = "0.0.0.0"
_USUAL_FLAG = "--host"


def switches_in(written: str | None, server: Json) -> tuple[str, ...]:
    """The flags and variables that set the server's address. `written` is the annotation's value."""
    if written is not None:
        return () if written == "none" else tuple(name.strip() for name in written.split(","))
    words = [
        part for word in (*server.get("command", ()), *server.get("args", ())) for part in word.split("=", 1)
    ]
    # With this value, the flag can mean nothing else.
    has_usual_flag = (_USUAL_FLAG, _EVERY_INTERFACE) in pairwise(words)
    return (_USUAL_FLAG,) if has_usual_flag else ()


def move_to_loopback(server: Json, switches: Sequence[str]) -> None:
    for switch in switches:
        if switch.startswith("-"):
            _set_flag(server, switch)
        else:
            others = [variable for variable in server.get("env", ()) if variable["name"] != switch]
            server["env"] = [{"name": switch, "value": _LOOPBACK}, *others]


def _set_flag(server: Json, flag: str) -> None:
    is_given = False
    previous = ""
    for words in (server.get("command", []), server.get("args", [])):
        for index, word in enumerate(words):
            if previous == flag:
                words[index] = _LOOPBACK
            elif word.startswith(f"{flag}="):
                words[index] = f"{flag}={_LOOPBACK}"
            is_given = is_given or word.partition("=")[0] == flag
            previous = word
    if not is_given:
        server.setdefault("args", []).append(f"{flag}={_LOOPBACK}")


def relay_probes(server: Json) -> tuple[RelayedProbe, ...]:
    """Point the probes at the guard, in place, since the kubelet dials the pod's address.

    Return what the guard is to ask in the kubelet's stead.
    """
    numbers = {port.get("name"): port["containerPort"] for port in server.get("ports", ())}
    relayed: list[RelayedProbe] = []
    for probe in (server[name] for name in PROBES if name in server):
        action = next((action for action in ("httpGet", "tcpSocket", "grpc") if action in probe), None)
        if action is None:
            continue
        target = probe[action]
        port = numbers.get(target["port"], target["port"])
        if not isinstance(port, int):
            # It names no port of the container, so it can only fail, as it would with no guard.
            continue
        del probe[action]
        probe["httpGet"] = {"port": GUARD_HEALTH_PORT, "path": probe_path(len(relayed))}
        path = "/" + target.get("path", "").removeprefix("/") if action == "httpGet" else ""
        headers = tuple((header["name"], header["value"]) for header in target.get("httpHeaders", ()))
        relayed.append(RelayedProbe(port, path, target.get("scheme") == "HTTPS", headers))
    return tuple(relayed)
