"""Runs each container's command as a process of this machine, with its paths and addresses rewritten."""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from slipway.errors import FieldPath, Problem, quoted
from slipway.kube.objects import Json, Workload
from slipway.kube.rules import containers_of
from slipway.local import ignored, loopback
from slipway.local.entrances import Entrance, published
from slipway.local.host import PodContext
from slipway.local.mounts import Mounts, PodFolders
from slipway.local.ports import LOOPBACK, LocalPeers
from slipway.local.probes import answers_at, port_number
from slipway.local.process import Launch, Process
from slipway.local.resolved import resolve
from slipway.local.sandbox import Execution, Exit, Sandbox, Site
from slipway.local.variables import Rewriter, environment_of, expand
from slipway.output.lines import Bars
from slipway.planning.hints import IN_PLACE_VARIABLE, idle_note
from slipway.planning.settings import PROCESSES

# The reasons of problems with a container's command: it has none, or one that is not installed.
NO_COMMAND = "NoCommand"
NO_PROGRAM = "NoProgram"


class ProcessRuntime:
    """The `ContainerRuntime` that needs nothing installed. It uses no image, and isolates nothing."""

    capabilities = PROCESSES
    description = "as processes of this machine"

    def ignored_fields(self, pod_spec: Json) -> set[str]:
        return ignored.ignored_fields(pod_spec)

    def new_peers(self, workload: Workload) -> LocalPeers:
        return LocalPeers()

    def sandbox(self, context: PodContext, site: Site) -> Sandbox:
        sandbox = ProcessSandbox(context, site, PodFolders(context, site.volumes_of(context.metadata)))
        for path, container in containers_of(context.spec):
            sandbox.add(container, path)
        return sandbox

    async def open(self, pod_specs: Sequence[Json]) -> None:
        """There is nothing to get ready."""

    async def close(self) -> None:
        """Each process's keeper has left nothing behind."""


@dataclass(frozen=True)
class _ProcessExecution:
    process: Process
    entrance: AbstractContextManager[None]

    async def wait(self, emit: Callable[[str | Bars], None]) -> Exit:
        with self.entrance:
            return Exit(await self.process.wait(emit))

    def stop(self, grace: float) -> None:
        self.process.stop(grace)


class ProcessSandbox:
    """What stands in for a pod's images, mounts and network on this machine. See `Sandbox`."""

    exec_allowance = 0

    def __init__(self, context: PodContext, site: Site, folders: PodFolders) -> None:
        self._context = context
        self._site = site
        self._folders = folders
        self._specs: dict[str, Json] = {}
        self._mounts: dict[str, Mounts] = {}
        self.launches: dict[str, Launch] = {}
        self.notes: list[str] = []

    def add(self, container: Json, path: FieldPath) -> None:
        """Work out how to launch one container: its command line, its environment and its folder."""
        resolved = resolve(self._context, self._folders, container, path, self._rewriter_for)
        command = [*resolved.command, *resolved.args]
        if runs_our_program(command):
            # Slipway's own programs need this very Python, whichever comes first on the user's PATH.
            command[0] = sys.executable
        if note := idle_note(container):
            self.notes.append(note)
        folder = self._working_folder(container, resolved.mounts)
        self.notes += self._folders.notes(resolved.mounts)
        self.notes += loopback.notes(resolved.variables)
        environment = loopback.on_loopback(environment_of(self._context, resolved.variables), command)
        grant = self._context.gpus.of(container)
        environment |= grant.variables(resolved.variables)
        self.notes += grant.notes(resolved.variables)
        if "llama_cpp.sh" in command:
            # With these, it can start `origin_guard.py`.
            environment["SLIPWAY_PYTHON"] = sys.executable
            environment["SLIPWAY_SOCKETS"] = str(self._context.host.scratch)
        launch = Launch(command, environment, folder)
        self._check_program(container, launch, path)
        self._specs[container["name"]] = container
        self._mounts[container["name"]] = resolved.mounts
        self.launches[container["name"]] = launch

    async def prepare(self) -> None:
        self._folders.create()

    async def start(self, container: str) -> Execution:
        launch = self.launches[container]
        process = await Process.start(launch)
        entrance = Entrance(
            self._context.metadata["name"],
            container,
            container in self._site.main_containers,
            keeper=process.keeper_id,
            environment=launch.environment,
            folder=launch.folder,
            mounts=dict(self._mounts[container].folders),
        )
        scratch = self._context.host.scratch
        return _ProcessExecution(process, published(entrance, self._site.run_folder, scratch))

    def launch_inside(self, container: str, command: list[str]) -> Launch:
        launch = self.launches[container]
        mounts = self._mounts[container]
        return launch._replace(command=[expand(mounts.rewrite(word), launch.environment) for word in command])

    async def answers(self, container: str, probe: Json) -> bool:
        written = port_number(self._specs[container], probe)
        port = self._site.peers.port_of(self._context.metadata["name"], written)
        return await answers_at(LOOPBACK, port, probe)

    async def remove(self) -> None:
        """A pod of processes has only folders."""

    def _rewriter_for(self, mounts: Mounts) -> Rewriter:
        def rewrite(text: str, label: str) -> str:
            with_local_hosts = self._site.peers.rewrite(text, self._site.replicas, label)
            if with_local_hosts != text:
                self.notes.append("addresses of replicas in commands and variables now point at loopback")
            return mounts.rewrite(with_local_hosts)

        return rewrite

    def _working_folder(self, container: Json, mounts: Mounts) -> str:
        # The host's folder is never rewritten, even if it lies under the same path as a mount.
        default = str(self._context.host.folder)
        written = container.get("workingDir")
        if not written:
            return default
        is_in_place = any(variable["name"] == IN_PLACE_VARIABLE for variable in container.get("env", ()))
        folder = written if is_in_place else mounts.rewrite(written)
        if folder != written:
            self._folders.add_subfolder(Path(folder))
        elif not os.path.isdir(folder):
            self.notes.append(f"workingDir {quoted(folder)} is not on this machine; using the current folder")
            return default
        return folder

    def _check_program(self, container: Json, launch: Launch, path: FieldPath) -> None:
        remedy = "name a program that is installed here, in the file or with --command"
        if not container.get("command"):
            cause = "none is given, and with no image there is no entry point"
            remedy += ", or run its image with podman or docker"
            reason = NO_COMMAND
        elif self._lacks_program(container["command"][0], launch):
            cause = f"{quoted(launch.command[0])} is not a program on this machine"
            remedy += ", or add --containers to run its image"
            reason = NO_PROGRAM
        else:
            return
        self._context.problems.append(Problem((*path, "command"), cause, remedy, reason=reason))

    def _lacks_program(self, written: str, launch: Launch) -> bool:
        program = launch.command[0]
        # A program in a volume, or one named by a variable, may not exist until the pod has begun.
        if program != written or "$(" in written or self._folders.is_in_a_volume(launch.folder):
            return False
        if "/" in program:
            program = os.path.join(launch.folder, program)
        return not shutil.which(program, path=launch.environment["PATH"])


def runs_our_program(command: Sequence[str]) -> bool:
    """Whether the command is one of Slipway's own programs, such as the fetcher."""
    return len(command) > 2 and list(command[:2]) == ["python", "-m"] and command[2].startswith("slipway.")
