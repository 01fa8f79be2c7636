"""Reads the stacks of a run on this machine, from any terminal."""

import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from slipway.backends.replicas import pick_replica
from slipway.backends.silence import main_entrances
from slipway.local.containers.engine import PODMAN
from slipway.local.entrances import Entrance
from slipway.local.store import Run
from slipway.stacks.model import ProcessStacks, ReplicaStacks, all_denied
from slipway.stacks.reading import read_stacks

_PTRACE_SCOPE = Path("/proc/sys/kernel/yama/ptrace_scope")
_NOBODY_MAY_TRACE = "3"
_REMEDY = "add --sudo, which runs only py-spy as root"


def local_stacks(run: Run, replica: str, *, sudo: bool) -> list[ReplicaStacks]:
    entrances = main_entrances(run)
    if replica and entrances:
        pod = pick_replica(replica, run.workload_name, (entrance.pod for entrance in entrances))
        entrances = [entrance for entrance in entrances if entrance.pod == pod]
    return [_stacks_of(entrance, sudo) for entrance in entrances]


def _stacks_of(entrance: Entrance, sudo: bool) -> ReplicaStacks:
    pids = entrance.process_ids()
    if entrance.engine and not pids:
        problem = "its engine runs it in a virtual machine; run py-spy in it with `slipway exec`"
        return ReplicaStacks(entrance.pod, problem=problem)
    processes = read_stacks(pids, sudo=sudo)
    is_rootless = os.path.basename(entrance.engine).startswith(PODMAN) and os.geteuid() != 0
    if is_rootless and any(process.denied for process in processes):
        processes = _read_as_their_root(entrance.engine, pids) or processes
    return ReplicaStacks(entrance.pod, processes, _why_denied() if all_denied(processes) else "")


def _read_as_their_root(podman: str, pids: list[int]) -> tuple[ProcessStacks, ...]:
    """In podman's user namespace, the user is root over all the users of their containers."""
    command = [podman, "unshare", sys.executable, "-P", "-m", "slipway.stacks.by_id", *map(str, pids)]
    answer = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False)
    return () if answer.returncode else msgspec.json.decode(answer.stdout, type=tuple[ProcessStacks, ...])


def _why_denied() -> str:
    if sys.platform == "darwin":
        return f"macOS lets only root look into a process; {_REMEDY}"
    scope = "0"
    with suppress(OSError):
        scope = _PTRACE_SCOPE.read_text().strip()
    if scope == _NOBODY_MAY_TRACE:
        return "kernel.yama.ptrace_scope is 3, so nobody may look into a process until the next boot"
    if scope != "0":
        return f"kernel.yama.ptrace_scope is {scope}, so you may not look into its processes; {_REMEDY}"
    return f"the kernel does not let you look into its processes; {_REMEDY}"
