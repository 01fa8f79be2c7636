"""One pod's place on the run's network: its namespaces, its published port and its probes."""

import asyncio
import os
from collections.abc import Collection, Sequence
from pathlib import Path

from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.local.containers import probing, visits
from slipway.local.containers.engine import PODMAN
from slipway.local.containers.facilities import Facilities
from slipway.local.containers.flags import Bind, shared_memory_flags
from slipway.local.containers.images import StoredImage
from slipway.local.containers.network import CLUSTER_DOMAIN
from slipway.local.entrances import Entrance
from slipway.local.host import PodContext
from slipway.local.ports import LOOPBACK, LocalPeers
from slipway.local.probes import answers_at
from slipway.local.process import Launch, Process

# The engine takes its own time to get a command into a container, and a probe must not pay for that.
EXEC_ALLOWANCE_SECONDS = 3


class PodNetwork:
    """The namespaces that a pod's containers share.

    Containers that run one after another each make their own, which saves starting one more container.
    Those that run side by side join a container that only holds the namespaces open.
    """

    def __init__(self, context: PodContext, peers: LocalPeers, facilities: Facilities, folder: Path) -> None:
        self._context = context
        self._pod = {"metadata": context.metadata, "spec": context.spec}
        self._peers = peers
        self._facilities = facilities
        self._hosts_file = folder / "hosts"
        self._holder = ""

    @property
    def shares_processes(self) -> bool:
        return bool(self._holder and self._context.spec.get("shareProcessNamespace"))

    @property
    def hosts(self) -> Bind:
        return Bind(str(self._hosts_file), "/etc/hosts", read_only=False)

    @property
    def _published(self) -> dict[int, int]:
        return self._peers.ports_of(self._context.metadata["name"])

    def join(self) -> None:
        self._facilities.network.join(self._pod, self._context.host.services, self._hosts_file)

    def proxy_exceptions(self, replicas: Collection[str]) -> dict[str, str]:
        """podman passes this machine's proxy on to containers, and no proxy can reach their peers."""
        has_proxy = any(name.lower() in ("http_proxy", "https_proxy") for name in os.environ)
        if self._facilities.engine.name != PODMAN or not has_proxy:
            return {}
        hosts = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "localhost", LOOPBACK, *replicas]
        domains = [
            "svc",
            CLUSTER_DOMAIN,
            self._context.metadata["namespace"],
            self._context.spec.get("subdomain"),
        ]
        hosts += [f".{domain}" for domain in domains if domain]
        hosts.append(str(self._facilities.network.subnet))
        return dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, hosts)))

    def leave(self) -> None:
        self._facilities.network.leave(self._hosts_file)

    async def hold_open(self, images: Sequence[StoredImage]) -> None:
        """Start the holder, from the first of the pod's images that has `sleep`. So no other is needed."""
        facilities = self._facilities
        flags = [*facilities.labels, *self._own_flags(), "--ipc=shareable", "--stop-timeout=0"]
        flags += ["--detach", "--log-driver=none", "--no-healthcheck", "--entrypoint=sleep"]
        for image in dict.fromkeys(images):
            self._holder = facilities.new_name(self._context.metadata["name"], "pause")
            answer = await facilities.engine.ask(
                "run", f"--name={self._holder}", *flags, image.id, "2147483647"
            )
            if not answer.code:
                return
            await self.close()
        raise UserError(f"cannot run `sleep` to hold the pod's network open: {answer.complaint}")

    def flags(self) -> list[str]:
        if not self._holder:
            return self._own_flags()
        namespaces = ["network", "ipc"]
        if self._facilities.engine.name == PODMAN:
            # Docker shares the host name together with the network.
            namespaces.append("uts")
        if self.shares_processes:
            namespaces.append("pid")
        return [f"--{namespace}=container:{self._holder}" for namespace in namespaces]

    async def close(self) -> None:
        if self._holder:
            await self._facilities.engine.ask("rm", "--force", "--volumes", self._holder)
            self._holder = ""

    async def forward_service_ports(self, entrance: Entrance) -> None:
        """Answer on the ports of the pod's Services, until cancelled."""
        metadata = self._context.metadata
        services = self._context.host.services.items()
        own = [service for (namespace, _), service in services if namespace == metadata["namespace"]]
        if not (ports := visits.forwarded_ports(self._pod, own)):
            return
        command = visits.forwarding_command(self._facilities.network.address_of(metadata), ports)
        if visit := await visits.on_network_of(entrance, self._facilities.engine, command):
            forwarder = await Process.start(visit)
            await forwarder.wait(lambda line: None)

    async def answers(self, probe: Json, port: int, entrance: Entrance) -> bool:
        network = self._facilities.network
        if network.is_reachable():
            return await answers_at(network.address_of(self._context.metadata), port, probe)
        # The engine accepts a connection to a published port even while nothing listens behind it.
        if port in self._published and "httpGet" in probe:
            return await answers_at(LOOPBACK, self._published[port], probe)
        command = probing.command_for(probe, port)
        code = await _exit_code(entrance.launch(command), probe)
        if code == probing.NO_CLIENT and (
            visit := await visits.on_network_of(entrance, self._facilities.engine, command)
        ):
            code = await _exit_code(visit, probe)
        if code == probing.NO_CLIENT:
            needs = "sh and one of curl, python3 and wget"
            self._facilities.note(f"a probe cannot pass: with this engine, it needs {needs} in its image")
        return code == 0

    def _own_flags(self) -> list[str]:
        facilities = self._facilities
        flags = facilities.network.flags(facilities.engine, self._pod, self._context.host.services)
        flags += [f"--publish={LOOPBACK}:{outer}:{inner}" for inner, outer in self._published.items()]
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        return [*flags, *shared_memory_flags(self._context.spec, memory)]


async def _exit_code(launch: Launch, probe: Json) -> int:
    process = await Process.start(launch)
    seconds = (probe.get("timeoutSeconds") or 1) + EXEC_ALLOWANCE_SECONDS
    timer = asyncio.get_running_loop().call_later(seconds, process.kill)
    code = await process.wait(lambda line: None)
    timer.cancel()
    return code
