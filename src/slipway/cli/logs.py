"""`slipway logs`: what every replica of a workload has written."""

import asyncio
import sys
from dataclasses import dataclass

from slipway.backends.log_query import LogQuery
from slipway.backends.names import Name
from slipway.cli.backend import open_backend
from slipway.cli.console import Console
from slipway.cli.options import CommandOptions


@dataclass(frozen=True)
class LogsOptions(CommandOptions):
    """The arguments of `slipway logs`: which lines to print, and whether to wait for more."""

    name: str
    follow: bool
    local: bool
    replica: str
    attempt: int | None
    tail: int | None
    timestamps: bool


def logs(options: LogsOptions) -> int:
    asyncio.run(_print_logs(Name.parse(options.name), options))
    return 0


async def _print_logs(name: Name, options: LogsOptions) -> None:
    console = Console(sys.stdout)
    async with open_backend(options, local=options.local) as backend:
        workload = await backend.find(name)
        query = LogQuery(options.replica, options.attempt, options.tail, options.timestamps, options.follow)
        await backend.logs(workload, console, query)
