"""`slipway wait`, `stop`, `resume`, `delete` and `prune`, and what a detached run leaves on the terminal."""

import asyncio
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass

from slipway.backends.base import Backend
from slipway.backends.names import Name
from slipway.backends.pruning import PruneOrder
from slipway.cli.backend import open_backend, open_local
from slipway.cli.console import note, printable, show_json
from slipway.cli.options import CommandOptions
from slipway.cli.reports import describe, show_summary
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.output.watcher import Outcome
from slipway.planning.summary import State
from slipway.storage.report import amount

# As for coreutils' `timeout`.
TIMED_OUT = 124
_AT_REST = (State.SUSPENDED, State.STOPPED, State.INTERRUPTED)


@dataclass(frozen=True)
class NamesOptions(CommandOptions):
    """The arguments of `slipway resume`: which workloads, and where to look for them."""

    names: list[str]
    local: bool


@dataclass(frozen=True)
class StopOptions(NamesOptions):
    """The arguments of `slipway stop`."""

    timeout: float | None


@dataclass(frozen=True)
class WaitOptions(StopOptions):
    """The arguments of `slipway wait`."""

    output: str


@dataclass(frozen=True)
class DeleteOptions(StopOptions):
    """The arguments of `slipway delete`."""

    claims: list[str]
    dry_run: bool


@dataclass(frozen=True)
class PruneOptions(CommandOptions):
    """The arguments of `slipway prune`."""

    newest: bool
    models: bool
    claims: list[str]
    dry_run: bool


def wait(options: WaitOptions) -> int:
    return asyncio.run(_wait(options))


async def _wait(options: WaitOptions) -> int:
    async with open_backend(options, local=options.local) as backend:
        workloads = await _find_all(backend, options.names)
        outcomes: dict[str, Outcome] = {}

        async def wait_for(workload: Workload) -> None:
            outcomes[workload.metadata.uid] = await backend.wait(workload, note)
            if options.output != "json":
                _show_outcome(backend, outcomes[workload.metadata.uid])

        in_time = await _within(options.timeout, [wait_for(workload) for workload in workloads])
        for workload in workloads:
            if workload.metadata.uid not in outcomes:
                outcomes[workload.metadata.uid] = Outcome(await _newest(backend, workload))
                note(f"the time is up; {_title(workload)} goes on")
        results = [outcomes[workload.metadata.uid] for workload in workloads]
        if options.output == "json":
            show_json([_as_json(backend, outcome) for outcome in results])
        if any(outcome.abandoned or backend.summary(outcome.workload).failed for outcome in results):
            return 1
    return 0 if in_time else TIMED_OUT


def _show_outcome(backend: Backend, outcome: Outcome) -> None:
    summary = backend.summary(outcome.workload)
    if summary.url and not (outcome.abandoned or summary.failed):
        print(printable(f"Ready: {outcome.workload.metadata.name} {summary.url}"), flush=True)
    else:
        show_summary(outcome)


def _as_json(backend: Backend, outcome: Outcome) -> object:
    workload = outcome.workload
    described = describe(workload, backend.summary(workload), backend.run_id(workload))
    return described | {"lastLines": outcome.last_lines}


def stop(options: StopOptions) -> int:
    return asyncio.run(_stop(options))


async def _stop(options: StopOptions) -> int:
    async with open_backend(options, local=options.local) as backend:
        workloads = await _find_all(backend, options.names)
        if await _within(options.timeout, [_stop_one(backend, workload) for workload in workloads]):
            return 0
    note("the time is up, and some replicas are still ending")
    return TIMED_OUT


async def _stop_one(backend: Backend, workload: Workload) -> None:
    summary = backend.summary(workload)
    if summary.settled:
        print(f"{_title(workload)} has already {summary.state.lower()}")
        return
    if summary.state not in _AT_REST:
        note(f"stopping {_title(workload)}")
    await backend.stop(workload)
    print(f"{_title(workload)} is stopped")
    await _note_other_runs(backend, workload)


def resume(options: NamesOptions) -> int:
    asyncio.run(_resume(options))
    return 0


async def _resume(options: NamesOptions) -> None:
    async with open_backend(options, local=options.local) as backend:
        for workload in await _find_all(backend, options.names):
            resumed = await backend.resume(workload, note)
            run_id = backend.run_id(resumed)
            print(f"{_title(resumed)} goes on" + (f" as run {run_id}" if run_id else ""))


def delete(options: DeleteOptions) -> int:
    if options.claims and len(options.names) > 1:
        raise UserError("--claim goes with one NAME; delete the others first")
    return asyncio.run(_delete(options))


async def _delete(options: DeleteOptions) -> int:
    async with open_backend(options, local=options.local) as backend:

        async def delete_one(workload: Workload) -> None:
            await backend.delete(workload, note, claims=options.claims, dry_run=options.dry_run)
            if not options.dry_run:
                print(f"{_title(workload)} is deleted")
                await _note_other_runs(backend, workload)

        workloads = await _find_all(backend, options.names)
        if await _within(options.timeout, [delete_one(workload) for workload in workloads]):
            return 0
    note("the time is up, and some replicas are still ending")
    return TIMED_OUT


def prune(options: PruneOptions) -> int:
    if options.names_a_cluster:
        raise UserError("prune is for this folder's .slipway/; on a cluster, use `slipway delete`")
    order = PruneOrder(options.newest, options.models, options.claims, options.dry_run)
    freed = asyncio.run(open_local(options).prune(order, note))
    print(f"{'Would free' if options.dry_run else 'Freed'} {amount(freed)}")
    return 0


def show_detached(backend: Backend, workloads: Sequence[Workload], *, as_json: bool) -> None:
    """Say what has been started, and how to come back to it."""
    if as_json:
        show_json([_as_json(backend, Outcome(workload)) for workload in workloads])
        return
    for workload in workloads:
        run_id = backend.run_id(workload)
        print(f"{_title(workload)} is started" + (f" as run {run_id}" if run_id else ""))
    if workloads:
        metadata = workloads[-1].metadata
        name = f"{'--local' if backend.runs_in_this_process else f'-n {metadata.namespace}'} {metadata.name}"
        note(f"`slipway logs -f {name}` follows it; `wait` and `stop` take the same name")


async def _find_all(backend: Backend, names: Sequence[str]) -> list[Workload]:
    """Every name is looked up before anything is done, so that a mistyped one changes nothing."""
    found = [await backend.find(Name.parse(name)) for name in names]
    return list({workload.metadata.uid: workload for workload in found}.values())


async def _within(seconds: float | None, work: Sequence[Awaitable[None]]) -> bool:
    """Do all the work side by side, and return whether it was done in time."""
    try:
        async with asyncio.timeout(seconds):
            await asyncio.gather(*work)
    except TimeoutError:
        return False
    return True


async def _newest(backend: Backend, workload: Workload) -> Workload:
    metadata = workload.metadata
    return await backend.get(workload.kind, metadata.namespace, metadata.name, metadata.uid) or workload


async def _note_other_runs(backend: Backend, workload: Workload) -> None:
    """Locally a name may have several runs, and a command acts on one."""
    if not backend.run_id(workload):
        return
    for other in await backend.list_workloads(workload.kind):
        summary = backend.summary(other)
        is_under_way = not (summary.finished or summary.failed or summary.state in _AT_REST)
        if other.reference == workload.reference and is_under_way:
            note(f"run {backend.run_id(other)} of {other.metadata.name} is still going")


def _title(workload: Workload) -> str:
    return printable(f"{workload.kind} {workload.metadata.name}")
