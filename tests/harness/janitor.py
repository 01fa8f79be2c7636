"""A program that cleans up after its parent, however the parent ends: janitor.py FOLDER

It prints the number of a process group. When its standard input closes, it kills that group, removes the
cgroups that were named on its input, one to a line, and removes FOLDER.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time


def remove_cgroup(root: str) -> None:
    # A cgroup cannot be removed until the last of its killed processes has gone.
    deadline = time.monotonic() + 30
    while os.path.exists(root) and time.monotonic() < deadline:
        for folder, _, _ in os.walk(root, topdown=False):
            with contextlib.suppress(OSError):
                os.rmdir(folder)
        time.sleep(0.02)


def remove_folder(folder: str) -> None:
    # A process that is still dying can add a file after the first sweep.
    for _ in range(20):
        shutil.rmtree(folder, ignore_errors=True)
        if not os.path.exists(folder):
            return
        time.sleep(0.1)


def main(folder: str) -> None:
    # The leader keeps the group's number from being reused while no daemon is in it.
    with subprocess.Popen(["cat"], stdin=subprocess.PIPE, process_group=0) as leader:
        print(leader.pid, flush=True)
        cgroups = sys.stdin.read().splitlines()
        os.killpg(leader.pid, signal.SIGKILL)
    for cgroup in cgroups:
        remove_cgroup(cgroup)
    remove_folder(folder)


if __name__ == "__main__":
    main(sys.argv[1])
