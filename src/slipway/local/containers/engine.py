"""podman or docker: finding one, running its commands, and saying why it does not answer."""

import asyncio
import json
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from slipway.errors import UserError, quoted, shortened
from slipway.kube.objects import Json

ENGINE_VARIABLE = "SLIPWAY_ENGINE"
PODMAN = "podman"
DOCKER = "docker"
# On every container and network. Its value is the same for all those of one `slipway run`.
RUN_LABEL = "slipway.dev/run"

_NO_ENGINE = "none"
_ANSWER_SECONDS = 30
_PREAMBLE = re.compile(r"^(docker: |Error: |ERROR: |Error response from daemon: )+")
_ADVICE = re.compile(r"(See|Run) 'docker .*--help'|errors pretty printing|time=|WARN")
_NO_GPU_SUPPORT = {
    "unresolvable CDI devices": "install NVIDIA's container toolkit, and run `nvidia-ctk cdi generate`",
    "could not select device driver": "install NVIDIA's container toolkit, and restart Docker",
}


def find_engine() -> str:
    """The path of the engine that the user has chosen, or else of one that is installed. Empty if none is."""
    chosen = os.environ.get(ENGINE_VARIABLE, "").strip()
    if chosen == _NO_ENGINE:
        return ""
    if not chosen:
        # First, since podman can be installed under the name docker too.
        return os.path.abspath(found) if (found := shutil.which(PODMAN) or shutil.which(DOCKER)) else ""
    found = shutil.which(chosen)
    if not found or not os.path.basename(found).startswith((PODMAN, DOCKER)):
        cause = f"{ENGINE_VARIABLE} is {quoted(chosen)}, which is not an installed podman or docker"
        raise UserError(f"{cause}; install it, or unset the variable")
    return os.path.abspath(found)


def why_there_is_none() -> str:
    """Why `find_engine` has found no engine, and what to do about it."""
    if os.environ.get(ENGINE_VARIABLE, "").strip() == _NO_ENGINE:
        return f"{ENGINE_VARIABLE} is {_NO_ENGINE}; unset it"
    return "neither is on PATH; install one"


class EngineReply(NamedTuple):
    """The result of one of the engine's commands."""

    code: int
    output: str
    errors: str

    @property
    def complaint(self) -> str:
        return complaint_in(self.errors)


def complaint_in(text: str) -> str:
    """The engine's last word, without its preamble and its pointer to `--help`."""
    lines = [line.strip() for line in text.splitlines() if line.strip() and not _ADVICE.match(line)]
    return shortened(_PREAMBLE.sub("", lines[-1]).rstrip(".")) if lines else "it gave no reason"


def with_remedy(complaint: str) -> str:
    remedies = (remedy for sign, remedy in _NO_GPU_SUPPORT.items() if sign in complaint)
    return "; ".join([complaint, *remedies])


@dataclass(frozen=True)
class Traits:
    """How an engine is set up, as far as that changes what it is asked."""

    # The root of each container is the user of this machine.
    rootless: bool = False
    # Its file sharing already makes every file the user's.
    in_virtual_machine: bool = False
    limits_memory: bool = True
    limits_cpu: bool = True
    # Zero if they are this machine's.
    cores: int = 0


class ContainerEngine:
    """One engine's command line. It uses the user's own configuration and credentials."""

    def __init__(self, program: str) -> None:
        self.program = program
        self.name = PODMAN if os.path.basename(program).startswith(PODMAN) else DOCKER
        self.traits = Traits(
            rootless=self.name == PODMAN and os.geteuid() != 0, in_virtual_machine=sys.platform != "linux"
        )
        # Many containers that start at once must not keep it busy with questions about whether they have.
        self.polling = asyncio.Semaphore(2)
        # Each command holds this as its input. See `Janitor.lifeline`.
        self.lifeline = asyncio.subprocess.DEVNULL

    async def spawn(
        self,
        *words: str,
        errors: int = asyncio.subprocess.STDOUT,
        variables: Mapping[str, str] | None = None,
        folder: Path = Path("/"),
    ) -> asyncio.subprocess.Process:
        # In a session of its own, so that Ctrl-C reaches only us, and we stop things in order.
        return await asyncio.create_subprocess_exec(
            self.program,
            *words,
            stdin=self.lifeline,
            stdout=asyncio.subprocess.PIPE,
            stderr=errors,
            env={**os.environ, **(variables or {})},
            cwd=folder,
            start_new_session=True,
        )

    async def ask(self, *words: str, seconds: float | None = None) -> EngineReply:
        """Run a command to its end. Only one that changes nothing may be given a time limit."""
        command = await self.spawn(*words, errors=asyncio.subprocess.PIPE)
        answering = asyncio.ensure_future(command.communicate())
        if seconds is not None:
            timer = asyncio.get_running_loop().call_later(seconds, command.kill)
            answering.add_done_callback(lambda _: timer.cancel())
        # A command that is cut short may leave half a container, so it runs on even if we are cancelled.
        output, errors = await asyncio.shield(answering)
        code = await command.wait()
        if code < 0 and seconds is not None:
            return EngineReply(code, "", f"no answer in {seconds:g} seconds")
        return EngineReply(code, output.decode(errors="replace"), errors.decode(errors="replace"))

    async def inspect(self, kind: str, name: str) -> Json | None:
        """What the engine knows of an image or a container. None if it has none of that name."""
        answer = await self.ask(kind, "inspect", "--", name, seconds=_ANSWER_SECONDS)
        return None if answer.code else dict(json.loads(answer.output)[0])

    async def learn_traits(self) -> None:
        """Ask the engine how it is set up. Raises UserError if it is not running."""
        answer = await self.ask("info", "--format={{json .}}", seconds=_ANSWER_SECONDS)
        try:
            info = json.loads(answer.output)
        except ValueError:
            raise self._not_running(answer.complaint) from None
        # Docker's client succeeds in describing itself even if there is no server.
        if server_errors := info.get("ServerErrors"):
            raise self._not_running(complaint_in(server_errors[0]))
        if answer.code:
            raise self._not_running(answer.complaint)
        self.traits = _podmans_traits(info["host"]) if self.name == PODMAN else _dockers_traits(info)

    def _not_running(self, complaint: str) -> UserError:
        if self.name == PODMAN:
            remedy = (
                "mend what `podman info` reports" if sys.platform == "linux" else "run `podman machine start`"
            )
        elif "permission denied" in complaint.lower():
            remedy = "join the group docker"
        else:
            remedy = "start it"
        return UserError(f"{self.name} does not answer ({complaint}); {remedy}, or use --processes")


def _podmans_traits(host: Json) -> Traits:
    rootless = bool(host["security"]["rootless"])
    # Without root, limits need the controllers that the system has handed to the user.
    delegated = host.get("cgroupControllers") or ()
    if host.get("cgroupVersion") != "v2":
        delegated = ()
    return Traits(
        rootless=rootless,
        in_virtual_machine=sys.platform != "linux",
        limits_memory=not rootless or "memory" in delegated,
        limits_cpu=not rootless or "cpu" in delegated,
        cores=host.get("cpus", 0),
    )


def _dockers_traits(info: Json) -> Traits:
    return Traits(
        rootless="name=rootless" in (info.get("SecurityOptions") or ()),
        in_virtual_machine=sys.platform != "linux" or info.get("OperatingSystem") == "Docker Desktop",
        limits_memory=bool(info.get("MemoryLimit")),
        limits_cpu=bool(info.get("CpuCfsQuota")),
        cores=info.get("NCPU", 0),
    )
