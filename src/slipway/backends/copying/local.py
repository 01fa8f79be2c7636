"""Finds where a path of a local run is: in a folder of this machine, or inside a running container."""

import asyncio
import os
import posixpath
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from slipway.backends.copying.programs import MAX_COMPLAINT, Ended, Receiver
from slipway.backends.copying.transfer import ReadDeniedError, target_of, transfer
from slipway.backends.local_exec import find_entrance
from slipway.backends.names import replica_order
from slipway.backends.orders import Copied, CopyOrder
from slipway.backends.replicas import pick_replica
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.local.places import ContainerPlaces, places_of
from slipway.local.process import Launch
from slipway.local.store import Run

_CHUNK = 256 * 1024


async def copy_from_run(run: Run, workload: Workload, order: CopyOrder) -> Copied:
    name = workload.metadata.name
    candidates = _candidates(run, name, order)
    for places in candidates:
        if source := places.on_a_volume(order.path):
            return await _copy_from_volume(run, name, places, source, order)
    if not candidates[0].in_an_image:
        return await _copy_from_here(Path(candidates[0].working_folder, order.path), order)
    if not run.is_live():
        volumes = ", ".join(candidates[0].mounts) or "it had none"
        raise UserError(f"{order.path} went with the containers of {name}: it is on no volume ({volumes})")
    entrance = find_entrance(run, name, order.replica, order.container)
    return await transfer(partial(run_here, entrance.launch), order.path, order)


def _candidates(run: Run, name: str, order: CopyOrder) -> list[ContainerPlaces]:
    found = sorted(places_of(run.folder), key=lambda places: replica_order(places.pod))
    if not found:
        raise UserError(f"no replica of {name} is on record; its claims are under .slipway/claims")
    if order.replica:
        pod = pick_replica(order.replica, name, (places.pod for places in found))
        found = [places for places in found if places.pod == pod]
    chosen = [places for places in found if order.container in ("", places.container)]
    if not chosen:
        choices = ", ".join(sorted({places.container for places in found}))
        raise UserError(f"{name} has no container {order.container!r}; there are {choices}")
    return chosen


async def _copy_from_volume(
    run: Run, name: str, places: ContainerPlaces, source: Path, order: CopyOrder
) -> Copied:
    try:
        return await _copy_from_here(source, order)
    except (ReadDeniedError, PermissionError):
        if not (places.in_an_image and run.is_live()):
            raise
    # What a container writes becomes the user's only when it ends. Until then it can read that itself.
    entrance = find_entrance(run, name, places.pod, places.container)
    return await transfer(partial(run_here, entrance.launch), order.path, order)


async def _copy_from_here(source: Path, order: CopyOrder) -> Copied:
    if _is_in_place(source, order):
        order.note(f"{target_of(order)} is the very {order.path} that the run uses; there is nothing to copy")
        return Copied(target_of(order), 0, 0)

    def launch(command: Sequence[str]) -> Launch:
        return Launch(list(command), dict(os.environ), ".")

    return await transfer(partial(run_here, launch), str(source), order, [sys.executable])


def _is_in_place(source: Path, order: CopyOrder) -> bool:
    """Whether the source is its own target, as when a run writes here. Raise if it cannot be copied."""
    real_source = Path(os.path.realpath(source))
    if not real_source.exists():
        place = "" if str(source) == order.path else f" (on this machine it would be {source})"
        raise UserError(f"cannot read {order.path}: No such file or directory{place}")
    if real_source == Path(os.path.realpath(target_of(order))):
        return True
    if order.folder.resolve().is_relative_to(real_source):
        raise UserError(f"{order.folder} lies inside {posixpath.normpath(order.path)}; choose another folder")
    return False


async def run_here(
    launch_of: Callable[[Sequence[str]], Launch],
    command: Sequence[str],
    receive: Receiver,
) -> Ended:
    launch = launch_of(command)
    process = await asyncio.create_subprocess_exec(
        *launch.command,
        env=launch.environment,
        cwd=launch.folder,
        # A pipe loses nothing, so the program need not wait for us.
        stdin=asyncio.subprocess.DEVNULL,
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
        limit=_CHUNK,
    )
    assert process.stdout
    assert process.stderr
    complaining = asyncio.create_task(_end_of(process.stderr))
    try:
        while chunk := await process.stdout.read(_CHUNK):
            await receive(chunk)
        return Ended(await process.wait(), await complaining)
    except BaseException:
        with suppress(ProcessLookupError):
            process.kill()
        # A process is not seen to end while its output is unread.
        await asyncio.gather(_end_of(process.stdout), complaining, process.wait(), return_exceptions=True)
        raise


async def _end_of(stream: asyncio.StreamReader) -> str:
    end = b""
    while chunk := await stream.read(_CHUNK):
        end = (end + chunk)[-MAX_COMPLAINT:]
    return end.decode(errors="replace")
