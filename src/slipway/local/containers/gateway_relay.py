"""Lets a container, such as a transformer, reach the run's gateway, which listens on this machine's loopback.

The same port is opened on the container's own loopback, and a Unix socket carries connections across.
"""

import asyncio
import os
from collections.abc import Collection
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

import msgspec

from slipway.kube.objects import Json
from slipway.local.containers import visits
from slipway.local.containers.facilities import Facilities
from slipway.local.containers.forwarder import forward
from slipway.local.control import socket_folder
from slipway.local.entrances import Entrance
from slipway.local.ports import LOOPBACK
from slipway.local.process import Process


def ports_called(pod_spec: Json, gateway_ports: Collection[int]) -> list[int]:
    """Those of the gateway's ports whose address the planner has written into this pod."""
    text = msgspec.json.encode(pod_spec).decode()
    return [port for port in gateway_ports if f"{LOOPBACK}:{port}" in text]


async def relay(ports: Collection[int], entrance: Entrance, facilities: Facilities, scratch: Path) -> None:
    """Carry the container's connections to these ports, until cancelled."""
    if not ports:
        return
    with socket_folder(scratch) as folder, ExitStack() as servers:
        sockets = {port: os.path.join(folder, str(port)) for port in ports}
        for port, path in sockets.items():
            server = await asyncio.start_unix_server(partial(forward, LOOPBACK, str(port)), path)
            servers.enter_context(closing(server))
        command = visits.forwarding_command(LOOPBACK, sockets)
        if visit := await visits.on_network_of(entrance, facilities.engine, command):
            forwarder = await Process.start(visit)
            await forwarder.wait(lambda line: None)
        else:
            facilities.note(
                f"{entrance.pod} cannot reach the gateway, so its requests will fail: that needs nsenter,"
                " with podman or as root, on Linux; use --processes"
            )
