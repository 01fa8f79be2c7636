"""The first process of the test node: python -m tests.harness.node_init FOLDER

It runs the commands of FOLDER/node.json in new mount, PID and cgroup namespaces, and ends if one stays down.
When it ends, the kernel ends every process of the node and drops every mount.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

from tests.harness import cgroups, isolation
from tests.harness.commands import run

PRIVATE_FOLDERS = ("/run", "/var/log", "/var/lib/cni", "/var/lib/kubelet")

# A kubelet exits on trouble at its start and counts on being started again, as systemd would.
KUBELET_RESTARTS = 3

# The kubelet sets these for the whole machine unless it finds them so already.
KUBELET_SYSCTLS = {
    "vm/overcommit_memory": 1,
    "vm/panic_on_oom": 0,
    "kernel/panic": 10,
    "kernel/panic_on_oops": 1,
    "kernel/keys/root_maxkeys": 1_000_000,
    "kernel/keys/root_maxbytes": 25_000_000,
}


def main(folder: Path) -> None:
    own = cgroups.paths(folder.name)
    for cgroup in own:
        cgroups.create_and_join(cgroup)
    isolation.unshare(isolation.CLONE_NEWCGROUP | isolation.CLONE_NEWUTS | isolation.CLONE_NEWPID)
    if own[0].parent == cgroups.ROOT:
        # Version 2 hands controllers down only from a cgroup with no processes of its own.
        cgroups.create_and_join(own[0] / "daemons")
        available = (own[0] / "cgroup.controllers").read_text().split()
        (own[0] / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))
    if os.fork() != 0:
        os.wait()
        sys.exit(1)
    make_mounts()
    supervise(folder)


def make_mounts() -> None:
    isolation.unshare(isolation.CLONE_NEWNS)
    # Cut off from the host first; then shared, as the kubelet needs, but only within the node.
    run("mount", "--make-rprivate", "/")
    run("mount", "--make-rshared", "/")
    run("mount", "-t", "proc", "proc", "/proc")
    remount_cgroups()
    for private in PRIVATE_FOLDERS:
        Path(private).mkdir(exist_ok=True)
        run("mount", "-t", "tmpfs", "tmpfs", private)
    for name, value in KUBELET_SYSCTLS.items():
        stand_in = Path("/run", name.replace("/", "."))
        stand_in.write_text(f"{value}\n")
        run("mount", "--bind", stand_in, f"/proc/sys/{name}")


def remount_cgroups() -> None:
    """Makes /sys/fs/cgroup begin at the node's own cgroup."""
    hierarchies = cgroups.hierarchies()
    run("umount", "--recursive", cgroups.ROOT)
    if hierarchies[0].mount_point == cgroups.ROOT:
        run("mount", "-t", "cgroup2", "none", cgroups.ROOT)
        return
    run("mount", "-t", "tmpfs", "tmpfs", cgroups.ROOT)
    for hierarchy in hierarchies:
        hierarchy.mount_point.mkdir()
        run("mount", "-t", hierarchy.filesystem, "-o", hierarchy.options, "none", hierarchy.mount_point)


def supervise(folder: Path) -> None:
    daemons = {}

    def start(command: list[str]) -> None:
        with (folder / f"{command[0]}.log").open("ab") as log:
            daemon = subprocess.Popen(command, stdout=log, stderr=log)
        daemons[daemon.pid] = daemon

    for command in json.loads((folder / "node.json").read_text()):
        start(command)
    for restarts_left in range(KUBELET_RESTARTS, -1, -1):
        # As the first process, this one also inherits the orphans of containers.
        while (ended := os.wait()[0]) not in daemons:
            pass
        command = daemons.pop(ended).args
        if command[0] != "kubelet" or not restarts_left:
            sys.exit(f"{command[0]} ended")
        start(command)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
