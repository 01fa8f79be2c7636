"""Which processes are ranks, and which rank is the odd one."""

import pytest

from slipway.stacks.comparing import compare
from slipway.stacks.model import ProcessStacks, ReplicaStacks, StackFrame, ThreadStack

MAIN = StackFrame("<module>", "train.py", 9)
FORKED = StackFrame("_bootstrap", "multiprocessing/process.py")
SPAWNER = (StackFrame("join", "torch/multiprocessing/spawn.py"), MAIN)
PLACES = {
    "reduce": (StackFrame("all_reduce", "torch/distributed/distributed_c10d.py"), MAIN),
    "barrier": (StackFrame("barrier", "torch/distributed/distributed_c10d.py"), MAIN),
    "save": (StackFrame("save", "train.py", 3), MAIN),
    "step": (StackFrame("step", "train.py", 5), MAIN),
}


def process(pid, frames, rank=None, parent=0):
    return ProcessStacks(pid, parent, rank, (ThreadStack("MainThread", frames),))


@pytest.mark.parametrize(
    ("places", "odd"),
    [
        ("reduce save", [1]),
        ("save reduce reduce barrier", [0]),
        ("reduce reduce barrier", [2]),
        ("step step save", [2]),
        ("reduce reduce", []),
        ("step save", []),
        ("reduce barrier", []),
        ("save save reduce", []),
        ("save", []),
    ],
)
def test_a_rank_is_odd_only_if_the_others_wait_for_it_or_outnumber_it(places, odd):
    replicas = [
        ReplicaStacks(f"pod-{rank}", (process(1, PLACES[place], rank),))
        for rank, place in enumerate(places.split())
    ]
    assert [rank.number for group in compare(replicas) if group.odd for rank in group.ranks] == odd


def ranks_among(*processes):
    return [
        (rank.pid, rank.number)
        for group in compare([ReplicaStacks("pod", processes)])
        for rank in group.ranks
    ]


def test_launchers_and_a_ranks_helpers_are_no_ranks():
    torchrun = process(1, (StackFrame("launch_agent", "torch/distributed/launcher/api.py"),), rank=0)
    rank = process(2, PLACES["step"], rank=0, parent=1)
    loader = process(3, (StackFrame("_worker_loop", "torch/utils/data/_utils/worker.py"),), rank=0, parent=2)
    pool = process(4, (StackFrame("worker", "multiprocessing/pool.py"), FORKED, MAIN), rank=0, parent=2)
    assert ranks_among(torchrun, rank, loader, pool) == [(2, 0)]


def test_ranks_that_share_their_spawners_environment_get_no_number():
    frames = (*PLACES["step"], StackFrame("_wrap", "torch/multiprocessing/spawn.py"), FORKED, *SPAWNER)
    children = (process(pid, frames, rank=0, parent=1) for pid in (2, 3))
    assert ranks_among(process(1, SPAWNER, rank=0), *children) == [(2, None), (3, None)]


def test_a_script_that_only_waits_for_its_child_is_no_rank():
    script = process(1, (StackFrame("_try_wait", "lib/subprocess.py"), MAIN), rank=3)
    assert ranks_among(script, process(2, PLACES["step"], rank=3, parent=1)) == [(2, 3)]
