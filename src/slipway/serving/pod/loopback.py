"""Adapts a serving pod to a machine where all pods share one set of ports, and should stay on loopback."""

import re
import shlex
from collections.abc import Callable, Mapping
from functools import partial
from itertools import takewhile

from slipway.api.annotations import LOCAL_PORT
from slipway.api.kserve import LOCAL_COMMAND
from slipway.errors import BlockedError
from slipway.kube.objects import Json
from slipway.planning.observed import Address, Peers
from slipway.serving.containers import first_port, probe_targets
from slipway.serving.pod.build import ComponentPod
from slipway.serving.ports import front_container

_LOOPBACK = "127.0.0.1"
_PORT = re.compile(r"(port[= ]|(?:localhost|127\.0\.0\.1|0\.0\.0\.0):)([0-9]{1,5})\b", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"\w+=")
_EVERY_INTERFACE = re.compile(r"(?<![\w.])0\.0\.0\.0(?![\w./])")


def localize(
    pod: ComponentPod, peers: Peers, wanted_port: int | None = None, *, has_canary: bool = False
) -> Address:
    """Move the pod to loopback and to free ports, in place. Return where it answers: `wanted_port`, if any.

    A port moves only if a flag or a variable names it, since the server would not know of the move otherwise.
    """
    # Workers are told of the leader's ports by the same flags, so they move with it.
    containers = [*pod.spec["containers"], *(pod.workers.spec["containers"] if pod.workers else ())]
    name = pod.component.name
    if pod.runtime and (command := pod.runtime.source.metadata.annotations.get(LOCAL_COMMAND)):
        _supply_command(containers[0], shlex.split(command))
    front = first_port(front_container(pod.spec))
    declared = {port["containerPort"] for container in containers for port in container.get("ports", ())}
    declared.add(front)
    moved: dict[int, int] = {}

    def new_number(port: int) -> int:
        if wanted_port and port == front:
            return wanted_port
        # Probes will name the wanted port, so `peers` must not know that number as one that has moved.
        known_as = front if port == wanted_port else port
        return peers.address(name, name, known_as, 0).port

    def move(match: re.Match[str]) -> str:
        if (port := int(match[2])) in declared:
            moved[port] = new_number(port)
        return f"{match[1]}{moved.get(port, match[2])}"

    for container in containers:
        _rewrite(container, partial(_PORT.sub, move))
    for container in containers:
        for port in container.get("ports", ()):
            port["containerPort"] = moved.get(port["containerPort"], port["containerPort"])
        for target in probe_targets(container):
            target["port"] = moved.get(target["port"], target["port"])
    if front in moved:
        # Services take their target from the declared ports, and would otherwise name the default.
        front_container(pod.spec).setdefault("ports", [{"containerPort": moved[front]}])
    elif has_canary:
        cause = (
            f"a canary needs a port of its own here, and no flag or variable tells the server of port {front}"
        )
        raise BlockedError(pod.component.path, cause, "pass it one, such as --port, or add --containers")
    address = Address(_LOOPBACK, moved.get(front, front))
    if wanted_port and address.port != wanted_port:
        cause = f"the server would stay on port {front}, since no flag or variable tells it of that port"
        raise BlockedError(("metadata", "annotations", LOCAL_PORT.key), cause, "pass it one, such as --port")
    return address


def move_ports(pod_spec: Json, moved: Mapping[int, int]) -> None:
    """Tell a further copy of a pod that has been localized to listen on other ports, in place."""

    def move(match: re.Match[str]) -> str:
        return f"{match[1]}{moved.get(int(match[2]), match[2])}"

    for container in pod_spec["containers"]:
        _rewrite(container, partial(_PORT.sub, move))


def _supply_command(container: Json, words: list[str]) -> None:
    """As in a shell, NAME=VALUE may come first. The container's own command and variables win."""
    settings = [word.partition("=") for word in takewhile(_ASSIGNMENT.match, words)]
    container.setdefault("command", words[len(settings) :])
    env = container.setdefault("env", [])
    given = {variable["name"] for variable in env}
    env += [{"name": name, "value": value} for name, _, value in settings if name not in given]


def _rewrite(container: Json, with_ports_moved: Callable[[str], str]) -> None:
    """Rewrite the ports and the address 0.0.0.0 in the container's command, arguments and variables."""

    def local(label: str, text: str) -> str:
        # `label` is the word before `text`, or the variable's name. With it, the one pattern also finds
        # the port in `--port 8080` and in PORT=8080.
        prefix = "port " if label.lower().endswith("port") else ""
        return _EVERY_INTERFACE.sub(_LOOPBACK, with_ports_moved(prefix + text).removeprefix(prefix))

    for key in container.keys() & {"command", "args"}:
        words = container[key]
        container[key] = [local(label, word) for label, word in zip(["", *words], words, strict=False)]
    for variable in container.get("env", ()):
        if "value" in variable:
            variable["value"] = local(variable["name"], variable["value"])
