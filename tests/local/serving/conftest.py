import re
import signal
import subprocess
import urllib.request
from pathlib import Path

import pytest

from tests.harness.waiting import eventually


class Serving:
    """A `slipway run` in the background, with both of its streams in one file."""

    def __init__(self, folder: Path, log: Path, *arguments: object, **options) -> None:
        self._log = log
        with log.open("w") as stream:
            command = ["slipway", "run", *arguments]
            self.process = subprocess.Popen(command, cwd=folder, stdout=stream, stderr=stream, **options)

    @property
    def output(self) -> str:
        return self._log.read_text()

    def wait_for(self, pattern: str) -> re.Match[str]:
        def found() -> re.Match[str] | None:
            ended = self.process.poll() is not None
            match = re.search(pattern, self.output, re.M)
            if ended and not match:
                pytest.fail(f"slipway exited {self.process.returncode} before it printed {pattern!r}")
            return match

        return eventually(found, timeout=180, what=pattern)

    def url(self, name: str) -> str:
        return self.wait_for(rf"^Ready: {name} (\S+)\n")[1]

    def fetch(self, name: str, path: str, body: bytes | None = None) -> str:
        request = urllib.request.Request(self.url(name) + path, body, {"Content-Type": "application/json"})
        with urllib.request.urlopen(request, timeout=60) as response:
            return response.read().decode()

    def interrupt(self) -> int:
        self.process.send_signal(signal.SIGINT)
        return self.process.wait(60)


@pytest.fixture(scope="module")
def start_run(tmp_path_factory):
    """For a run that several tests share."""
    started: list[Serving] = []

    def start(folder: Path, *arguments: object, **options) -> Serving:
        started.append(Serving(folder, tmp_path_factory.mktemp("run") / "output", *arguments, **options))
        return started[-1]

    yield start
    for each in started:
        each.interrupt()


@pytest.fixture
def serve(folder, start_run):
    """Runs documents in the test's own folder, until the test ends."""
    started: list[Serving] = []

    def start(*documents: dict, flags=(), **options) -> Serving:
        folder.save(*documents)
        started.append(start_run(folder.path, "job.yaml", *flags, **options))
        return started[-1]

    yield start
    for each in started:
        each.interrupt()
        # pytest shows this only for a test that failed.
        print(each.output)
