"""Keeps this process and its children away from the network and from the user's own clusters.

ML frameworks listen on all interfaces, and a test node invents addresses that may be real elsewhere.
"""

import ctypes
import fcntl
import functools
import os
import signal
import socket
import struct
import sys
from collections.abc import Callable
from pathlib import Path

CLONE_NEWNS = 0x00020000
CLONE_NEWCGROUP = 0x02000000
CLONE_NEWUTS = 0x04000000
CLONE_NEWUSER = 0x10000000
CLONE_NEWPID = 0x20000000
CLONE_NEWNET = 0x40000000
SIOCSIFFLAGS = 0x8914
IFF_UP = 0x1

QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "NO_GCE_CHECK": "true",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
}


@functools.cache
def isolate_environment() -> None:
    """Puts this environment first on PATH, hides the user's clusters and engines, and stops telemetry."""
    os.environ.update(QUIET, KUBECONFIG=os.devnull, KUBERC="off", SLIPWAY_ENGINE="none")
    os.environ["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    for name in ("KUBERNETES_SERVICE_HOST", "KUBERNETES_SERVICE_PORT"):
        os.environ.pop(name, None)
    # With this set, as it is in many containers, each process compiles Slipway and transformers again.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    sys.dont_write_bytecode = False


def give_children_default_signals() -> None:
    """Keeps the programs that tests start from inheriting a signal that is ignored or blocked here.

    `nohup` ignores SIGHUP, and a shell ignores SIGINT and SIGQUIT in what it starts in the background.
    A handler that does nothing has the same effect on this process, but a child does not inherit it.
    """
    numbers = (signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM)
    for number in numbers:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, numbers)


@functools.cache
def can_isolate_network() -> bool:
    """Whether `isolate_network` will work, taking a user namespace if it needs one.

    The kernel gives a user namespace only to a process with one thread, so call this early.
    """
    if sys.platform != "linux":
        return False
    if _works_in_a_child(_enter_network_namespace):
        return True
    if not _works_in_a_child(_enter_user_namespace, _enter_network_namespace):
        return False
    try:
        _enter_user_namespace()
    except OSError:
        return False
    return True


@functools.cache
def isolate_network() -> bool:
    """Moves this thread, and all that it starts from now on, to a network with only loopback. For good."""
    if not can_isolate_network():
        return False
    _enter_network_namespace()
    for name in list(os.environ):
        if name.lower() in {"http_proxy", "https_proxy", "all_proxy"}:
            del os.environ[name]
    return True


def _works_in_a_child(*steps: Callable[[], None]) -> bool:
    # Some systems grant a user namespace and then no rights in it, and there is no way back out.
    child = os.fork()
    if child == 0:
        try:
            for step in steps:
                step()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitpid(child, 0)[1] == 0


def _enter_user_namespace() -> None:
    uid = os.geteuid()
    gid = os.getegid()
    unshare(CLONE_NEWUSER)
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
    Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")


def _enter_network_namespace() -> None:
    unshare(CLONE_NEWNET)
    with socket.socket() as handle:
        fcntl.ioctl(handle, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))


def unshare(flags: int) -> None:
    # os.unshare is new in Python 3.12.
    if ctypes.CDLL(None, use_errno=True).unshare(flags) != 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))


if __name__ == "__main__":
    # pytest-xdist starts each worker as `THIS_PROGRAM -u -c CODE`. That code starts a thread, after which
    # a user without root could no longer get a namespace.
    can_isolate_network()
    exec(sys.argv[-1], {})
