"""Follows docs/tutorial.md as a reader would: saves its files, runs its commands and compares their output.

Only `console` blocks are run. The `sh` blocks install Slipway, which the harness does in its own way.
"""

import re
import signal
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.harness import CHECKOUT
from tests.harness.waiting import eventually

PAGE = (CHECKOUT / "docs/tutorial.md").read_text()
LOCAL_PART, CLUSTER_PART = PAGE.split("\n## On a cluster\n")

_FILE = re.compile(r"Save\s+this\s+as\s+`([^`]+)`:\n\n```\w+\n(.*?)^```", re.S | re.M)
_CONSOLE_BLOCK = re.compile(r"^```console\n(.*?)^```", re.S | re.M)
_TIMEOUT = 420


def make_folder(parent: Path) -> Path:
    """The reader's folder, after which jobs are named, with the page's files."""
    folder = parent / "tutorial"
    folder.mkdir()
    for name, text in _FILE.findall(PAGE):
        (folder / name).write_text(text)
    return folder


def commands(part: str) -> list[tuple[str, str]]:
    """Each command in a part of the page, with the output that is shown for it."""
    found = []
    for block in _CONSOLE_BLOCK.findall(part):
        for entry in re.split(r"^\$ ", block, flags=re.M)[1:]:
            command, _, shown = entry.partition("\n")
            found.append((command, shown))
    return found


def matches(shown: str, output: str) -> bool:
    """`...` stands for any lines where it is alone on a line, and otherwise for any text within the line."""
    pattern = ""
    for line in shown.splitlines():
        if line.strip() == "...":
            pattern += r"(?:.*\n)*?"
        else:
            pieces = _single_spaced(line).split("...")
            pattern += ".*".join(map(re.escape, pieces)) + "\n"
    return re.fullmatch(pattern, _single_spaced(output)) is not None


def _single_spaced(text: str) -> str:
    # The width of a table's columns depends on values that vary, such as an age.
    return re.sub(" +", " ", text)


def follow(part: str, parent: Path, env: Mapping[str, str] | None = None) -> None:
    """Runs the commands in order. One that is marked as such keeps running until the last has ended."""
    folder = make_folder(parent)
    steps = commands(part)
    assert steps
    with ExitStack() as first_terminal:
        for command, shown in steps:
            if command.endswith("# keeps running"):
                first_terminal.enter_context(_running(command, shown, folder, env))
            else:
                _run(command, shown, folder, env)


def _run(command: str, shown: str, folder: Path, env: Mapping[str, str] | None) -> None:
    result = subprocess.run(
        ["sh", "-c", command],
        cwd=folder,
        env=env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=_TIMEOUT,
    )
    report = (
        f"$ {command}\nexited {result.returncode} and printed:\n{result.stdout}\nThe page shows:\n{shown}"
    )
    assert matches(shown, result.stdout), report
    if not re.search(r"error:|Failed", shown):
        assert result.returncode == 0, report


@contextmanager
def _running(command: str, shown: str, folder: Path, env: Mapping[str, str] | None) -> Iterator[None]:
    log = folder.parent / "first-terminal.log"
    with log.open("w") as stream:
        process = subprocess.Popen(
            ["sh", "-c", f"exec {command}"], cwd=folder, env=env, stdout=stream, stderr=stream
        )

    def started_or_ended() -> bool:
        # More lines may follow the last one that the page shows.
        return process.poll() is not None or matches(shown + "...\n", log.read_text())

    try:
        eventually(started_or_ended, timeout=_TIMEOUT, what=command)
        assert process.poll() is None, f"`{command}` has ended"
        yield
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 0
    finally:
        process.kill()
        process.wait()
        # pytest shows this only for a test that failed.
        print(log.read_text())
