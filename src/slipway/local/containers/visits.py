"""Runs this machine's programs on a container's network, for what its image has no program to do."""

import asyncio
import os
import shutil
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from slipway.kube.objects import Json
from slipway.local.containers.engine import PODMAN, ContainerEngine
from slipway.local.entrances import Entrance
from slipway.local.process import Launch

_FORWARDER = str(Path(__file__).with_name("forwarder.py"))


async def on_network_of(entrance: Entrance, engine: ContainerEngine, command: Sequence[str]) -> Launch | None:
    """None if the container's network cannot be entered, as Docker's cannot without root."""
    is_root = os.geteuid() == 0
    if not shutil.which("nsenter") or not (is_root or engine.name == PODMAN):
        return None
    processes = await asyncio.to_thread(entrance.process_ids)
    if not processes:
        return None
    as_owner = [] if is_root else [engine.program, "unshare"]
    # So that a command finds a `python3`.
    path = os.environ.get("PATH", os.defpath) + os.pathsep + os.path.dirname(sys.executable)
    words = [*as_owner, "nsenter", f"--target={processes[0]}", "--net", *command]
    return Launch(words, {**os.environ, "PATH": path}, "/")


def forwarding_command(address: str, ports: Mapping[int, int | str]) -> list[str]:
    pairs = (f"{port}:{target}" for port, target in ports.items())
    return [sys.executable, "-I", "-S", _FORWARDER, address, *pairs]


def forwarded_ports(pod: Json, services: Iterable[Json]) -> dict[int, int]:
    """Each port on which a Service stands for another port of this pod. `services` are specs."""
    declared = [port for container in pod["spec"]["containers"] for port in container.get("ports", ())]
    by_name = {port.get("name"): port["containerPort"] for port in declared}
    forwarded = {}
    for service in services:
        selector = service.get("selector")
        is_chosen = selector and selector.items() <= pod["metadata"].get("labels", {}).items()
        # A headless Service is only a name.
        if not is_chosen or service.get("clusterIP") == "None":
            continue
        for port in service.get("ports", ()):
            target = port.get("targetPort", port["port"])
            forwarded[port["port"]] = by_name.get(target, target)
    # The pod and its Service have one address here, so a port of the pod's own is left to it.
    own = {port["containerPort"] for port in declared} | set(forwarded.values())
    return {port: target for port, target in forwarded.items() if port not in own and isinstance(target, int)}
