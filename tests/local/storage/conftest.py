import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.harness import CHECKOUT
from tests.harness.web_server import WebServer


class FetchCommand:
    """Runs the command as a pod would: with no home, and only the given environment."""

    def __init__(self, folder: Path) -> None:
        self.dest = folder / "dest"
        self.dest.mkdir()

    def start(self, source, *more, env=None, dest=None, under=()) -> subprocess.Popen[str]:
        return subprocess.Popen(
            [*under, sys.executable, "-m", "slipway.storage", source, dest or self.dest, *more],
            env={"AWS_EC2_METADATA_DISABLED": "true", "HOME": "/nonexistent", "PATH": "/usr/bin:/bin"}
            | {"PYTHONPATH": str(CHECKOUT / "src")}
            | {name: str(value) for name, value in (env or {}).items()},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def succeeds(self, *arguments, **options) -> str:
        """Returns all that it printed."""
        process = self.start(*arguments, **options)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def fails(self, *arguments, **options) -> str:
        """Returns all that it printed, having checked that this ends in the one line of the error."""
        process = self.start(*arguments, **options)
        output = process.communicate()[0]
        *before, last = output.splitlines()
        assert process.returncode == 1, output
        assert last.startswith("error: "), output
        assert "unexpected" not in last
        assert all(line.startswith(("Fetch", "Leaving", "Unpacking", "Waiting", "  ")) for line in before), (
            output
        )
        return output


@pytest.fixture
def fetch(tmp_path: Path) -> FetchCommand:
    return FetchCommand(tmp_path)


@pytest.fixture
def web() -> Iterator[WebServer]:
    with WebServer() as server:
        yield server
