"""Groups the ranks whose stacks are alike, and finds the odd one."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slipway.stacks.model import ProcessStacks, ReplicaStacks, StackFrame

# A process with a frame in one of these files is a launcher.
_LAUNCHER_FILES = (
    "torch/distributed/launcher/api.py",
    "torch/distributed/run.py",
    "torch/multiprocessing/spawn.py",
    "accelerate/commands/launch.py",
    "deepspeed/launcher/launch.py",
    "deepspeed/launcher/runner.py",
    "multiprocessing/forkserver.py",
)
# Where the work of a child of `multiprocessing` begins. Beyond it, a forked child has its parent's frames.
_CHILD_START = ("multiprocessing/process.py", "_bootstrap")
_LOADER_FILE = "torch/utils/data/_utils/worker.py"
_FETCH_FILE = "torch/utils/data/_utils/fetch.py"
_DATA_LOADER_FILE = "torch/utils/data/dataloader.py"
_COLLECTIVE_FILES = (
    "torch/distributed/distributed_c10d.py",
    "torch/distributed/rendezvous.py",
    "jax/experimental/multihost_utils.py",
)


class Rank(NamedTuple):
    """One process that runs the user's program."""

    replica: str
    pid: int
    # None if its environment does not tell.
    number: int | None


class LoaderGroup(NamedTuple):
    """DataLoader workers that are at the same place in fetching a batch."""

    workers: int
    frames: tuple[StackFrame, ...]


class StackGroup(NamedTuple):
    """Ranks whose main threads are in the same calls, at the same lines."""

    ranks: tuple[Rank, ...]
    frames: tuple[StackFrame, ...]
    in_collective: bool
    # Only if the ranks wait for data.
    busy_loaders: tuple[LoaderGroup, ...] = ()
    odd: bool = False


def compare(replicas: Sequence[ReplicaStacks]) -> list[StackGroup]:
    """Return the groups, from the largest to the smallest, with any odd ones last."""
    ranks = defaultdict[tuple[StackFrame, ...], list[Rank]](list)
    loaders = defaultdict[tuple[StackFrame, ...], list[ProcessStacks]](list)
    for replica in replicas:
        for process, rank in _ranks(replica):
            frames = _own_frames(process)
            ranks[frames].append(rank)
            loaders[frames] += (each for each in replica.processes if _loads_for(each, process, replica))
    groups = [
        StackGroup(
            tuple(sorted(members, key=lambda rank: rank.number or 0)),
            frames,
            _is_in(frames, *_COLLECTIVE_FILES),
            _busy_loaders(loaders[frames]) if _is_in(frames, _DATA_LOADER_FILE) else (),
        )
        for frames, members in ranks.items()
    ]
    odd = _odd_groups(groups)
    groups = [group._replace(odd=group in odd) for group in groups]
    return sorted(groups, key=lambda group: (group.odd, -len(group.ranks)))


def _ranks(replica: ReplicaStacks) -> Iterator[tuple[ProcessStacks, Rank]]:
    working = {
        process.pid: process
        for process in replica.processes
        if process.frames and not _is_in(_own_frames(process), _LOADER_FILE) and not _is_launcher(process)
    }
    # A program that only waits for its children has left the work to them.
    for parent in {process.parent for process in working.values()} & working.keys():
        if _is_in(working[parent].frames[:1], "subprocess.py", "multiprocessing/popen_fork.py"):
            del working[parent]
    # A rank's other children, such as a pool's workers or a metrics uploader, inherit its number.
    ranks = [process for process in working.values() if not _serves_a_rank(process, working)]
    numbers = [process.rank for process in ranks]
    for process in ranks:
        # Processes that were spawned with one environment learn their ranks in some other way.
        number = process.rank if numbers.count(process.rank) == 1 else None
        yield process, Rank(replica.replica, process.pid, number)


def _serves_a_rank(process: ProcessStacks, working: dict[int, ProcessStacks]) -> bool:
    parent = working.get(process.parent)
    return parent is not None and parent.rank is not None and parent.rank == process.rank


def _is_launcher(process: ProcessStacks) -> bool:
    # A rank that torch.multiprocessing has spawned runs inside its `_wrap`.
    frames = [frame for frame in _own_frames(process) if frame.name != "_wrap"]
    return _is_in(frames, *_LAUNCHER_FILES)


def _loads_for(process: ProcessStacks, rank: ProcessStacks, replica: ReplicaStacks) -> bool:
    if not _is_in(_own_frames(process), _LOADER_FILE):
        return False
    # With the start method `forkserver`, a worker is the rank's grandchild.
    children = {each.pid for each in replica.processes if each.parent == rank.pid}
    return process.parent == rank.pid or process.parent in children


def _own_frames(process: ProcessStacks) -> tuple[StackFrame, ...]:
    file, function = _CHILD_START
    for index, frame in enumerate(process.frames):
        if frame.name == function and frame.filename.endswith(file):
            return process.frames[:index]
    return process.frames


def _is_in(frames: Sequence[StackFrame], *files: str) -> bool:
    return any(frame.filename.endswith(files) for frame in frames)


def _busy_loaders(loaders: Sequence[ProcessStacks]) -> tuple[LoaderGroup, ...]:
    stacks = [_own_frames(loader) for loader in loaders]
    busy = [frames for frames in stacks if _is_in(frames, _FETCH_FILE)]
    return tuple(LoaderGroup(busy.count(frames), frames) for frames in dict.fromkeys(busy))


def _odd_groups(groups: Sequence[StackGroup]) -> list[StackGroup]:
    """Those that the others wait for in a collective, or else those that differ from a clear majority."""
    total = _size(groups)
    absent = [group for group in groups if not group.in_collective]
    if absent and _size(absent) * 2 <= total:
        return absent
    largest = max(groups, key=lambda group: len(group.ranks), default=None)
    if largest is None or len(largest.ranks) * 2 <= total:
        return []
    # The few that wait in a collective are held up by the many, and are not at fault.
    return [group for group in groups if group is not largest and (largest.in_collective or group in absent)]


def _size(groups: Sequence[StackGroup]) -> int:
    return sum(len(group.ranks) for group in groups)
