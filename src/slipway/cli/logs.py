"""`slipway logs`: what every replica of a workload has written."""

import asyncio
import sys
from dataclasses import dataclass

from slipway.backends.names import Name
from slipway.cli.backend import open_backend
from slipway.cli.console import Console
from slipway.cli.options import CommandOptions


@dataclass(frozen=True)
class LogsOptions(CommandOptions):
    """The arguments of `slipway logs`: whose logs to print, and whether to wait for more."""

    name: str
    follow: bool
    local: bool


def logs(options: LogsOptions) -> int:
    asyncio.run(_print_logs(Name.parse(options.name), options))
    return 0


async def _print_logs(name: Name, options: LogsOptions) -> None:
    console = Console(sys.stdout)
    async with open_backend(options, local=options.local) as backend:
        workload = await backend.find(name)
        if options.follow:
            await backend.follow(workload, console, until_ready=False)
        else:
            await backend.logs(workload, console)
