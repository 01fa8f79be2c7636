import asyncio
import io
import os
import pty

from slipway.cli import progress_console
from slipway.cli.progress_console import ProgressConsole


async def test_a_terminal_gets_a_row_even_if_the_job_then_falls_silent(monkeypatch):
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(progress_console, "_REDRAW_SECONDS", 0)
    ours, theirs = pty.openpty()
    with open(ours, "rb", buffering=0) as screen, open(theirs, "w") as terminal:  # noqa: ASYNC230
        os.set_blocking(ours, False)
        console = ProgressConsole(terminal)
        for number in range(20):
            console.line(f"job-worker-{number}/init", "waiting")
        console.line("job-master-0", "step 3/10 loss=1")
        shown = b""
        async with asyncio.timeout(30):
            while b"job-master-0 is at step 3/10 (30%)" not in shown:
                await asyncio.sleep(0.02)
                shown += screen.read() or b""
        console.end_progress()


async def test_a_pipe_gets_a_note_and_its_own_output_stays_as_it_is(monkeypatch, capsys):
    monkeypatch.setattr(progress_console, "_NOTE_SECONDS", 0)
    monkeypatch.delenv("FORCE_COLOR", raising=False)
    pipe = io.StringIO()
    ProgressConsole(pipe).line("job-master-0", "Epoch 2/4")
    await asyncio.sleep(0.01)
    assert pipe.getvalue() == "[job-master-0] Epoch 2/4\n"
    assert capsys.readouterr().err == "slipway: job-master-0 is at epoch 2/4 (25%)\n"
