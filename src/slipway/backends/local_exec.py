"""Runs a command inside a replica of a local run."""

import asyncio
from contextlib import suppress

from slipway.backends.names import replica_order
from slipway.backends.orders import ExecOrder
from slipway.backends.replicas import pick_replica
from slipway.errors import UserError
from slipway.local.entrances import Entrance, entrances_of
from slipway.local.store import Run


def find_entrance(run: Run, name: str, replica: str, container: str) -> Entrance:
    """With no replica or container named, that is the main container of the first replica that runs."""
    if not run.is_live():
        raise UserError(f"{name} is not running")
    entrances = sorted(entrances_of(run.folder), key=lambda each: (replica_order(each.pod), not each.is_main))
    if not entrances:
        raise UserError(f"no container of {name} is running now; `slipway why --local {name}` says why")
    pod = pick_replica(replica, name, (each.pod for each in entrances)) if replica else entrances[0].pod
    in_pod = [each for each in entrances if each.pod == pod]
    chosen = next((each for each in in_pod if container in ("", each.container)), None)
    if chosen is None:
        running = ", ".join(each.container for each in in_pod)
        raise UserError(f"{pod} has no running container {container!r}; it has {running}")
    return chosen


async def execute(run: Run, name: str, order: ExecOrder) -> int:
    entrance = find_entrance(run, name, order.replica, order.container)
    launch = entrance.launch(order.command, with_input=order.stdin is not None, terminal=order.terminal)
    try:
        process = await asyncio.create_subprocess_exec(
            *launch.command,
            env=launch.environment,
            cwd=launch.folder,
            stdin=asyncio.subprocess.DEVNULL if order.stdin is None else order.stdin,
            stdout=order.stdout,
            stderr=order.stderr,
        )
    except OSError as error:
        order.note(f"cannot start {order.command[0]!r} in {entrance.pod}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126
    try:
        code = await process.wait()
    except asyncio.CancelledError:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
        raise
    return code if code >= 0 else 128 - code
