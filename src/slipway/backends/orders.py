"""What `Backend.execute` and `Backend.copy` are asked to do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from slipway.backends.base import Note, ignore_note

# Is told the bytes that have arrived, and their total if that is known. It may be called from a thread.
Progress = Callable[[int, int | None], None]


@dataclass(frozen=True)
class ExecOrder:
    """A command to run in a replica, and the file descriptors that it is to use."""

    command: Sequence[str]
    # As a user types it. Empty means the first replica that runs.
    replica: str = ""
    # Empty means the one that runs the user's program.
    container: str = ""
    stdin: int | None = None
    stdout: int = 1
    stderr: int = 2
    # Whether `stdin` and `stdout` are a terminal, so that the command should have one too.
    terminal: bool = False
    note: Note = ignore_note


@dataclass(frozen=True)
class CopyOrder:
    """A path in a replica, and the folder of this machine that it is to be put in."""

    path: str
    folder: Path
    replica: str = ""
    container: str = ""
    note: Note = ignore_note
    progress: Progress = lambda done, total: None


class Copied(NamedTuple):
    """What a copy has left on this machine."""

    path: Path
    files: int
    size: int
