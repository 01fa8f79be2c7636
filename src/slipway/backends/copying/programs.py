"""The programs that send a path from a container, and how we know that all of their output has come.

When a command ends, a cluster may drop the output that a slow link has not taken yet, and still report
success. So each program ends its output with a random mark, its last argument, and then waits for the end of
its standard input. That is closed only once the mark has arrived.
"""

import inspect
import secrets
from collections.abc import Awaitable, Callable, Sequence
from typing import NamedTuple

from slipway.backends.copying import sender
from slipway.backends.copying.staging import CutShortError

NO_TAR = 69
# Some builds of BusyBox have no --exclude.
TAR = f"""
[ -e "$1" ] || {{ echo "$1: No such file or directory" >&2; exit {sender.FAILED}; }}
command -v tar >/dev/null || exit {NO_TAR}
[ -d "$1" ] || exec tar -chf - "$1"
cd "$1" || exit 1
[ -e lost+found ] || exec tar -cf - .
tar --exclude=x -cf /dev/null /dev/null 2>/dev/null || exit {NO_TAR}
exec tar -cf - --exclude=./lost+found .
"""
# Prints a letter for the type, the name and a link's target, each with a zero byte after it.
LIST = r"""
list() {
  if [ -L "$1" ] && [ "$2" != . ]; then printf 'l\0%s\0%s\0' "$2" "$(readlink "$1" || echo /)"
  elif [ -d "$1" ]; then
    [ -r "$1" ] && [ -x "$1" ] || { echo "$1: Permission denied" >&2; exit 1; }
    printf 'd\0%s\0\0' "$2"
    for entry in "$1"/* "$1"/.[!.]* "$1"/..?*; do
      [ "$2/${entry##*/}" = ./lost+found ] && continue
      if [ -e "$entry" ] || [ -L "$entry" ]; then list "$entry" "$2/${entry##*/}"; fi
    done
  elif [ -f "$1" ] && [ -x "$1" ]; then printf 'x\0%s\0\0' "$2"
  elif [ -f "$1" ]; then printf 'f\0%s\0\0' "$2"
  fi
}
list "$1" .
"""
CAT = 'cat "$1"'
MAX_COMPLAINT = 4096


class Ended(NamedTuple):
    """How a program in a container ended."""

    code: int
    # The end of its standard error.
    complaint: str


# Takes a piece of a program's output, and returns whether that was the last.
Receiver = Callable[[bytes], Awaitable[bool]]
# Runs a command in a container. A program that is not there ends with a code other than 0.
RunInside = Callable[[Sequence[str], Receiver], Awaitable[Ended]]


def python_program(python: str, path: str) -> list[str]:
    # `-I` keeps a tarfile.py of the job's own from being imported.
    return [python, "-I", "-c", inspect.getsource(sender), path]


def shell_program(script: str, path: str) -> list[str]:
    return ["sh", "-c", f'({script}); code=$?; printf %s "$2"; read -r _; exit $code', "sh", path]


async def run_program(
    run: RunInside, program: Sequence[str], pass_on: Callable[[bytes], Awaitable[None]]
) -> Ended:
    """Pass on the program's output, less the mark. If it succeeds, that was all of its output."""
    mark = secrets.token_hex(16).encode()
    held_back = b""

    async def receive(chunk: bytes) -> bool:
        nonlocal held_back
        data = held_back + chunk
        held_back = data[-len(mark) :]
        if len(data) > len(mark):
            await pass_on(data[: -len(mark)])
        return held_back == mark

    ended = await run([*program, mark.decode()], receive)
    if ended.code == 0 and held_back != mark:
        raise CutShortError("what was sent is not whole (its end was lost on the way)")
    return ended
