"""Lets a port of this machine lead to a service on a cluster, with the user's own login."""

import asyncio
import socket
from contextlib import closing

from slipway.backends.base import Note
from slipway.client.client import ApiError, Client, path_of
from slipway.client.port_forward import relay
from slipway.kube.objects import POD, SERVICE, Json, Workload
from slipway.kube.pods import Pod
from slipway.serving.workloads import entry_of


async def forward(client: Client, workload: Workload, listener: socket.socket, note: Note) -> None:
    """Serve the listener until cancelled. Each connection finds a pod anew, and so follows a restart."""
    connections = asyncio.TaskGroup()

    async def carry(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer):
            try:
                pod, port = await _ready_pod(client, workload)
                await relay(client, workload.metadata.namespace, pod, port, reader, writer)
            except ApiError as error:
                note(f"a connection to {workload.metadata.name} failed: {error}")
            except ConnectionError:
                # The caller has hung up.
                return

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connections.create_task(carry(reader, writer))

    async with connections:
        with closing(await asyncio.start_server(accept, sock=listener)):
            await asyncio.Event().wait()


async def _ready_pod(client: Client, workload: Workload) -> tuple[str, int]:
    """A pod and a port that the service's Service would send a request to."""
    namespace = workload.metadata.namespace
    service = await client.request("GET", path_of(SERVICE, namespace, entry_of(workload).host), Json)
    selector = ",".join(f"{key}={value}" for key, value in service["spec"]["selector"].items())
    pods, _ = await client.list_all(path_of(POD, namespace), Pod, {"labelSelector": selector})
    ready = [pod.metadata.name for pod in pods if pod.ready and not pod.metadata.deletion_timestamp]
    if not ready:
        raise ApiError(503, "it has no pod that is ready")
    return ready[0], service["spec"]["ports"][0]["targetPort"]
