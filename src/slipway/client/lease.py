"""Leader election on a Lease. Only elapsed time is trusted, never another machine's clock."""

import asyncio
import logging
import socket
import time
import uuid
from contextlib import suppress
from datetime import UTC, datetime

from slipway.client.client import ApiError, Client, path_of
from slipway.errors import UserError
from slipway.kube.objects import LEASE, Json

log = logging.getLogger(__name__)

DURATION = 15
# The leader stops writing well before anyone else may start.
RENEW_DEADLINE = 10
_RENEW_EVERY = 2
_TRY_EVERY = 1


def monotonic() -> float:
    """Unlike `time.monotonic` on Linux, this goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class LeaseLostError(Exception):
    pass


class Lease:
    def __init__(self, client: Client, namespace: str, name: str) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._client = client
        self._namespace = namespace
        self._name = name
        self._path = path_of(LEASE, namespace, name)
        self._seen: Json | None = None
        self._seen_at = 0.0
        self._renewed_at = -float(DURATION)
        # Whether the last try got an answer, even one that names another leader.
        self.reachable = False

    def guard(self) -> None:
        """Called before each write, since a process that was frozen does not know that time has passed."""
        if monotonic() - self._renewed_at > RENEW_DEADLINE:
            raise LeaseLostError

    async def acquire(self) -> None:
        while not await self.renew():  # noqa: ASYNC110 - there is no event for a lease running out
            await asyncio.sleep(_TRY_EVERY)

    async def hold(self) -> None:
        """Renew until that fails for too long, then raise LeaseLostError."""
        while True:
            await asyncio.sleep(_RENEW_EVERY)
            self.guard()
            await self.renew()

    async def release(self) -> None:
        """Let a standby take over at once."""
        with suppress(ApiError, UserError, TimeoutError):
            async with asyncio.timeout(2):
                lease = await self._client.get(self._path, Json)
                if lease and lease["spec"].get("holderIdentity") == self.identity:
                    lease["spec"]["holderIdentity"] = ""
                    await self._client.request("PUT", self._path, Json, body=lease)

    async def renew(self) -> bool:
        """Try once to take the lease, or to keep it."""
        began = monotonic()
        try:
            async with asyncio.timeout(RENEW_DEADLINE / 2):
                won = await self._claim(await self._client.get(self._path, Json))
        except (ApiError, UserError, TimeoutError) as error:
            self.reachable = getattr(error, "status", None) == 409
            if not self.reachable:
                log.warning("cannot take or renew the lease", extra={"error": str(error) or "timed out"})
            return False
        self.reachable = True
        if won:
            self._renewed_at = began
        return won

    async def _claim(self, lease: Json | None) -> bool:
        # A Lease that someone has deleted is still its holder's, who has yet to find out.
        spec = lease.get("spec", {}) if lease else self._seen or {}
        if spec != self._seen:
            self._seen = spec
            self._seen_at = monotonic()
        holder = spec.get("holderIdentity")
        if holder and holder != self.identity:
            self._renewed_at = monotonic() - DURATION
            if monotonic() - self._seen_at < spec.get("leaseDurationSeconds", DURATION):
                return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = spec | {"holderIdentity": self.identity, "leaseDurationSeconds": DURATION, "renewTime": now}
        if holder != self.identity:
            claim |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        if lease:
            await self._client.request("PUT", self._path, Json, body=lease | {"spec": claim})
        else:
            metadata = {"name": self._name, "namespace": self._namespace}
            manifest = {
                "apiVersion": LEASE.api_version,
                "kind": LEASE.kind,
                "metadata": metadata,
                "spec": claim,
            }
            await self._client.create(LEASE, manifest, Json)
        return True
