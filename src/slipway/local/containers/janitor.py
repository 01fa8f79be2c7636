"""Starts the process that removes a run's containers and network when `slipway` ends, however it ends."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

from slipway.local.containers.lending import Loan

# It gets its path from a variable, because `pkill -f slipway` would match an argument.
_RUN_THE_SWEEP = "import os, runpy; runpy.run_path(os.environ['SWEEP'], run_name='__main__')"


class Janitor:
    """The handle on `sweep.py`, which waits for the end of its input. Even SIGKILL of `slipway` ends that."""

    def __init__(self, engine: str, label: str) -> None:
        # Each command of the engine holds the lifeline as its input. So the sweep can tell when the last one
        # has ended, and with it the chance that a container is still to appear.
        watched, self.lifeline = os.pipe()
        order = json.dumps({"engine": engine, "label": label, "lifeline": watched})
        self._process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _RUN_THE_SWEEP],
            env={**os.environ, "SWEEP": str(Path(__file__).with_name("sweep.py")), "ORDER": order},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            cwd="/",
            pass_fds=[watched],
            start_new_session=True,
        )
        os.close(watched)

    def remember(self, loan: Loan) -> None:
        """Have the folder given back, if we do not live to do it."""
        assert self._process.stdin
        with suppress(OSError):
            print(json.dumps(loan._asdict()), file=self._process.stdin, flush=True)

    def finish(self) -> list[str]:
        """Have it clean up now, and wait until it has. Return what it could not do."""
        os.close(self.lifeline)
        return self._process.communicate()[0].splitlines()
