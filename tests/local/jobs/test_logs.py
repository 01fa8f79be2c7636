"""`slipway logs` for local runs, and progress bars on a terminal, in a pipe and in the record."""

import fcntl
import json
import os
import pty
import re
import struct
import subprocess
import termios
from contextlib import contextmanager, suppress
from datetime import UTC, datetime

import pyte
import pytest

from tests.builders import job, role
from tests.hangs import NESTED_BARS
from tests.harness import CHECKOUT
from tests.harness.commands import run
from tests.harness.waiting import eventually


@contextmanager
def on_a_terminal(folder, *arguments):
    """Yields a function that returns the rows that a narrow terminal shows."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 60, 0, 0))
    os.set_blocking(ours, False)
    screen = pyte.Screen(60, 40)
    stream = pyte.ByteStream(screen)
    options = {"cwd": folder.path, "stdout": theirs, "stderr": theirs, "env": os.environ | {"TERM": "xterm"}}
    folder.started.append(subprocess.Popen(["slipway", *arguments], **options))

    def rows(source="["):
        with suppress(BlockingIOError):
            while True:
                stream.feed(os.read(ours, 2**16))
        return [row.rstrip() for row in screen.display if row.startswith(source)]

    try:
        yield rows
    finally:
        os.close(ours)
        os.close(theirs)


def test_bars_move_on_a_terminal_and_leave_one_line_each(folder):
    (folder.path / "bars.py").write_text(NESTED_BARS)
    # Its bar is wider than the terminal.
    master = role(script="while :; do printf '\\rwide %0100d' 0; sleep 0.1; done")
    folder.save(job(Master=master, Worker=role(policy="Never", command=["python", "bars.py", "finish"])))
    worker = "[job-worker-0] "
    moving = [
        f"{worker}starting",
        f"[job-master-0] wide {'0' * 40}",
        f"{worker}epoch 0/2",
        f"{worker}batch 200/300",
    ]
    final = [f"{worker}starting", f"{worker}epoch 2/2", f"{worker}the loss is NaN"]

    with on_a_terminal(folder, "run", "job.yaml") as running:
        eventually(lambda: running() == moving, 60)
        with on_a_terminal(folder, "logs", "--local", "job", "-f") as following:
            eventually(lambda: following() == moving, 60)
            piped = subprocess.Popen(
                ["slipway", "logs", "--local", "job", "-f", "-r", "worker-0"],
                cwd=folder.path,
                stdout=subprocess.PIPE,
                text=True,
            )
            folder.started.append(piped)
            assert piped.stdout.readline() == f"{final[0]}\n"
            tail = folder.slipway("logs", "--local", "job", "--tail=2", "-r", "worker-0")
            assert tail.stdout.splitlines() == moving[2:]
            report = json.loads(folder.slipway("why", "--local", "job", "-o", "json").stdout)
            drawing, stuck = report["silences"]
            assert (stuck["replica"], stuck["lastLine"]) == ("job-worker-0", "batch 200/300")
            assert drawing["seconds"] < stuck["seconds"]

            (folder.path / "finish").touch()

            def have_ended():
                # A terminal that nobody reads is full after some seconds of bars, and holds up its writer.
                running()
                following()
                return all(process.poll() is not None for process in folder.started)

            eventually(have_ended, 60)
            assert [process.returncode for process in folder.started] == [1, 0, 0]
            assert running(worker) == following(worker) == final
            assert len(running("[job-master-0]")) == 1

    assert piped.stdout.read().splitlines() == final[1:]
    (record,) = folder.path.glob(".slipway/runs/*")
    assert len((record / "output.log").read_text().splitlines()) == 4
    assert not (record / "bars.json").exists()


def test_the_flags_choose_a_replica_an_attempt_and_a_tail(folder):
    began = datetime.now(UTC)
    said = 'echo "first of $SLIPWAY_ATTEMPT"; echo "last of $SLIPWAY_ATTEMPT"'
    manifest = job(
        Master=role(policy="OnFailure", script=f"{said}; touch said-$SLIPWAY_ATTEMPT; exec sleep 600"),
        Worker=role(
            policy="OnFailure",
            script=f"until [ -e said-$SLIPWAY_ATTEMPT ]; do sleep 0.05; done; {said}; exit 3",
        ),
        run_policy={"backoffLimit": 1},
        annotations={"slipway.dev/restart": "gang"},
    )
    assert folder.run(manifest).returncode == 1

    def logs(*flags):
        return folder.slipway("logs", "--local", "job", *flags)

    everything = logs()
    assert (len(everything.stdout.splitlines()), everything.stderr) == (8, "slipway: attempt 1:\n")
    assert logs("--tail=1").stdout == "[job-master-0] last of 1\n[job-worker-0] last of 1\n"
    chosen = logs("-r", "worker-0", "--attempt=0", "--tail=1", "--timestamps", "-f").stdout
    time = re.fullmatch(r"\[job-worker-0\] (\S+Z) last of 0\n", chosen)[1]
    assert began < datetime.fromisoformat(time) < datetime.now(UTC)
    for flags, remedy in ((["--attempt=2"], "attempts 0 to 1"), (["-r", "ps-0"], "master-0, worker-0")):
        refused = logs(*flags)
        assert (refused.returncode, remedy in refused.stderr) == (2, True)


@pytest.mark.slow
def test_a_huge_line_and_binary_output_leave_a_short_record(folder):
    script = r"head -c 200000000 /dev/zero | tr '\0' x; printf 'Error\n\377\376\0\n'; exit 3"
    assert folder.run(job(Master=role(policy="Never", script=script))).returncode == 1
    huge, binary = folder.slipway("logs", "--local", "job").stdout.splitlines()
    assert re.fullmatch(r"\[job-master-0\] x+ \[at least 199,000,\d+ characters left out\] x+Error", huge)
    assert binary == "[job-master-0] \ufffd\ufffd"
    assert len(folder.slipway("why", "--local", "job").stdout) < 5000


@pytest.mark.parametrize(
    ("sample", "flags", "code", "printed", "noted"),
    [
        ("format-1", ["--tail=1", "--timestamps", "-r", "master-0"], 0, "kept\n", "without timestamps"),
        ("format-1", ["--attempt=0"], 2, "", "without its attempts"),
        ("format-1-timed", [], 0, "attempt 0\nattempt 1\n", "attempt 1:"),
        ("format-1-timed", ["--attempt=1", "--timestamps"], 0, "TIME attempt 1\n", ""),
    ],
)
def test_stored_logs_open(sample, flags, code, printed, noted):
    stored = CHECKOUT / "tests/local/jobs" / sample
    result = run("slipway", "logs", "stored", "--local", *flags, cwd=stored, check=False)
    texts = re.sub(r"\S+Z", "TIME", result.stdout.replace("[stored-master-0] ", ""))
    assert (result.returncode, texts, noted in result.stderr) == (code, printed, True)
