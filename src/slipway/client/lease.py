"""Leader election on a Lease. Only elapsed time is trusted, never another machine's clock."""

import asyncio
import logging
import math
import socket
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from slipway.client.client import ApiError, Client, path_of, status_of
from slipway.errors import UserError
from slipway.kube.objects import LEASE, Json

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class LeaseTimes:
    """The times of a leader election, in seconds. Times that could allow two leaders are refused."""

    # How long a standby waits, after the last renewal that it saw, before it takes the Lease.
    lease_duration: float = 15
    # How long a leader goes on writing after its last renewal.
    renew_deadline: float = 10
    # How long a leader waits between renewals. A standby tries twice as often.
    retry_period: float = 2

    def __post_init__(self) -> None:
        if self.lease_duration % 1 or not 1 <= self.lease_duration < 2**31:
            raise UserError("--leader-elect-lease-duration must be a whole number of seconds, such as 15s")
        if self.renew_deadline >= self.lease_duration:
            raise UserError(
                "--leader-elect-renew-deadline must be shorter than --leader-elect-lease-duration, "
                "so that a leader stops writing before another may start"
            )
        # The factor is client-go's, so that times which suit another controller are accepted here.
        if not 0 < self.retry_period * 1.2 < self.renew_deadline:
            raise UserError(
                "--leader-elect-retry-period must be above zero, and --leader-elect-renew-deadline more than "
                "1.2 times as long, so that a leader has time to renew"
            )


DEFAULT_LEASE_TIMES = LeaseTimes()


def monotonic() -> float:
    """Unlike `time.monotonic` on Linux, this goes on while the machine sleeps."""
    return time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))


class LeaseLostError(Exception):
    """This process may no longer be the leader, so it must not write."""


class Lease:
    """One process's part in a leader election: it takes the Lease, renews it and gives it up."""

    def __init__(
        self, client: Client, namespace: str, name: str, times: LeaseTimes = DEFAULT_LEASE_TIMES
    ) -> None:
        self.identity = f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}"
        self._client = client
        self._namespace = namespace
        self._name = name
        self._times = times
        self._path = path_of(LEASE, namespace, name)
        # The Lease's spec as last read, and when we first saw it so.
        self._seen: Json | None = None
        self._seen_at = 0.0
        self._renewed_at = -math.inf
        # Whether the last try got an answer, even one that names another leader.
        self.reachable = False

    def guard(self) -> None:
        """Called before each write, since a process that was frozen does not know that time has passed."""
        if monotonic() - self._renewed_at > self._times.renew_deadline:
            raise LeaseLostError

    async def acquire(self) -> None:
        while not await self.renew():  # noqa: ASYNC110 - there is no event for a lease running out
            await asyncio.sleep(self._times.retry_period / 2)

    async def hold(self) -> None:
        """Renew until that fails for too long, then raise LeaseLostError."""
        while True:
            await asyncio.sleep(self._times.retry_period)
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
            async with asyncio.timeout(self._times.renew_deadline / 2):
                won = await self._claim(await self._client.get(self._path, Json))
        except (ApiError, UserError, TimeoutError) as error:
            self.reachable = status_of(error) == 409
            if not self.reachable:
                log.warning("cannot take or renew the lease", extra={"error": str(error) or "timed out"})
            return False
        self.reachable = True
        if won:
            self._renewed_at = began
        return won

    async def _claim(self, lease: Json | None) -> bool:
        duration = int(self._times.lease_duration)
        # If someone has deleted the Lease, its holder does not know yet, so the last spec still counts.
        spec = self._seen or {}
        if lease:
            spec = lease.get("spec", {})
        if spec != self._seen:
            self._seen = spec
            self._seen_at = monotonic()
        holder = spec.get("holderIdentity")
        if holder and holder != self.identity:
            self._renewed_at = -math.inf
            if monotonic() - self._seen_at < spec.get("leaseDurationSeconds", duration):
                return False
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        claim = spec | {"holderIdentity": self.identity, "leaseDurationSeconds": duration, "renewTime": now}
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
