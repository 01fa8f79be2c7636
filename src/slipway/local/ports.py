"""Gives each replica loopback ports of its own, so that several runs can share a machine."""

import random
import re
import socket
from collections.abc import Collection
from typing import NamedTuple

from slipway.errors import UserError
from slipway.planning.observed import Address

LOOPBACK = "127.0.0.1"
# Below the range from which systems number outgoing connections, one of which could take the port first.
_RANGE = range(20_000, 32_000)
_HOST = re.compile(
    r"(?<![\w.-])(?P<name>[a-z][-a-z0-9]*)(?P<domain>(\.[-a-z0-9]+){0,2}\.svc(\.cluster\.local)?|\.[-a-z0-9]+)?"
    r"(:(?P<port>[0-9]{1,5}))?(?![\w.-])"
)
_NAMES_A_HOST = re.compile(r"((addr|address|host|endpoint)[= ]|://)$", re.IGNORECASE)


class _AssignedPort(NamedTuple):
    attempt: int
    number: int


class LocalPeers:
    """The `Peers` of one machine: each port of a replica maps to a free port on loopback."""

    def __init__(self) -> None:
        # By replica, and the port that the manifest names.
        self._ports: dict[tuple[str, int], _AssignedPort] = {}
        self._claims: list[socket.socket] = []

    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        assigned = self._ports.get((replica, port))
        if assigned is None or assigned.attempt != attempt:
            self._ports[replica, port] = _AssignedPort(attempt, self._claim())
        return Address(LOOPBACK, self.port_of(replica, port))

    def publish(self, replica: str, port: int, wanted: int | None) -> Address:
        if (replica, port) not in self._ports:
            self._ports[replica, port] = _AssignedPort(0, wanted or self._claim())
        return Address(LOOPBACK, self.port_of(replica, port))

    def ports_of(self, replica: str) -> dict[int, int]:
        """Each port of the replica that has been given a number on loopback, with that number."""
        return {port: assigned.number for (name, port), assigned in self._ports.items() if name == replica}

    def holder_of(self, number: int) -> str:
        """The replica that has been given this port of loopback. Empty if none has."""
        return next((name for (name, _), assigned in self._ports.items() if assigned.number == number), "")

    def port_of(self, replica: str, port: int) -> int:
        """A port that no plan asked about stays what the manifest says."""
        assigned = self._ports.get((replica, port))
        return assigned.number if assigned else port

    def rewrite(self, text: str, replicas: Collection[str], label: str = "") -> str:
        """Point addresses of replicas at loopback. `label` is what comes before `text`, such as a flag."""

        def to_loopback(match: re.Match[str]) -> str:
            if match["name"] not in replicas or not _is_an_address(match, label):
                return match[0]
            if match["port"]:
                return f"{LOOPBACK}:{self.port_of(match['name'], int(match['port']))}"
            return LOOPBACK

        return _HOST.sub(to_loopback, text)

    def close(self) -> None:
        for claim in self._claims:
            claim.close()

    def _claim(self) -> int:
        for port in random.sample(_RANGE, 200):
            # A program may take seconds to bind its port. Holding the UDP twin keeps other runs off it.
            claim = socket.socket(type=socket.SOCK_DGRAM)
            try:
                claim.bind((LOOPBACK, port))
                with socket.socket() as trial:
                    trial.bind(("", port))
            except OSError:
                claim.close()
            else:
                self._claims.append(claim)
                return port
        raise UserError(f"found no free port from {_RANGE.start} to {_RANGE.stop}; is loopback up?")


def _is_an_address(match: re.Match[str], label: str) -> bool:
    """Whether a replica's name is used as a host. It might as well name a folder, a file or a run."""
    if match["domain"]:
        # A job's own name is its pods' subdomain. Any other one word after a dot is a file's suffix.
        domain = match["domain"].removeprefix(".")
        return "svc" in domain.split(".") or match["name"].startswith(f"{domain}-")
    before = f"{label} {match.string[: match.start()]}"[-20:]
    return bool(match["port"] or _NAMES_A_HOST.search(before))
