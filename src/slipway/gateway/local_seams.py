"""The three seams under `slipway run`, which the run fills over a Unix socket."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import msgspec

from slipway.errors import UserError
from slipway.gateway.seams import DeploymentScale, SeamError, Seams, TableSink, TokenVerdict
from slipway.traffic.local_link import LONGEST_LINE, ResizeOrder, RunState, as_line
from slipway.traffic.table import AccessRule


@asynccontextmanager
async def local_seams(socket: Path) -> AsyncIterator[Seams]:
    try:
        reader, writer = await asyncio.open_unix_connection(socket, limit=LONGEST_LINE)
    except OSError as error:
        raise UserError(f"cannot reach the run at {socket}: {error.strerror or error}") from None
    with closing(writer):
        run = _RunConnection(reader, writer)
        yield Seams(backends=run, scaler=run, reviewer=run)


class _RunConnection:
    """Answers from what the run last said, so no request waits for the run."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader = reader
        self._writer = writer
        self._replicas: dict[str, int] = {}
        self._token = b""

    async def follow(self, sink: TableSink) -> None:
        table = None
        with suppress(ConnectionError):
            async for line in self._reader:
                state = msgspec.json.decode(line, type=RunState)
                self._replicas = state.replicas
                self._token = state.token.encode()
                for service, endpoints in state.endpoints.items():
                    sink.set_endpoints(service, endpoints)
                if state.table != table:
                    table = state.table
                    sink.set_table(table)

    async def read(self, deployment: str) -> DeploymentScale:
        if deployment not in self._replicas:
            raise SeamError(f"the run has no Deployment {deployment}")
        return DeploymentScale(self._replicas[deployment])

    async def write(self, deployment: str, scale: DeploymentScale) -> bool:
        """No version can be stale, since a run has only this one gateway."""
        self._replicas[deployment] = scale.replicas
        self._writer.write(as_line(ResizeOrder(deployment, scale.replicas)))
        return True

    async def review(self, token: str, rule: AccessRule) -> TokenVerdict:
        is_right = hmac.compare_digest(token.encode(errors="replace"), self._token)
        return TokenVerdict.ALLOWED if is_right else TokenVerdict.UNKNOWN_TOKEN
