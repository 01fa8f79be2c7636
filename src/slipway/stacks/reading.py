"""Reads the stacks of this machine's processes with py-spy. No process is paused or signalled."""

import os
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import msgspec
import psutil
from msgspec.structs import replace

from slipway.errors import UserError
from slipway.stacks.model import ProcessStacks, StackFrame, ThreadStack

# As Open MPI, MPICH, torchrun and the jobs for JAX set them.
_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "RANK", "JAX_PROCESS_ID", "PROCESS_ID")
# Processes that only serve others, by a part of their command line. PyTorch starts dozens to compile.
_SERVANTS = ("multiprocessing.resource_tracker", "torch/_inductor/compile_worker", "slipway.stacks")
_READS_AT_ONCE = 4
_READ_SECONDS = 30
# A process that is not paused may change its stack in the middle of a read.
_TRIES = 3
_MAX_FRAMES = 200


class _SpiedThread(msgspec.Struct):
    thread_name: str | None = None
    frames: tuple[StackFrame, ...] = ()


def read_stacks(pids: Iterable[int], *, sudo: bool = False) -> tuple[ProcessStacks, ...]:
    """Return the stacks of those of the processes that run Python. With `sudo`, py-spy runs as root."""
    command = ["sudo", "--non-interactive", _py_spy()] if sudo else [_py_spy()]
    with ThreadPoolExecutor(_READS_AT_ONCE) as pool:
        return tuple(filter(None, pool.map(partial(_read_process, command, sudo), pids)))


def _py_spy() -> str:
    # Slipway's own environment need not be on PATH.
    program = shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")
    if program is None:
        raise UserError("py-spy is missing; install it with `pip install py-spy`")
    return program


def _read_process(command: Sequence[str], sudo: bool, pid: int) -> ProcessStacks | None:
    try:
        process = psutil.Process(pid)
        if not _may_be_python(process):
            return None
        found = ProcessStacks(
            pid, process.ppid(), _rank(process), uid=process.uids().effective, gid=process.gids().effective
        )
        if not sudo and not _may_trace(pid):
            return replace(found, denied=True)
    except (psutil.Error, FileNotFoundError, ProcessLookupError):
        # It has ended meanwhile.
        return None
    error = ""
    for _ in range(_TRIES):
        try:
            return replace(found, threads=_dump(command, pid))
        except subprocess.CalledProcessError as failure:
            error = failure.stderr.decode(errors="replace").strip().partition("\n")[0] or str(failure)
        except (subprocess.TimeoutExpired, msgspec.DecodeError, OSError) as failure:
            return replace(found, error=str(failure))
    return replace(found, error=error) if process.is_running() else None


def _may_be_python(process: psutil.Process) -> bool:
    if process.status() == psutil.STATUS_ZOMBIE:
        return False
    try:
        if any(servant in word for word in process.cmdline() for servant in _SERVANTS):
            return False
        # The process's name is no guide, since PyTorch changes it.
        return "python" in Path(process.exe()).name.lower()
    except psutil.AccessDenied:
        return True


def _rank(process: psutil.Process) -> int | None:
    try:
        environment = process.environ()
    except psutil.AccessDenied:
        return None
    values = (environment.get(name, "") for name in _RANK_VARIABLES)
    return next((int(value) for value in values if value.isdecimal() and len(value) < 10), None)


def _may_trace(pid: int) -> bool:
    if sys.platform != "linux":
        return os.geteuid() == 0
    try:
        # The kernel lets this file be opened by exactly those who may trace the process.
        Path(f"/proc/{pid}/mem").open("rb").close()
    except PermissionError:
        return False
    return True


def _dump(command: Sequence[str], pid: int) -> tuple[ThreadStack, ...]:
    words = [*command, "dump", "--json", "--nonblocking", f"--pid={pid}"]
    output = subprocess.run(words, capture_output=True, check=True, timeout=_READ_SECONDS).stdout
    # py-spy lists the newest thread first, and names only those that the `threading` module knows.
    threads = msgspec.json.decode(output, type=list[_SpiedThread])[::-1]
    threads.sort(key=lambda thread: thread.thread_name != "MainThread")
    return tuple(ThreadStack(thread.thread_name or "", thread.frames[:_MAX_FRAMES]) for thread in threads)
