"""What torchrun, DeepSpeed and mpirun say of the processes that they started."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise, takewhile
from typing import NamedTuple

from slipway.attribution.lines import OutputLine

# Linux's numbers, wherever this code runs.
SIGNALS = {4: "SIGILL", 6: "SIGABRT", 7: "SIGBUS", 8: "SIGFPE", 9: "SIGKILL", 11: "SIGSEGV", 15: "SIGTERM"}
SIGABRT = 6
SIGKILL = 9
SIGTERM = 15

_TORCHRUN_FAILED = re.compile(r"failed \(exitcode: (-?\d{1,4})\) local_rank: \d{1,4} \(pid: (\d{1,9})\)")
_TORCHRUN_STOPS = re.compile(r"Sending process (\d{1,9}) closing signal")
_FOOTER_RANK = re.compile(r"  rank +: (\d{1,7}) \(local_rank")
_FOOTER_EXIT = re.compile(r"  exitcode +: (-?\d{1,4}) \(pid: (\d{1,9})\)")
_FOOTER_LAST_FIELD = "  traceback : "
_DEEPSPEED_FAILED = re.compile(r"exits with return code = (-?\d{1,4})$")

_MPI_RULE = "-" * 74
_MPI_RANK = re.compile(
    r"(?:process rank |invoked on rank |Process name: \[\S{1,150},)(\d{1,7})",
)
_MPI_HOST = re.compile(r" on node ([\w.-]{1,253})")
_MPI_SIGNAL = re.compile(r"exited on signal (\d{1,2})")
_MPI_CODE = re.compile(r"(?:Exit code:|Errorcode:|with errorcode) (-?\d{1,4})")
_MPI_WORDS = re.compile(
    r"mpirun|mpiexec|prterun|PRR?TE|ORTE|Open MPI|Primary job|MPI_ABORT|MPI_FINALIZE|MPI process"
)
# These messages only follow from another, or end nothing.
_MPI_ASIDES = ("Primary job", "WARNING", "An MPI communication peer")
_MAX_BOX_LINES = 60


class RankExit(NamedTuple):
    """A process that ended before its launcher told it to."""

    position: int
    # Negative for a signal.
    code: int
    rank: int | None = None
    host: str = ""
    called_abort: bool = False
    # If the launcher tells none, `code` only stands for a failure.
    code_is_known: bool = True

    def __str__(self) -> str:
        who = "A process" if self.rank is None else f"Rank {self.rank}"
        if self.host:
            who += f" on {self.host}"
        if not self.code_is_known:
            return f"{who} aborted the job" if self.called_abort else f"{who} ended before its peers"
        if self.called_abort:
            return f"{who} called MPI_Abort with code {self.code}"
        if self.code < 0:
            return f"{who} was killed by {SIGNALS.get(-self.code, f'signal {-self.code}')}"
        return f"{who} exited with code {self.code}"


@dataclass
class LauncherAccount:
    """What a launcher wrote. Numbers are positions of lines."""

    positions: set[int] = field(default_factory=set)
    # The first to be noticed comes first.
    exits: list[RankExit] = field(default_factory=list)
    # How many processes it stopped that were still running. One, if it does not count them.
    stopped: int = 0
    # Where it said so, if it says so beforehand. An error after that may be of its making.
    first_stop: int | None = None
    # Earlier lines are of processes that the launcher has since replaced.
    start: int = 0
    # Its own reason for giving up, such as a lack of slots, and where that stands.
    complaint: tuple[int, str] | None = None


def read_launcher(lines: Sequence[OutputLine]) -> LauncherAccount:
    account = LauncherAccount()
    _read_torchrun(lines, account)
    _read_deepspeed(lines, account)
    _read_mpirun(lines, account)
    return account


def _read_torchrun(lines: Sequence[OutputLine], account: LauncherAccount) -> None:
    exits: dict[str, RankExit] = {}
    stopped = set()
    noticed = None
    rank = None
    has_seen_failure = False
    # A termination message is only the end of a log, and may begin anywhere in the footer.
    in_footer = _begins_in_footer(lines)
    for position, line in enumerate(lines):
        text = line.text
        if in_footer:
            account.positions.add(position)
            has_seen_failure |= text.startswith(_FOOTER_LAST_FIELD)
            if found := _FOOTER_RANK.match(text):
                rank = int(found[1])
            elif (found := _FOOTER_EXIT.match(text)) and found[2] not in stopped:
                exits[found[2]] = RankExit(position if noticed is None else noticed, int(found[1]), rank)
            in_footer = not (text.startswith("====") and has_seen_failure)
        elif text.endswith("ChildFailedError:"):
            in_footer = True
            has_seen_failure = False
        elif "elastic" not in text[:120]:
            continue
        elif found := _TORCHRUN_STOPS.search(text[:300]):
            account.positions.add(position)
            stopped.add(found[1])
            if account.first_stop is None or account.first_stop < (noticed or 0):
                account.first_stop = position
        elif found := _TORCHRUN_FAILED.search(text[:300]):
            account.positions.add(position)
            account.start = 0 if noticed is None else noticed + 1
            noticed = position
            exits = {found[2]: RankExit(position, int(found[1]))}
    account.exits += exits.values()
    account.stopped = len(stopped)


def _begins_in_footer(lines: Sequence[OutputLine]) -> bool:
    for line in lines:
        if line.text.endswith("ChildFailedError:"):
            return False
        if line.text.startswith(_FOOTER_LAST_FIELD):
            return True
    return False


def _read_deepspeed(lines: Sequence[OutputLine], account: LauncherAccount) -> None:
    for position, line in enumerate(lines):
        if "sigkill_handler]" in line.text[:200]:
            account.positions.add(position)
            if found := _DEEPSPEED_FAILED.search(line.text[-40:]):
                account.exits.append(RankExit(position, int(found[1])))
                account.stopped = 1


def _read_mpirun(lines: Sequence[OutputLine], account: LauncherAccount) -> None:
    """Open MPI draws a rule above and below each of its messages."""
    rules = [position for position, line in enumerate(lines) if line.text == _MPI_RULE]
    for top, bottom in pairwise(rules):
        if top in account.positions or bottom - top > _MAX_BOX_LINES:
            continue
        words = " ".join(word for line in lines[top + 1 : bottom] for word in line.text[:200].split())
        if not _MPI_WORDS.search(words):
            continue
        account.positions.update(range(top, bottom + 1))
        if ended := _mpi_exit(top, words):
            account.exits.append(ended)
            account.stopped = 1
        elif not words.startswith(_MPI_ASIDES):
            paragraph = takewhile(bool, (line.text for line in lines[top + 1 : bottom]))
            account.complaint = (top + 1, " ".join(paragraph).partition(". ")[0].rstrip(":"))


def _mpi_exit(position: int, words: str) -> RankExit | None:
    rank = _MPI_RANK.search(words)
    if rank is None:
        return None
    code = 1
    if found := _MPI_SIGNAL.search(words):
        code = -int(found[1])
    elif found := _MPI_CODE.search(words):
        code = int(found[1])
    host = _MPI_HOST.search(words)
    called_abort = "MPI_ABORT was" in words or 'calling "abort"' in words
    return RankExit(position, code, int(rank[1]), host[1] if host else "", called_abort, found is not None)
