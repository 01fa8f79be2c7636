"""Decides which of a container's ports takes the requests, and what ports its Service has."""

import re

import msgspec

from slipway.api.kserve import DEFAULT_PORT, GUARD_CONTAINER, TRANSFORMER_CONTAINER, ServicePort
from slipway.kube.merging import PROBE_ACTIONS, PROBES, merge
from slipway.kube.objects import Json
from slipway.serving.containers import first_port, merge_container
from slipway.traffic.guard import GUARD_PORT

# The name of a guard's port, by what it speaks.
GUARD_PORT_NAMES = {"http": "guard-http", "https": "guard-https"}
_FIRST_LISTENERS = {"predictor": 10000, "transformer": 20000, "explainer": 30000}
_NOT_FOR_REQUESTS = re.compile(r"admin|debug|health|jmx|manage|metric|monitor|pprof|probe|prom|stats|telem")


def is_grpc(port: Json) -> bool:
    return any(word in port.get("name", "") for word in ("grpc", "h2c"))


def front_container(pod: Json) -> Json:
    """The container that requests reach first."""
    containers: list[Json] = pod["containers"]
    return next(
        (container for container in containers if container["name"] == TRANSFORMER_CONTAINER), containers[0]
    )


def service_ports(pod: Json, default_name: str, front_port: int = 80) -> tuple[ServicePort, ...]:
    """The Service's `front_port` leads to the container's first port. Any other port keeps its number.

    A guarded pod has only its guard's.
    """
    guards = (each for each in pod.get("initContainers", ()) if each.get("name") == GUARD_CONTAINER)
    guard_ports = {port.get("name") for guard in guards for port in guard.get("ports", ())}
    if GUARD_PORT_NAMES["https"] in guard_ports:
        return (ServicePort("https", GUARD_PORT, GUARD_PORT, "TCP"),)
    if GUARD_PORT_NAMES["http"] in guard_ports:
        return (ServicePort("http", front_port, GUARD_PORT, "TCP"),)
    first, *others = front_container(pod).get("ports") or [{"containerPort": DEFAULT_PORT}]
    ports = [_service_port(first, front_port, default_name)]
    for port in others:
        number = port["containerPort"]
        if number != front_port:
            ports.append(_service_port(port, number, f"port-{number}"))
    return tuple(ports)


def speaks_tls(port: ServicePort) -> bool:
    """For the first port of a component's Service. Only with TLS is that the guard's own number."""
    return port.port == GUARD_PORT


def listener_port(role: str, index: int) -> int:
    """The gateway's port that stands for one port of a component's Service, whatever its pods listen on."""
    return _FIRST_LISTENERS[role] + index


def _service_port(port: Json, number: int, default_name: str) -> ServicePort:
    return ServicePort(
        name=port.get("name") or default_name,
        port=number,
        target_port=port["containerPort"],
        protocol=port.get("protocol") or "TCP",
        app_protocol="kubernetes.io/h2c" if is_grpc(port) else "",
    )


def merge_with_ports(runtime: Json, user: Json) -> Json:
    """Merge a user's container into a runtime's, and list the port that takes the requests first.

    If that port is not the runtime's, the runtime's probes follow it.
    """
    merged = merge_container(runtime, user)
    if not runtime or not user.get("ports"):
        return merged
    user_numbers = {port["containerPort"] for port in user["ports"]}
    user_names = {port["name"] for port in user["ports"] if port.get("name")}
    runtime_ports = runtime.get("ports", [])
    ports = user["ports"] + [
        port
        for port in runtime_ports
        if port["containerPort"] not in user_numbers and port.get("name") not in user_names
    ]

    old_number = first_port(runtime)
    front = _users_front_port(runtime, user, merged)
    if front is None:
        unlisted = {"containerPort": old_number}
        front = next((port for port in ports if port["containerPort"] == old_number), unlisted)

    # The user may have listed one of the runtime's ports under another name, or under none.
    probe_moves: dict[str | int, int] = {
        port["name"]: port["containerPort"]
        for port in runtime_ports
        if port.get("name") and port["name"] not in user_names and port["containerPort"] in user_numbers
    }
    # An HTTP probe cannot follow to a gRPC port.
    if old_number not in user_numbers and not is_grpc(front):
        probe_moves[old_number] = front["containerPort"]
        if runtime_ports and runtime_ports[0].get("name") and front["containerPort"] != old_number:
            probe_moves[runtime_ports[0]["name"]] = front["containerPort"]
    merged = merge_container(_with_probes_moved(runtime, probe_moves), user)
    return merged | {"ports": [front, *(port for port in ports if port is not front)]}


def _users_front_port(runtime: Json, user: Json, merged: Json) -> Json | None:
    """The first of the user's ports that is meant for requests, and not added beside the runtime's."""
    runtime_port, *other_ports = runtime.get("ports") or [{"containerPort": DEFAULT_PORT}]
    other_numbers = {port["containerPort"] for port in other_ports}
    named_by_user = _numbers_in({key: value for key, value in user.items() if key != "ports"})
    launch_settings = [merged.get(key) for key in ("command", "args", "env")]
    still_uses_runtime_port = str(runtime_port["containerPort"]) in _numbers_in(launch_settings)
    ports: list[Json] = user["ports"]
    for port in ports:
        number = port["containerPort"]
        name = port.get("name", "")
        if number == runtime_port["containerPort"] or name == runtime_port.get("name") or is_grpc(port):
            return port
        if _NOT_FOR_REQUESTS.search(name) or number in other_numbers:
            continue
        if str(number) in named_by_user or not still_uses_runtime_port:
            return port
    return None


def _numbers_in(value: object) -> set[str]:
    return set(re.findall(r"[0-9]+", msgspec.json.encode(value).decode()))


def _with_probes_moved(container: Json, moves: dict[str | int, int]) -> Json:
    moved = {
        probe: {
            key: action | {"port": moves[action["port"]]}
            for key, action in container[probe].items()
            if key in PROBE_ACTIONS and action.get("port") in moves
        }
        for probe in PROBES
        if probe in container
    }
    return merge(container, moved)
