"""The first process of a machine with container engines: python -m tests.harness.engine_machine_init FOLDER

It makes network, mount, PID and cgroup namespaces, and then only waits. When it ends, the kernel ends every
engine and container, and drops every mount and bridge.
"""

import os
import signal
import stat
import sys
from pathlib import Path

from tests.harness import cgroups, isolation, node_init
from tests.harness.commands import run

# An account that exists only on that machine. It is in the group docker.
PERSON = 1000
DOCKER_GROUP = 998
_SUBORDINATE_IDS = "person:200000:65536\n"


def main(folder: Path) -> None:
    own = cgroups.paths(folder.name)
    for cgroup in own:
        cgroups.create_and_join(cgroup)
    isolation.unshare(
        isolation.CLONE_NEWCGROUP | isolation.CLONE_NEWUTS | isolation.CLONE_NEWPID | isolation.CLONE_NEWNET
    )
    if own[0].parent == cgroups.ROOT:
        # Version 2 hands controllers down only from a cgroup with no processes of its own.
        cgroups.create_and_join(own[0] / "daemons")
        available = (own[0] / "cgroup.controllers").read_text().split()
        (own[0] / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in available))
    if child := os.fork():
        (folder / "pid").write_text(str(child))
        os.wait()
        sys.exit(1)
    run("ip", "link", "set", "lo", "up")
    make_mounts(folder)
    (folder / "ready").touch()
    # As the first process, this one inherits every orphan. Ignoring their ends reaps them.
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    signal.pause()


def make_mounts(folder: Path) -> None:
    isolation.unshare(isolation.CLONE_NEWNS)
    run("mount", "--make-rprivate", "/")
    run("mount", "--make-rshared", "/")
    run("mount", "-t", "proc", "proc", "/proc")
    node_init.remount_cgroups()
    for private in ("/run", "/dev/shm", "/dev/net"):
        run("mount", "-t", "tmpfs", "tmpfs", private)
    # As udev makes it on a workstation. Without root, podman's network is a tunnel.
    os.mknod("/dev/net/tun", stat.S_IFCHR, os.makedev(10, 200))
    os.chmod("/dev/net/tun", 0o666)
    # What the engines write to these goes to the machine's own folder.
    for shared in ("/etc", "/var/lib"):
        upper, work = (folder / "overlays" / Path(shared).name / part for part in ("upper", "work"))
        upper.mkdir(parents=True)
        work.mkdir()
        run(
            "mount",
            "-t",
            "overlay",
            "-o",
            f"lowerdir={shared},upperdir={upper},workdir={work}",
            "none",
            shared,
        )
    Path("/etc/passwd").write_text(
        f"root:x:0:0::/root:/bin/sh\nperson:x:{PERSON}:{PERSON}::{folder}/person:/bin/sh\n"
    )
    Path("/etc/group").write_text(f"root:x:0:\nperson:x:{PERSON}:\ndocker:x:{DOCKER_GROUP}:person\n")
    Path("/etc/subuid").write_text(_SUBORDINATE_IDS)
    Path("/etc/subgid").write_text(_SUBORDINATE_IDS)
    for name, text in (("hosts", "127.0.0.1 localhost\n"), ("resolv.conf", "options timeout:1 attempts:1\n")):
        Path("/etc", name).unlink(missing_ok=True)
        Path("/etc", name).write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
