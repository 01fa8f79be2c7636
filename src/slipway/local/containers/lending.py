"""Lets containers of any user write to a folder, and makes what they wrote the user's own afterwards.

Several pods, even of several runs, may have one folder at once. Each adds a line to the folder's ledger and
holds a shared lock on it, and the last to leave gives the folder back. `sweep.py` loads this module, so it
uses only the standard library.
"""

import fcntl
import json
import os
import pwd
import stat
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TextIO

_PATHS_AT_ONCE = 200
# The clock by which files are stamped may be a tick behind.
_CLOCK_SLACK_SECONDS = 0.05
_SHARED_FOLDER = stat.S_IRWXG
_SHARED_FILE = stat.S_IRGRP | stat.S_IWGRP


class Loan(NamedTuple):
    """A folder that a container may write to."""

    folder: str
    # Whether Slipway made the folder. In any other, some files may rightly belong to other people.
    is_ours: bool
    ledger: str
    # Takes paths, and makes them the user's with the engine's rights. Root needs none.
    chown_command: list[str]


def borrow(loan: Loan, user_id: int | None, *, through_group: bool) -> TextIO:
    """Lend the folder to a container's user, until the returned file is closed.

    `through_group` is for one who is neither root nor the folder's owner, and joins the owner's group.
    """
    ledger = _locked(Path(loan.ledger))
    entry = {"since": time.time() - _CLOCK_SLACK_SECONDS, "user": user_id}
    closed = dict(_closed_to_the_group(loan)) if through_group else {}
    # Written first, so that no change is made which could not be undone.
    print(json.dumps(entry | {"modes": {} if loan.is_ours else closed}), file=ledger, flush=True)
    for path, missing in closed.items():
        with suppress(OSError):
            os.chmod(path, stat.S_IMODE(os.lstat(path).st_mode) | missing)
    return ledger


def give_back(loan: Loan) -> str:
    """Undo `borrow`, unless someone still has the folder. Return what could not be done, if anything."""
    with suppress(OSError, ValueError), open(loan.ledger) as ledger:
        fcntl.flock(ledger, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.fstat(ledger.fileno()).st_nlink:
            return ""
        entries = [json.loads(line) for line in ledger if line.endswith("\n")]
        os.unlink(loan.ledger)
        for entry in entries:
            _restore_modes(loan, entry["modes"])
        since = min(entry["since"] for entry in entries)
        return _take_back(loan, since, {entry["user"] for entry in entries})
    return ""


def _locked(path: Path) -> TextIO:
    path.parent.mkdir(parents=True, exist_ok=True)
    while True:
        ledger = path.open("a")
        fcntl.flock(ledger, fcntl.LOCK_SH)
        # The last borrower may have removed it while we waited.
        if os.fstat(ledger.fileno()).st_nlink:
            return ledger
        ledger.close()


def _walk(folder: str, enters: Callable[[str], bool]) -> Iterator[tuple[str, os.stat_result]]:
    """All that is in the folder, parents first. No link is followed."""
    for parent, folders, files in os.walk(folder):
        folders[:] = filter(enters, folders)
        for name in (*folders, *files):
            path = os.path.join(parent, name)
            with suppress(OSError):
                yield path, os.lstat(path)


def _closed_to_the_group(loan: Loan) -> Iterator[tuple[str, int]]:
    """Each path that the user's group must be let into, with the rights that it lacks.

    In a folder of the user's own, files keep their modes, and so do hidden folders such as `.git`.
    """
    inside = _walk(loan.folder, lambda name: loan.is_ours or not name.startswith("."))
    for path, status in ((loan.folder, os.lstat(loan.folder)), *inside):
        wanted = 0
        if stat.S_ISDIR(status.st_mode):
            wanted = _SHARED_FOLDER
        elif stat.S_ISREG(status.st_mode) and loan.is_ours:
            wanted = _SHARED_FILE
        if status.st_uid == os.geteuid() and (missing := wanted & ~status.st_mode):
            yield path, missing


def _restore_modes(loan: Loan, added: dict[str, int]) -> None:
    for path, bits in added.items():
        with suppress(OSError):
            # A container may have put a link in a folder's place.
            if os.path.realpath(path) == path and Path(path).is_relative_to(loan.folder):
                os.chmod(path, stat.S_IMODE(os.lstat(path).st_mode) & ~bits)


def _take_back(loan: Loan, since: float, users: set[int | None]) -> str:
    taken: set[str] = set()
    # A private folder shows what is in it only once it is the user's.
    while paths := [path for path in _written_by_containers(loan, since, users) if path not in taken]:
        taken.update(paths)
        for start in range(0, len(paths), _PATHS_AT_ONCE):
            if not _chown(loan, paths[start : start + _PATHS_AT_ONCE]):
                remedy = f"run `sudo chown -R {os.geteuid()}` on them"
                return f"some files in {loan.folder} still belong to a container's user; {remedy}"
    return ""


def _written_by_containers(loan: Loan, since: float, users: set[int | None]) -> list[str]:
    # The claims in there may be lent to other runs.
    inside = _walk(loan.folder, lambda name: loan.is_ours or name != ".slipway")
    foreign = {path: status for path, status in inside if status.st_uid != os.geteuid()}
    if loan.is_ours:
        return list(foreign)
    # With an unknown user, anyone's files may be the containers'.
    accounts = set() if None in users else {account.pw_uid for account in pwd.getpwall()} - users
    others = {
        path for path, status in foreign.items() if status.st_ctime < since or status.st_uid in accounts
    }
    # A new entry renews its folder's time too. A folder with someone else's files in it was there before.
    folders = set(map(os.path.dirname, others))
    others |= folders | {str(parent) for folder in folders for parent in Path(folder).parents}
    return [path for path in foreign if path not in others]


def _chown(loan: Loan, paths: list[str]) -> bool:
    try:
        if os.geteuid() == 0:
            for path in paths:
                os.chown(path, 0, os.getegid(), follow_symlinks=False)
        else:
            subprocess.run(
                [*loan.chown_command, *paths], stdin=subprocess.DEVNULL, capture_output=True, check=True
            )
    except (OSError, subprocess.CalledProcessError):
        return False
    return True
