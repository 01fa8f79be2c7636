"""Waits for, stops and deletes the runs that a folder keeps, whichever process runs them."""

import asyncio
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from slipway.api.run_annotations import FLAGS
from slipway.backends.base import Note
from slipway.backends.removals import announce_removal
from slipway.backends.states import shown_summary
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.local.control import ask_to_stop
from slipway.local.places import places_of
from slipway.local.store import Run, Store, remove_folder, run_id
from slipway.planning.summary import State, Summary
from slipway.registry.kinds import KINDS

if TYPE_CHECKING:
    from slipway.registry.bundle import Bundle

_POLL_SECONDS = 0.1


def summary_of(run: Run, workload: Workload) -> Summary:
    is_over = not run.is_live()
    summary = shown_summary(workload, run_is_over=is_over)
    if is_over and run.was_stopped and summary.state in (State.INTERRUPTED, State.STOPPED):
        return summary._replace(message="was stopped")
    return summary


async def wait(run: Run, workload: Workload, note: Note) -> Workload:
    """Return the workload once its last process has gone or, for a service, once it answers."""
    last_message = ""
    while True:
        # Asked before reading, so that the status is the last one.
        is_live = run.is_live()
        workload = await asyncio.to_thread(run.read)
        summary = shown_summary(workload)
        # A run goes on when an edit of its service fails.
        has_failed_edit = summary.failed and workload.metadata.generation > 1
        if not is_live or (KINDS[workload.kind].long_running and (summary.url or has_failed_edit)):
            return workload
        if workload.status and summary.message != last_message and not summary.finished:
            last_message = summary.message
            note(f"{workload.kind} {workload.metadata.name}: {summary.message}")
        await asyncio.sleep(_POLL_SECONDS)


async def stop(run: Run, workload: Workload, *, wait: bool = True) -> None:
    if not run.is_live():
        return
    ask_to_stop(run, workload.metadata.uid)
    # The lock is another process's, so there is no event to wait for.
    while wait and run.is_live():  # noqa: ASYNC110
        await asyncio.sleep(_POLL_SECONDS)


async def make_room(store: Store, bundle: "Bundle", note: Note, *, replace: bool) -> None:
    """Stop the runs whose names the new workloads have, or else only say that they are there.

    A job that flags have shaped is refused instead, as on a cluster: both would write to one folder.
    """
    new = {workload.reference: workload for _, workload in bundle.workloads}
    running = await asyncio.to_thread(store.live_runs)
    namesakes = [(run, workload) for run, workload in running if workload.reference in new]
    if not replace:
        for _, workload in namesakes:
            if FLAGS.key in new[workload.reference].metadata.annotations:
                raise UserError(
                    f"{title_of(workload)} is still going; add --replace, or give this one another --name"
                )
            note(
                f"{title_of(workload)} is still going, and shares this one's claims; --replace would stop it"
            )
        return
    _check_other_ports(bundle, [workload for _, workload in namesakes])
    for _, workload in namesakes:
        note(f"stopping {title_of(workload)}; its log and its claims stay")
    await asyncio.gather(*(stop(run, workload) for run, workload in namesakes))


def _check_other_ports(bundle: "Bundle", replaced: Sequence[Workload]) -> None:
    """A port that would still be taken must be found out before the old service is stopped."""
    from slipway.local.services import listen_on_loopback
    from slipway.serving.workloads import local_port_of

    def ports_of(workloads: Iterable[Workload]) -> set[int | None]:
        return {local_port_of(each) for each in workloads if KINDS[each.kind].long_running}

    freed = ports_of(replaced) | {urlsplit(shown_summary(each).url).port for each in replaced}
    for port in filter(None, ports_of(workload for _, workload in bundle.workloads) - freed):
        listen_on_loopback(port).close()


def title_of(workload: Workload) -> str:
    return f"run {run_id(workload)} of {workload.kind} {workload.metadata.name}"


async def delete(
    store: Store, run: Run, workload: Workload, note: Note, claims: Sequence[str], *, dry_run: bool
) -> None:
    folders = [claim_to_delete(store, workload.metadata.namespace, name, but=run) for name in claims]
    parts = "its processes, log and emptyDir volumes" if run.is_live() else "its log and emptyDir volumes"
    announce_removal(f"{title_of(workload)}, with {parts}", note, dry_run=dry_run)
    for folder in folders:
        announce_removal(f"the claim {folder.name}, with all that {folder} holds", note, dry_run=dry_run)
    if dry_run:
        return
    await stop(run, workload)
    for folder in (run.folder, *folders):
        await asyncio.to_thread(remove_folder, folder)


def claim_to_delete(store: Store, namespace: str, name: str, *, but: Run | None = None) -> Path:
    """Return the folder that `.slipway/` keeps for a claim, if no run but the given one is using it."""
    folder = store.claims().get((namespace, name))
    if folder is None:
        raise UserError(
            f"{store.root} keeps no claim named {name!r} in namespace {namespace}; "
            "a folder that was given with --volume is yours to remove"
        )
    for run, workload in store.live_runs():
        mounts = (Path(mount) for places in places_of(run.folder) for mount in places.mounts.values())
        if run != but and any(mount.resolve().is_relative_to(folder.resolve()) for mount in mounts):
            raise UserError(f"the claim {name} is in use by {workload.metadata.name}; stop that first")
    return folder
