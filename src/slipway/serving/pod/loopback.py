"""Adapts a serving pod to a machine where all pods share one set of ports, and should stay on loopback."""

import re
import shlex
from collections.abc import Callable
from functools import partial
from itertools import takewhile

from slipway.api.kserve import LOCAL_COMMAND
from slipway.kube.objects import Json
from slipway.planning.observed import Address, Peers
from slipway.serving.containers import first_port, probe_targets
from slipway.serving.pod.build import ComponentPod
from slipway.serving.ports import front_container

_LOOPBACK = "127.0.0.1"
_PORT = re.compile(r"(port[= ]|(?:localhost|127\.0\.0\.1|0\.0\.0\.0):)([0-9]{1,5})\b", re.IGNORECASE)
_ASSIGNMENT = re.compile(r"\w+=")
_EVERY_INTERFACE = re.compile(r"(?<![\w.])0\.0\.0\.0(?![\w./])")


def localize(pod: ComponentPod, peers: Peers) -> Address:
    """Return where the pod answers. A port moves only if a flag or variable tells the server of it."""
    containers = pod.spec["containers"]
    name = pod.component.name
    if pod.runtime and (command := pod.runtime.source.metadata.annotations.get(LOCAL_COMMAND)):
        _supply_command(containers[0], shlex.split(command))
    front = first_port(front_container(pod.spec))
    declared = {front, *(port["containerPort"] for each in containers for port in each.get("ports", ()))}
    moved: dict[int, int] = {}

    def move(match: re.Match[str]) -> str:
        if (port := int(match[2])) in declared:
            moved[port] = peers.address(name, name, port, 0).port
        return f"{match[1]}{moved.get(port, match[2])}"

    for container in containers:
        _rewrite(container, partial(_PORT.sub, move))
    for container in containers:
        for holder, key in [
            *((each, "containerPort") for each in container.get("ports", ())),
            *((each, "port") for each in probe_targets(container)),
        ]:
            holder[key] = moved.get(holder[key], holder[key])
    return Address(_LOOPBACK, moved.get(front, front))


def _supply_command(container: Json, words: list[str]) -> None:
    """As in a shell, NAME=VALUE may come first. The container's own command and variables win."""
    settings = [word.partition("=") for word in takewhile(_ASSIGNMENT.match, words)]
    container.setdefault("command", words[len(settings) :])
    env = container.setdefault("env", [])
    given = {each["name"] for each in env}
    env += [{"name": name, "value": value} for name, _, value in settings if name not in given]


def _rewrite(container: Json, move_ports: Callable[[str], str]) -> None:
    def local(label: str, text: str) -> str:
        # The label gives `--port 8080` and PORT=8080 the shape of `--port=8080`.
        prefix = "port " if label.lower().endswith("port") else ""
        return _EVERY_INTERFACE.sub(_LOOPBACK, move_ports(prefix + text).removeprefix(prefix))

    for key in container.keys() & {"command", "args"}:
        words = container[key]
        container[key] = [local(label, word) for label, word in zip(["", *words], words, strict=False)]
    for variable in container.get("env", ()):
        if "value" in variable:
            variable["value"] = local(variable["name"], variable["value"])
