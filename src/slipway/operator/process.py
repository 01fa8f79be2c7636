"""The operator process: its endpoints, its log, its lease and its shutdown."""

import asyncio
import json
import logging
import signal
import sys
from collections.abc import Callable, Mapping
from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec
import prometheus_client
from aiohttp import web

from slipway import __version__
from slipway.client.client import Client, connect
from slipway.client.credentials import Login
from slipway.client.lease import Lease, LeaseLostError, LeaseTimes
from slipway.errors import UserError
from slipway.operator import metrics
from slipway.operator.controller import Controller
from slipway.operator.jobset_stand_in import JobSetStandIn
from slipway.planning.observed import Address
from slipway.planning.settings import Settings

log = logging.getLogger(__name__)

_STANDARD_FIELDS = set(vars(logging.makeLogRecord({})))


@dataclass(frozen=True)
class OperatorOptions:
    """What the flags of `slipway operator` ask for."""

    login: Login
    # The kinds to plan, each with the name of its component.
    kinds: Mapping[str, str]
    settings: Settings
    namespace: str | None
    concurrency: int
    health_address: Address | None
    metrics_address: Address | None
    # None runs without an election.
    lease_name: str | None
    lease_namespace: str | None
    lease_times: LeaseTimes
    # Whether to supply a stand-in for JobSet's CRD where Kueue needs one.
    job_set_definition: bool


class JsonFormatter(logging.Formatter):
    """Writes each log record as one line of JSON, with its `extra` fields."""

    def format(self, record: logging.LogRecord) -> str:
        entry = {"time": datetime.fromtimestamp(record.created, UTC), "level": record.levelname.lower()}
        entry |= {"message": record.getMessage()}
        entry |= {name: value for name, value in vars(record).items() if name not in _STANDARD_FIELDS}
        if record.exc_info:
            entry["traceback"] = self.formatException(record.exc_info)
        # All ASCII, so that no text of a tenant's can steer the terminal of whoever reads the log.
        return json.dumps(msgspec.to_builtins(entry, enc_hook=str), separators=(",", ":"))


def configure_logging(level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter())
    logging.basicConfig(level=level.upper(), handlers=[handler])


class Operator:
    """Runs a controller while this process is the leader, and stands by while it is not."""

    def __init__(self, client: Client, options: OperatorOptions) -> None:
        self._client = client
        self._options = options
        self._controller: Controller | None = None
        namespace = options.lease_namespace or client.credentials.namespace
        self._lease: Lease | None = None
        if options.lease_name:
            self._lease = Lease(client, namespace, options.lease_name, options.lease_times)

    @property
    def ready(self) -> bool:
        if self._controller:
            return self._controller.synced
        # A standby must count as ready, or a rolling update would wait for it for ever.
        return self._lease is not None and self._lease.reachable

    async def run(self) -> None:
        if self._lease is None:
            return await self._control(lambda: None)
        try:
            while True:
                await self._lead(self._lease)
        finally:
            await self._lease.release()

    async def _lead(self, lease: Lease) -> None:
        log.info("waiting for the lease", extra={"identity": lease.identity})
        await lease.acquire()
        log.info("leading")
        try:
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(lease.hold())
                tasks.create_task(self._control(lease.guard))
        except* LeaseLostError:
            log.warning("lost the lease; standing by")

    async def _control(self, guard: Callable[[], None]) -> None:
        # A new controller each time, since the old one's caches lack what another leader did meanwhile.
        options = self._options
        controller = Controller(
            self._client, options.kinds, options.settings, options.namespace, options.concurrency, guard
        )
        self._controller = controller
        recording = asyncio.create_task(controller.recorder.run())
        try:
            with metrics.leading(controller.gauges):
                async with asyncio.TaskGroup() as tasks:
                    if options.job_set_definition:
                        tasks.create_task(JobSetStandIn(self._client, guard).run())
                    await controller.run()
        finally:
            self._controller = None
            await controller.recorder.flush()
            recording.cancel()


async def _serve(operator: Operator, address: Address, stack: AsyncExitStack) -> None:
    async def healthz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        return web.Response(text="ok\n") if operator.ready else web.Response(status=503, text="not ready\n")

    async def scrape(_: web.Request) -> web.Response:
        headers = {"Content-Type": prometheus_client.CONTENT_TYPE_LATEST}
        return web.Response(body=prometheus_client.generate_latest(), headers=headers)

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/readyz", readyz), web.get("/metrics", scrape)])
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    stack.push_async_callback(runner.cleanup)
    try:
        await web.TCPSite(runner, address.host or None, address.port).start()
    except OSError as error:
        raise UserError(f"cannot listen on {address}: {error.strerror}; choose another address") from None


async def run_operator(options: OperatorOptions) -> None:
    """Run until SIGINT or SIGTERM."""
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(connect(options.login))
        client.on_response = metrics.count_request
        operator = Operator(client, options)
        for address in filter(None, {options.health_address, options.metrics_address}):
            await _serve(operator, address, stack)
        log.info("starting", extra={"version": __version__, "namespace": options.namespace or "all"})
        running = asyncio.create_task(operator.run())
        for number in (signal.SIGINT, signal.SIGTERM):
            asyncio.get_running_loop().add_signal_handler(number, running.cancel)
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()
        log.info("stopped")
