"""`slipway stacks` and `why` on local runs that hang."""

import re

import pytest

from tests.builders import job, role
from tests.hangs import STUCK_LOADER
from tests.harness.waiting import eventually


@pytest.mark.slow
def test_the_rank_whose_loader_is_stuck_is_the_odd_one(folder):
    (folder.path / "train.py").write_text(STUCK_LOADER)
    node = role(command=["torchrun", "--nproc-per-node=2", "train.py"])
    running = folder.start(job(Master=node, Worker=node))
    stepped = (line for line in running.stdout if "has stepped" in line)
    for _ in range(4):
        next(stepped)

    def stacks():
        printed = folder.slipway("stacks", "--local", "job").stdout
        assert "The odd one is rank 1 (master-0). Every other rank that was read is waiting" in printed
        return printed

    waiting, odd, _ = eventually(stacks, 60).split("\n\n")
    assert waiting.startswith("rank 0 (master-0), rank 2 (worker-0), rank 3 (worker-0):\n  <module> (")
    assert "all_reduce (torch/distributed/distributed_c10d.py" in waiting
    assert re.search(r"Waiting for 1 DataLoader worker in:.*__getitem__ \(.*train.py:11\)$", odd, re.S)


def test_stacks_from_another_terminal_and_silence_in_why(folder):
    program = "import time\ndef load(): time.sleep(600)\nprint('loading', flush=True)\nload()\n"
    (folder.path / "train.py").write_text(program)
    running = folder.start(
        job(Master=role(script="exec sleep 600"), Worker=role(2, script="python train.py"))
    )
    assert ["loading" in running.stdout.readline() for _ in range(2)] == [True, True]

    result = folder.slipway("stacks", "--local", "job")
    assert re.match(
        r"rank 1 \(worker-0\), rank 2 \(worker-1\):\n  <module> .*\n  load \(.*:2\)\n", result.stdout
    )
    assert "no stack from master-0: it runs no Python" in result.stderr
    assert folder.slipway("stacks", "--local", "job", "-r", "worker-1").stdout.startswith(
        "rank 2 (worker-1):"
    )
    why = folder.slipway("why", "--local", "job").stdout
    assert re.search(r"worker-1 ha(s|ve) (just written|been silent for \d+s).*:\n  loading\n", why)
    assert "master-0 has no output in the log" in why

    running.terminate()
    running.wait(60)
    ended = folder.slipway("stacks", "--local", "job")
    assert (ended.returncode, "no running replica" in ended.stderr) == (2, True)
