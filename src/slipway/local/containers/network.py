"""One run's private network, and the cluster's DNS names on it.

Names are kept in each pod's /etc/hosts. With root, podman's name server would listen on a port of the host.
We choose the addresses, so a pod knows its own before it starts, and its peers resolve before they start.
"""

import random
import socket
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from ipaddress import IPv4Address, IPv4Network
from pathlib import Path

from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.local.containers.engine import PODMAN, ContainerEngine

CLUSTER_DOMAIN = "cluster.local"
# Private, and clear of what the engines and the usual small clusters take by default.
_POOL = IPv4Network("10.208.0.0/12")
_PREFIX_LENGTH = 23
_TRIES = 4

# The spec of each Service, by its namespace and name.
Services = Mapping[tuple[str, str], Json]


@dataclass
class _Member:
    """A pod on the network."""

    manifest: Json
    hosts_file: Path
    # Each address and name that its file has.
    known: set[tuple[str, str]] = field(default_factory=set)


class RunNetwork:
    """A bridge with a way out, on which no port is published unless a container asks."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.subnet = free_subnet(_routes())
        self._addresses: dict[tuple[str, str], str] = {}
        self._members: dict[Path, _Member] = {}
        # The address and the full name of every pod and Service so far.
        self._records: dict[tuple[str, str], None] = {}

    async def create(self, engine: ContainerEngine, labels: list[str]) -> None:
        flags = list(labels)
        if not _has_private_name_server(engine):
            flags.append("--disable-dns")
        for _ in range(_TRIES):
            answer = await engine.ask("network", "create", *flags, f"--subnet={self.subnet}", self.name)
            if not answer.code:
                return
            # Another of the engine's networks may have those addresses.
            self.subnet = free_subnet(_routes())
            self._addresses.clear()
        await engine.learn_traits()
        raise UserError(
            f"{engine.name} cannot create a network ({answer.complaint}); mend it, or use --processes"
        )

    def address_of(self, metadata: Json) -> str:
        """A pod that is replaced leaves its address to its successor, since no name can be taken back."""
        key = (metadata["namespace"], metadata["name"])
        # The first two are the network's own and the gateway's.
        return self._addresses.setdefault(key, str(self.subnet[len(self._addresses) + 2]))

    def is_reachable(self) -> bool:
        """Whether the bridge is this machine's own. If not, its addresses may be anyone's from here."""
        with socket.socket() as trial, suppress(OSError):
            trial.bind((str(self.subnet[1]), 0))
            return any(route == self.subnet for route in _routes())
        return False

    def flags(self, engine: ContainerEngine, pod: Json, services: Services) -> list[str]:
        """The flags for the container that holds a pod's network."""
        address = self.address_of(pod["metadata"])
        flags = [f"--network={self.name}", f"--ip={address}", f"--hostname={hostname_of(pod)}"]
        if engine.name == PODMAN:
            # Peers remember the hardware address, so it too must outlast a restart. Docker sees to that.
            hardware = bytes([2, 0, *IPv4Address(address).packed]).hex(":")
            flags.append(f"--mac-address={hardware}")
            # As under containerd and Docker.
            flags.append("--sysctl=net.ipv4.ip_unprivileged_port_start=0")
        if _has_private_name_server(engine):
            # For programs such as nslookup, which do not read /etc/hosts.
            names = (short for name in full_names(pod, services) for short in spellings(name, pod))
            flags += [f"--network-alias={name}" for name in dict.fromkeys(names)]
        return flags

    def join(self, pod: Json, services: Services, hosts_file: Path) -> None:
        """Write the pod's /etc/hosts, and add its names to that of every other pod."""
        metadata = pod["metadata"]
        address = self.address_of(metadata)
        hosts_file.write_text(own_hosts(pod, address))
        hosts_file.chmod(0o644)
        newcomer = _Member(pod, hosts_file)
        self._members[hosts_file] = newcomer
        own = dict.fromkeys((address, name) for name in full_names(pod, services))
        self._records |= own
        for member in self._members.values():
            _append(member, self._records if member is newcomer else own)

    def leave(self, hosts_file: Path) -> None:
        self._members.pop(hosts_file, None)


def _has_private_name_server(engine: ContainerEngine) -> bool:
    """Whether the engine's own name server is out of this machine's sight."""
    return engine.name != PODMAN or engine.traits.rootless or engine.traits.in_virtual_machine


def _append(member: _Member, records: Mapping[tuple[str, str], None]) -> None:
    # A file that a container has mounted cannot be replaced, and one that only grows is never seen empty.
    with member.hosts_file.open("a") as file:
        for address, name in records:
            if (address, name) not in member.known:
                member.known.add((address, name))
                file.write(f"{address}\t{' '.join(spellings(name, member.manifest))}\n")


def hostname_of(pod: Json) -> str:
    return str(pod["spec"].get("hostname") or pod["metadata"]["name"])[:63].rstrip("-.")


def own_hosts(pod: Json, address: str) -> str:
    """The lines that a kubelet writes."""
    names = [*full_names(pod, {}), hostname_of(pod)]
    lines = [
        "127.0.0.1\tlocalhost",
        "::1\tlocalhost ip6-localhost ip6-loopback",
        f"{address}\t{' '.join(names)}",
    ]
    for alias in pod["spec"].get("hostAliases", ()):
        lines.append(f"{alias['ip']}\t{' '.join(alias.get('hostnames', ()))}")
    return "".join(f"{line}\n" for line in lines)


def full_names(pod: Json, services: Services) -> Iterator[str]:
    """The names under which a cluster's DNS gives the pod's address."""
    metadata = pod["metadata"]
    suffix = f"{metadata['namespace']}.svc.{CLUSTER_DOMAIN}"
    if subdomain := pod["spec"].get("subdomain"):
        yield f"{hostname_of(pod)}.{subdomain}.{suffix}"
    labels = metadata.get("labels", {})
    for (namespace, name), service in services.items():
        selector = service.get("selector")
        if namespace == metadata["namespace"] and selector and selector.items() <= labels.items():
            yield f"{name}.{suffix}"


def spellings(full_name: str, pod: Json) -> list[str]:
    """The full name, and each shorter one that this pod's search domains would complete to it."""
    domains = [
        CLUSTER_DOMAIN,
        f"svc.{CLUSTER_DOMAIN}",
        f"{pod['metadata']['namespace']}.svc.{CLUSTER_DOMAIN}",
    ]
    domains += pod["spec"].get("dnsConfig", {}).get("searches", ())
    return list(dict.fromkeys([full_name, *(full_name.removesuffix(f".{domain}") for domain in domains)]))


def free_subnet(routes: list[IPv4Network]) -> IPv4Network:
    """A subnet that hides no network which this machine uses, such as a VPN's."""
    size = 2 ** (32 - _PREFIX_LENGTH)
    starts = range(0, _POOL.num_addresses, size)
    candidates = [IPv4Network((int(_POOL[start]), _PREFIX_LENGTH)) for start in random.sample(starts, 16)]
    # A route to all of 10.0.0.0/8 leaves no way to avoid it, and says nothing of which addresses are used.
    narrow = [route for route in routes if route.prefixlen >= _POOL.prefixlen]
    return min(candidates, key=lambda subnet: sum(map(subnet.overlaps, narrow)))


def _routes() -> list[IPv4Network]:
    routes = []
    with suppress(OSError):
        for line in Path("/proc/thread-self/net/route").read_text().splitlines()[1:]:
            columns = line.split()
            start, mask = (int(columns[index], 16).to_bytes(4, sys.byteorder) for index in (1, 7))
            routes.append(IPv4Network((start, int.from_bytes(mask).bit_count())))
    return routes
