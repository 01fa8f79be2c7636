"""Stacks, as they are read from one container. An ephemeral container sends them as JSON."""

from msgspec import Struct


class StackFrame(Struct, frozen=True):
    """One call. The fields have py-spy's names."""

    name: str
    filename: str
    line: int = 0


class ThreadStack(Struct, frozen=True):
    """The calls that one thread is in, innermost first."""

    name: str = ""
    frames: tuple[StackFrame, ...] = ()


class ProcessStacks(Struct, frozen=True):
    """One Python process, or one that may be Python and could not be looked into."""

    pid: int
    parent: int = 0
    rank: int | None = None
    # The main thread comes first.
    threads: tuple[ThreadStack, ...] = ()
    # Why py-spy could not read it.
    error: str = ""
    # The kernel does not let the reader trace it.
    denied: bool = False
    uid: int = 0
    gid: int = 0

    @property
    def frames(self) -> tuple[StackFrame, ...]:
        return self.threads[0].frames if self.threads else ()


class ReplicaStacks(Struct, frozen=True):
    """The processes of one replica."""

    replica: str
    processes: tuple[ProcessStacks, ...] = ()
    # Why none could be read, and what to do about it.
    problem: str = ""


def all_denied(processes: tuple[ProcessStacks, ...]) -> bool:
    """Whether the kernel's refusal is why there is no stack."""
    return any(each.denied for each in processes) and not any(each.threads for each in processes)
