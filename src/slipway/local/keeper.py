"""Stands between `slipway` and one container's command, and sees that nothing outlives either.

It runs as a script with no site packages, to start fast. Its standard input brings the command, then
one byte for each request to stop. The end of that input, which even SIGKILL of `slipway` causes,
means kill everything. It exits with the command's code, or 128 plus the signal that ended it.
"""

import marshal
import os
import select
import signal
import sys

_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        import ctypes

        ctypes.CDLL(None).prctl(option, value, 0, 0, 0)


def _read_exactly(size: int) -> bytes:
    data = b""
    while len(data) < size:
        chunk = os.read(0, size - len(data))
        if not chunk:
            sys.exit(1)
        data += chunk
    return data


def _cause(error: Exception, program: str, environment: dict[str, str], folder: str) -> str:
    """The kernel says that a script does not exist when it is the interpreter that does not."""
    import shutil

    if isinstance(error, FileNotFoundError) and os.path.isdir(folder):
        found = shutil.which(program, path=environment.get("PATH"))
        if found:
            return f"{found} exists, but not its interpreter; check its first line, or install it again"
    return str(error)


def _start(command: list[str], environment: dict[str, str], folder: str) -> int:
    """Start the command as the leader of a new process group, and return its process ID."""
    started, starting = os.pipe()
    if pid := os.fork():
        # The pipe closes on exec. By then the group exists, and signals have their usual effect.
        os.close(starting)
        os.read(started, 1)
        return pid
    try:
        os.setpgid(0, 0)
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for number in (signal.SIGINT, signal.SIGHUP, signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(number, signal.SIG_DFL)
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.chdir(folder)
        os.execvpe(command[0], command, environment)
    except (OSError, ValueError) as error:
        print(f"cannot start {command[0]!r}: {_cause(error, command[0], environment, folder)}", flush=True)
        os._exit(127 if isinstance(error, FileNotFoundError) else 126)


def _signal_group(leader: int, number: int) -> bool:
    try:
        os.killpg(leader, number)
    except OSError:
        return False
    return True


def _reap(main: int) -> int | None:
    """Collect every child that has ended. Return the exit code of `main`, if it is among them."""
    code = None
    try:
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            if ended[0] == main:
                code = os.waitstatus_to_exitcode(ended[1])
    except ChildProcessError:
        pass
    return code if code is None or code >= 0 else 128 - code


def _children() -> list[int]:
    if sys.platform != "linux":
        return []
    found = []
    for entry in filter(str.isdecimal, os.listdir("/proc")):
        try:
            with open(f"/proc/{entry}/stat", "rb") as stat:
                # After the program's name in brackets come its state, and then its parent.
                parent = int(stat.read().rpartition(b")")[2].split()[1])
                if parent == os.getpid():
                    found.append(int(entry))
        except (OSError, IndexError):
            continue
    return found


def _kill_everything(main: int) -> None:
    _signal_group(main, signal.SIGKILL)
    # Each one that dies hands its own children to us, whatever session they moved to.
    while children := _children():
        for pid in children:
            os.kill(pid, signal.SIGKILL)
        for pid in children:
            os.waitpid(pid, 0)


def main() -> int:
    size = int.from_bytes(_read_exactly(4))
    command, environment, folder = marshal.loads(_read_exactly(size))
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    signals, wake = os.pipe()
    os.set_blocking(wake, False)
    signal.set_wakeup_fd(wake)
    for number in (signal.SIGCHLD, signal.SIGTERM):
        signal.signal(number, lambda *_: None)
    leader = _start(command, environment, folder)
    code = None
    stopping = False
    # A shell dies of SIGTERM at once, while the program under it may still be saving a checkpoint.
    while code is None or (stopping and _signal_group(leader, 0)):
        ready = select.select([0, signals], [], [], None if code is None else 0.05)[0]
        if 0 in ready and not os.read(0, 1):
            break
        got_sigterm = signals in ready and signal.SIGTERM in os.read(signals, 256)
        if got_sigterm or 0 in ready:
            stopping = _signal_group(leader, signal.SIGTERM)
        reaped = _reap(leader)
        if code is None:
            code = reaped
    _kill_everything(leader)
    return 128 + signal.SIGKILL if code is None else code


if __name__ == "__main__":
    sys.exit(main())
