"""The private folder that holds Secrets' volumes while a run lasts."""

import fcntl
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_PREFIX = "slipway-run-"
# This script's standard input ends when we do, even by SIGKILL. It gets the path from a variable, because
# `pkill -f slipway` would match an argument.
_REMOVE_AT_OUR_END = 'trap "" HUP INT TERM; read -r _; chmod -R u+rwX "$FOLDER"; rm -rf "$FOLDER"'


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A folder that only this user can read, and that is removed however the run ends."""
    _remove_abandoned()
    folder = Path(tempfile.mkdtemp(prefix=_PREFIX))
    lock = os.open(folder, os.O_RDONLY)
    fcntl.flock(lock, fcntl.LOCK_EX)
    remover = subprocess.Popen(
        ["/bin/sh", "-c", _REMOVE_AT_OUR_END],
        env={"FOLDER": str(folder), "PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        with remover:
            yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        os.close(lock)


def _remove_abandoned() -> None:
    """After a power cut, or a kill of every process at once, no remover has run."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            try:
                # An empty one may be another run's, which is about to lock it.
                if os.fstat(lock).st_uid == os.getuid() and os.listdir(lock):
                    fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    shutil.rmtree(folder)
            finally:
                os.close(lock)
