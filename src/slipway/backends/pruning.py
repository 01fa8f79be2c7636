"""Frees the room that `.slipway/` takes."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from slipway.backends.base import Note
from slipway.backends.local_life import claim_to_delete, title_of
from slipway.backends.removals import announce_removal
from slipway.errors import UserError
from slipway.local.store import Run, Store, remove_folder
from slipway.storage.report import amount


@dataclass(frozen=True)
class PruneOrder:
    """What is to go, beside the runs that are over and have a newer run of the same name."""

    # The newest run of each name too, unless it is under way.
    newest: bool = False
    models: bool = False
    claims: Sequence[str] = ()
    dry_run: bool = False


def prune(store: Store, namespace: str, order: PruneOrder, note: Note) -> int:
    """Say what will go, and remove it. Return the bytes freed. An empty `namespace` stands for all."""
    doomed = {run.folder: title for run, title in _runs_to_remove(store, namespace, newest=order.newest)}
    for name in order.claims:
        doomed[claim_to_delete(store, namespace or "default", name)] = f"the claim {name}"
    if order.models and store.models.exists():
        if live := store.live_runs():
            raise UserError(f"{live[0][1].metadata.name} is running, and may use the models; stop it first")
        doomed[store.models] = "the downloaded models"
    sizes = {folder: _size_of(folder) for folder in doomed}
    for folder, title in doomed.items():
        announce_removal(f"{title} ({amount(sizes[folder])})", note, dry_run=order.dry_run)
    for (_, name), folder in store.claims().items():
        if folder not in doomed:
            note(f"keeping the claim {name} ({amount(_size_of(folder))}); --claim {name} would delete it")
    if not order.models and (size := _size_of(store.models)):
        note(f"keeping the downloaded models ({amount(size)}); --models would delete them")
    if not order.dry_run:
        for folder in doomed:
            remove_folder(folder)
    return sum(sizes.values())


def _runs_to_remove(store: Store, namespace: str, *, newest: bool) -> list[tuple[Run, str]]:
    doomed = []
    # The newest run of a name is kept, since `resume` and `slipway.dev/after` go by it.
    newer_references: set[str] = set()
    newer_names: set[str] = set()
    for run in reversed(store.all_runs()):
        try:
            workload = run.read()
        except UserError:
            title = f"the damaged run {run.folder.name}"
            is_wanted = not namespace
            has_a_newer = run.workload_name in newer_names
        else:
            title = title_of(workload)
            is_wanted = namespace in ("", workload.metadata.namespace)
            has_a_newer = workload.reference in newer_references
            newer_references.add(workload.reference)
        newer_names.add(run.workload_name)
        if is_wanted and (newest or has_a_newer) and not run.is_live():
            doomed.append((run, title))
    return doomed[::-1]


def _size_of(folder: Path) -> int:
    size = 0
    if folder.is_symlink():
        return size
    for parent, _, names in os.walk(folder):
        for name in names:
            with suppress(OSError):
                size += os.lstat(os.path.join(parent, name)).st_size
    return size
