"""Background programs and a scratch folder that end with their owner, even one that is killed."""

import contextlib
import random
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from tests.harness.waiting import eventually

_ports_given: set[int] = set()


def free_port() -> int:
    """A port below the ephemeral range, so that no client takes it while its server restarts."""
    while True:
        port = random.SystemRandom().randrange(15000, 30000)
        with contextlib.suppress(OSError), socket.socket() as trial:
            trial.bind(("127.0.0.1", port))
            if port not in _ports_given:
                _ports_given.add(port)
                return port


class Daemons:
    """A group of background programs, which a janitor process ends when the `with` block does."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="slipway-"))
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        self._janitor = subprocess.Popen(
            [sys.executable, "-I", Path(__file__).with_name("janitor.py"), self.folder],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            process_group=0,
        )
        self._group = int(self._janitor.stdout.readline())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._janitor.communicate()
        for process in self._running.values():
            process.wait()

    def start(self, name: str, *command: object, env: Mapping[str, str] | None = None) -> int:
        """Starts a program in the scratch folder, with its output in NAME.log there. Returns its PID."""
        if name in self._running:
            raise RuntimeError(f"{name} is already running")
        with (self.folder / f"{name}.log").open("ab") as log:
            self._running[name] = subprocess.Popen(
                [str(argument) for argument in command],
                cwd=self.folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                process_group=self._group,
            )
        return self._running[name].pid

    def kill(self, name: str) -> None:
        process = self._running.pop(name)
        process.kill()
        process.wait()

    def finish(self, name: str) -> None:
        """Waits for a program that is meant to end."""
        if code := self._running.pop(name).wait():
            raise RuntimeError(f"{name} exited {code}\n{(self.folder / f'{name}.log').read_text()}")

    def remove_cgroup_at_exit(self, cgroup: Path) -> None:
        print(cgroup, file=self._janitor.stdin, flush=True)

    def wait_until(self, ready: Callable[[], object], what: str) -> None:
        """Like `eventually`, but stops as soon as a daemon dies, and shows the logs when it fails."""

        def probe() -> object:
            for name, process in self._running.items():
                if process.poll() is not None:
                    raise RuntimeError(f"{name} exited {process.returncode} during the wait for {what}")
            return ready()

        try:
            eventually(probe, timeout=120, what=what)
        except (AssertionError, RuntimeError) as error:
            for log in sorted(self.folder.glob("*.log")):
                # A Go program's cause of death comes before its stacks.
                lines = log.read_text(errors="replace").partition("\ngoroutine ")[0].splitlines()[-10:]
                error.add_note("\n".join([f"--- {log.name}", *lines]))
            raise
