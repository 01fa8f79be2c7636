"""One run of one command, with everything that it starts."""

import asyncio
import marshal
import os
import signal
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from slipway.output.lines import Bars, output_of

_KEEPER = str(Path(__file__).with_name("keeper.py"))


class Launch(NamedTuple):
    """All that is needed to start a container's process."""

    command: list[str]
    environment: dict[str, str]
    folder: str


class Process:
    """A running command. It runs under `keeper.py`, which stops it and all that it has started."""

    def __init__(self, keeper: asyncio.subprocess.Process) -> None:
        assert keeper.stdin
        assert keeper.stdout
        self._keeper = keeper
        self._orders = keeper.stdin
        self._output = keeper.stdout
        self._stopping = False

    @classmethod
    async def start(cls, launch: Launch) -> "Process":
        pipe = asyncio.subprocess.PIPE
        # In a session of its own, so that Ctrl-C reaches only us, and we stop things in order.
        keeper = await asyncio.create_subprocess_exec(
            sys.executable,
            "-I",
            "-S",
            _KEEPER,
            stdin=pipe,
            stdout=pipe,
            stderr=asyncio.subprocess.STDOUT,
            start_new_session=True,
        )
        process = cls(keeper)
        order = marshal.dumps(tuple(launch))
        process._orders.write(len(order).to_bytes(4) + order)
        return process

    @property
    def keeper_id(self) -> int:
        """The ID of the process from which the command and all that it starts descend."""
        return self._keeper.pid

    async def wait(self, emit: Callable[[str | Bars], None]) -> int:
        """Pass on every line of output, then return the exit code."""
        try:
            async for output in output_of(self._chunks()):
                emit(output)
            code = self._keeper.returncode or await self._keeper.wait()
        finally:
            self.kill()
        return code if code >= 0 else 128 - code

    def stop(self, grace: float) -> None:
        """SIGTERM now, and SIGKILL after `grace` seconds."""
        if not self._stopping and not self._orders.is_closing():
            self._stopping = True
            self._orders.write(b"T")
        asyncio.get_running_loop().call_later(grace, self.kill)

    def kill(self) -> None:
        """Closing the keeper's input makes it kill everything."""
        self._orders.close()

    async def _chunks(self) -> AsyncIterator[bytes]:
        while True:
            try:
                chunk = await asyncio.wait_for(self._output.read(2**16), 1)
            except TimeoutError:
                if self._keeper.returncode is None:
                    continue
                # Someone has killed the keeper, and what it kept still holds the pipe.
                _kill_session(self._keeper.pid)
                return
            if not chunk:
                return
            yield chunk
            # A replica that floods its output must not keep the others, or Ctrl-C, waiting.
            await asyncio.sleep(0)


def only_lines(take: Callable[[str], None]) -> Callable[[str | Bars], None]:
    """An `emit` that passes over progress bars until they are finished."""
    return lambda output: take(output) if isinstance(output, str) else None


def _kill_session(session: int) -> None:
    for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        with suppress(OSError):
            if os.getsid(pid) == session:
                os.kill(pid, signal.SIGKILL)
