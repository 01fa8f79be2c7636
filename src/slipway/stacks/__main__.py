"""Runs in an ephemeral container, and prints the stacks of the container whose ID is its argument."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from slipway.stacks.reading import read_stacks


def _is_in_container(pid: int, container_id: str) -> bool:
    with suppress(OSError):
        return container_id in Path(f"/proc/{pid}/cgroup").read_text()
    return False


def main() -> None:
    others = [pid for pid in psutil.pids() if pid != os.getpid()]
    # A pod may share its process namespace among its containers, or with the node.
    targets = [pid for pid in others if _is_in_container(pid, sys.argv[1])]
    for process in read_stacks(targets or others):
        print(msgspec.json.encode(process).decode())


if __name__ == "__main__":
    main()
