"""Gives each replica loopback ports of its own, so that several runs can share a machine."""

import random
import re
import socket
from collections.abc import Collection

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


class LocalPeers:
    def __init__(self) -> None:
        self._ports: dict[tuple[str, int], tuple[int, int]] = {}
        self._claims: list[socket.socket] = []

    def address(self, replica: str, name: str, port: int, attempt: int) -> Address:
        if self._ports.get((replica, port), (None,))[0] != attempt:
            self._ports[replica, port] = attempt, self._claim()
        return Address(LOOPBACK, self.port_of(replica, port))

    def port_of(self, replica: str, port: int) -> int:
        """A port that no plan asked about stays what the manifest says."""
        return self._ports.get((replica, port), (0, port))[1]

    def rewrite(self, text: str, replicas: Collection[str], label: str = "") -> str:
        """Point addresses of replicas at loopback. `label` is what comes before `text`, such as a flag."""

        def local(match: re.Match[str]) -> str:
            # A bare name may as well be a folder, or the title of a run.
            before = f"{label} {text[: match.start()]}"[-20:] if match["name"] in replicas else ""
            # A job's own name is its pods' subdomain. Any other one word after a dot is a file's suffix.
            suffix = (match["domain"] or "")[1:]
            if suffix and "svc" not in suffix.split(".") and not match["name"].startswith(f"{suffix}-"):
                return match[0]
            if not before or not (match["domain"] or match["port"] or _NAMES_A_HOST.search(before)):
                return match[0]
            return (
                f"{LOOPBACK}:{self.port_of(match['name'], int(match['port']))}" if match["port"] else LOOPBACK
            )

        return _HOST.sub(local, text)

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
