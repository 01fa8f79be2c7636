"""`slipway stacks`: where in its Python code each rank of a running job is."""

import asyncio
import shutil
import subprocess
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from slipway.backends.names import Name
from slipway.backends.replicas import listed, short_name
from slipway.cli.backend import open_backend
from slipway.cli.console import note, printable, show_json
from slipway.cli.options import CommandOptions
from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.stacks.comparing import Rank, StackGroup, compare
from slipway.stacks.model import ReplicaStacks, StackFrame

_MAX_RANKS_NAMED = 8


@dataclass(frozen=True)
class StacksOptions(CommandOptions):
    """The arguments of `slipway stacks`: whose stacks to print, and with what to read them."""

    name: str
    local: bool
    replica: str
    image: str
    sudo: bool
    output: str


def stacks(options: StacksOptions) -> int:
    name = Name.parse(options.name)
    if options.sudo:
        _ask_for_the_password()
    workload_name, replicas = asyncio.run(_read(name, options))
    groups = compare(replicas)
    problems = _problems(replicas, groups)
    if options.output == "json":
        show_json({"groups": list(map(_describe, groups)), "replicas": replicas})
    else:
        show_groups(groups, workload_name)
    for problem, names in problems.items():
        note(f"no stack from {listed(names, workload_name)}: {problem}")
    return 0 if groups else 2


def _ask_for_the_password() -> None:
    """Once, and before anything that has a time limit."""
    if not shutil.which("sudo") or subprocess.run(["sudo", "true"], check=False).returncode:
        raise UserError("--sudo: you cannot use sudo here")


async def _read(name: Name, options: StacksOptions) -> tuple[str, list[ReplicaStacks]]:
    async with open_backend(options, local=options.local) as backend:
        workload = await backend.find(name)
        replicas = await backend.stacks(workload, options.replica, image=options.image, sudo=options.sudo)
        state = backend.summary(workload).state
    if not replicas:
        raise UserError(f"{workload.metadata.name} has no running replica to look into; it is {state}")
    return workload.metadata.name, replicas


def _problems(replicas: Sequence[ReplicaStacks], groups: Sequence[StackGroup]) -> dict[str, list[str]]:
    """Return the replicas of which some stack is missing, by the cause."""
    with_ranks = {rank.replica for group in groups for rank in group.ranks}
    problems = defaultdict[str, list[str]](list)
    for replica in replicas:
        causes = [each.error for each in replica.processes if each.error]
        if any(each.denied for each in replica.processes):
            causes.append("the kernel does not allow a look into some of its processes")
        if replica.problem:
            causes = [replica.problem]
        elif not causes and replica.replica not in with_ranks:
            causes = ["it runs only a launcher" if replica.processes else "it runs no Python"]
        for cause in dict.fromkeys(causes):
            problems[cause].append(replica.replica)
    return problems


def _describe(group: StackGroup) -> Json:
    return {
        "ranks": [{"replica": rank.replica, "pid": rank.pid, "rank": rank.number} for rank in group.ranks],
        "frames": group.frames,
        "odd": group.odd,
    }


def show_groups(groups: Sequence[StackGroup], name: str) -> None:
    for group in groups:
        print(printable(f"{_ranks(group.ranks, name)}:"))
        _show_frames(group.frames, "  ")
        for loaders in group.busy_loaders:
            workers = "worker" if loaders.workers == 1 else "workers"
            print(f"  Waiting for {loaders.workers} DataLoader {workers} in:")
            _show_frames(loaders.frames, "    ")
        print()
    if groups:
        print(printable(_conclusion(groups, name)))


def _show_frames(frames: Sequence[StackFrame], indent: str) -> None:
    """The innermost call comes last, as in a traceback."""
    for frame in reversed(frames):
        file = frame.filename.rpartition("-packages/")[2]
        print(printable(f"{indent}{frame.name} ({file}:{frame.line})"))


def _ranks(ranks: Sequence[Rank], name: str) -> str:
    shown = ", ".join(_rank(rank, name) for rank in ranks[:_MAX_RANKS_NAMED])
    more = len(ranks) - _MAX_RANKS_NAMED
    return f"{shown} and {more} more" if more > 0 else shown


def _rank(rank: Rank, name: str) -> str:
    process = f"process {rank.pid}" if rank.number is None else f"rank {rank.number}"
    return f"{process} ({short_name(rank.replica, name)})"


def _conclusion(groups: Sequence[StackGroup], name: str) -> str:
    odd = [rank for group in groups if group.odd for rank in group.ranks]
    if odd:
        subject = "The odd one is" if len(odd) == 1 else "The odd ones are"
        others_wait = all(group.in_collective for group in groups if not group.odd)
        where = "waiting in a collective" if others_wait else "at one other place"
        return f"{subject} {_ranks(odd, name)}. Every other rank that was read is {where}."
    if len(groups) > 1:
        return "No rank stands out."
    if len(groups[0].ranks) == 1:
        return "There is no other rank to compare it with."
    return "Every rank that was read is at the same place."
