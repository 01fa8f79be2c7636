"""Reads the load that the gateway's other replicas have counted."""

import asyncio
from collections.abc import Sequence

import aiohttp
import msgspec
from yarl import URL

from slipway.traffic.load import LoadTotals
from slipway.traffic.table import ADMIN_PORT, Endpoint

# By Deployment.
ReplicaLoad = dict[str, LoadTotals]

_TIMEOUT = aiohttp.ClientTimeout(total=2)
# A replica that is no longer ready is forgotten once it has failed to answer this many times in a row.
_MAX_SILENCES = 3


class PeerReader:
    """Asks each other replica for its totals. One that is shutting down is asked until it has gone."""

    def __init__(self, session: aiohttp.ClientSession, pod_name: str) -> None:
        self._session = session
        self._pod_name = pod_name
        self._peers: dict[str, Endpoint] = {}
        self._silences: dict[str, int] = {}

    async def read(self, ready: Sequence[Endpoint]) -> dict[str, ReplicaLoad | None]:
        """Return the load of each peer by its name, or None for one that is silent."""
        others = {peer.pod: peer for peer in ready if peer.pod != self._pod_name}
        # A new replica may have been given the address of one that has gone.
        taken = {_url(peer) for peer in ready}
        draining = {
            name: peer
            for name, peer in self._peers.items()
            if self._silences.get(name, 0) < _MAX_SILENCES and _url(peer) not in taken
        }
        self._peers = draining | others
        answers = await asyncio.gather(*map(self._ask, self._peers.values()))
        loads = dict(zip(self._peers, answers, strict=True))
        self._silences = {name: self._silences.get(name, 0) + 1 for name in loads if loads[name] is None}
        return loads

    async def _ask(self, peer: Endpoint) -> ReplicaLoad | None:
        try:
            async with self._session.get(_url(peer), timeout=_TIMEOUT, allow_redirects=False) as response:
                return msgspec.json.decode(await response.read(), type=ReplicaLoad)
        except (aiohttp.ClientError, TimeoutError, msgspec.DecodeError):
            return None


def _url(peer: Endpoint) -> URL:
    return URL.build(scheme="http", host=peer.host, port=peer.ports.get("admin", ADMIN_PORT), path="/load")
