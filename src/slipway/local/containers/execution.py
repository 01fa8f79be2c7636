"""One run of one container in the engine, from its start to its removal."""

import asyncio
import re
from collections.abc import AsyncIterator, Callable, Coroutine, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

from slipway.kube.objects import Json
from slipway.local.containers.engine import ContainerEngine, complaint_in, with_remedy
from slipway.local.sandbox import Exit
from slipway.output.lines import Bars, output_of

# As containerd reports a container whose program could not be started.
START_ERROR = "StartError"
_START_ERROR_CODE = 128
_FIRST_LOOK_SECONDS = 0.5
_LONGEST_LOOK_SECONDS = 2
# If the engine has a complaint, it is among this many first lines.
_OPENING_LINES = 10
_CHUNK = 2**16
# The engine's own messages share a stream with the container's output.
_ENGINE_SPEAKS = re.compile(rb"time=|WARNING: |Error: |docker: |failed to connect to syslog")
# podman's name server says this on a machine with no system log. It is no line of the container's.
_NO_SYSLOG = "failed to connect to syslog: Initialization"
# What podman's and Docker's first processes say when they cannot start the program.
_INIT_FAILED = re.compile(
    r"(ERROR \(catatonit:\d+\): failed to exec pid1|\[FATAL tini \(\d+\)\] exec .* failed): (.+)"
)


class EngineExecution:
    """A container that an attached `run` command started. See `Execution`."""

    def __init__(
        self, engine: ContainerEngine, name: str, client: asyncio.subprocess.Process, folder: Path
    ) -> None:
        assert client.stdout
        self.name = name
        self.entrance: AbstractContextManager[None] = nullcontext()
        # Runs for as long as the container does.
        self.companion: Callable[[], Coroutine[None, None, None]] | None = None
        # Names its command in messages.
        self.program = "its entry point"
        self.folder = folder
        self._engine = engine
        self._client = client
        self._output = client.stdout
        self._early_output = b""
        self._next_chunk = asyncio.create_task(self._output.read(_CHUNK))
        self._signals: list[asyncio.Task[None]] = []

    @classmethod
    async def start(
        cls,
        engine: ContainerEngine,
        name: str,
        words: Sequence[str],
        variables: Mapping[str, str],
        folder: Path,
    ) -> "EngineExecution":
        """Return once the container runs, or has ended. The command starts in `folder`, a new one."""
        attached = ["--sig-proxy=false", "--log-driver=none", "--attach=stdout", "--attach=stderr"]
        client = await engine.spawn(
            "run", f"--name={name}", *attached, *words, variables=variables, folder=folder
        )
        execution = cls(engine, name, client, folder)
        await execution._until_started()
        return execution

    @property
    def lacks_init(self) -> bool:
        return self._refused(rb"container-init binary not found|lookup init binary")

    @property
    def lacks_working_folder(self) -> bool:
        return self._refused(rb"workdir .* does not exist on container")

    def _refused(self, reason: bytes) -> bool:
        """Whether podman refused to start it for this reason."""
        has_ended = self._next_chunk.done() and not self._next_chunk.result()
        return has_ended and bool(re.search(rb"(?m)^Error: .*(%s)" % reason, self._early_output))

    async def wait(self, emit: Callable[[str | Bars], None]) -> Exit:
        opening: list[str] = []
        companions = [asyncio.create_task(self.companion())] if self.companion else []
        try:
            with self.entrance:
                async for output in output_of(self._chunks()):
                    if isinstance(output, str) and len(opening) < _OPENING_LINES:
                        if output == _NO_SYSLOG:
                            continue
                        opening.append(output)
                        output = self._failure_to_start(output) or with_remedy(output)
                    emit(output)
                code = await self._client.wait()
            return self._explain(code, await self._state(), opening) if code else Exit(0)
        finally:
            for task in (*self._signals, *companions):
                task.cancel()
            # Its address is free for the pod's next container only once this has returned.
            await self._engine.ask("rm", "--force", "--volumes", self.name)

    def stop(self, grace: float) -> None:
        if grace and not self._signals:
            self._signals.append(asyncio.create_task(self._signal("TERM", 0)))
        self._signals.append(asyncio.create_task(self._signal("KILL", grace)))

    async def _signal(self, name: str, delay: float) -> None:
        await asyncio.sleep(delay)
        # What we took for its first output may have been a warning of the engine's, before it existed.
        while self._client.returncode is None:
            if not (await self._engine.ask("kill", f"--signal={name}", self.name)).code:
                return
            await asyncio.sleep(_FIRST_LOOK_SECONDS)

    async def _until_started(self) -> None:
        """Output shows that it has started. Only about a silent container is the engine asked."""
        looking = asyncio.create_task(self._look_until_started())
        try:
            while not looking.done():
                await asyncio.wait([self._next_chunk, looking], return_when=asyncio.FIRST_COMPLETED)
                if not self._next_chunk.done():
                    continue
                if not _ENGINE_SPEAKS.match(self._next_chunk.result()):
                    return
                self._early_output += self._next_chunk.result()
                self._next_chunk = asyncio.create_task(self._output.read(_CHUNK))
        finally:
            looking.cancel()

    async def _look_until_started(self) -> None:
        pause = _FIRST_LOOK_SECONDS
        while True:
            await asyncio.sleep(pause)
            async with self._engine.polling:
                if _has_started(await self._state()):
                    return
            pause = min(pause * 1.2, _LONGEST_LOOK_SECONDS)

    async def _state(self) -> Json:
        found = await self._engine.inspect("container", self.name)
        return dict(found["State"]) if found else {}

    async def _chunks(self) -> AsyncIterator[bytes]:
        yield self._early_output
        chunk = await self._next_chunk
        while chunk:
            yield chunk
            # A replica that floods its output must not keep the others, or Ctrl-C, waiting.
            await asyncio.sleep(0)
            chunk = await self._output.read(_CHUNK)

    def _failure_to_start(self, line: str) -> str:
        """If the line is the init process's complaint, say the same with the program's name."""
        failure = _INIT_FAILED.match(line)
        return f"{self.program} cannot be started in its image: {failure[2]}" if failure else ""

    def _explain(self, code: int, state: Json, opening: list[str]) -> Exit:
        # Some versions of podman's monitor report it only by this file, where podman does not look.
        if state.get("OOMKilled") or (self.folder / "oom").exists():
            return Exit(code, "OOMKilled")
        if not _has_started(state) and code in (125, 126, 127):
            complaint = with_remedy(complaint_in("\n".join(opening)))
            return Exit(_START_ERROR_CODE, START_ERROR, f"{self._engine.name} cannot start it: {complaint}")
        if opening and (failure := self._failure_to_start(opening[-1])):
            return Exit(_START_ERROR_CODE, START_ERROR, failure)
        return Exit(code if code >= 0 else 128 - code)


def _has_started(state: Json) -> bool:
    # Until then, the time is the first instant of the year 1.
    return not state.get("StartedAt", "0001").startswith("0001")
