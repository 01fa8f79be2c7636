"""Works out how to launch each container of a pod: its command line, its environment and its folder."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

from slipway.errors import FieldPath, Problem, quoted
from slipway.kube.objects import Json
from slipway.kube.rules import containers_of
from slipway.local import loopback
from slipway.local.host import PodContext
from slipway.local.mounts import Mounts, PodFolders
from slipway.local.process import Launch
from slipway.local.variables import Rewriter, environment_of, expand, unchanged, variables_of
from slipway.planning.hints import idle_note

# The reason of a problem with a container's command.
NO_PROGRAM = "NoProgram"


class Sandbox:
    """What stands in for a pod's images, mounts and network on this machine.

    It creates nothing in `.slipway/` until `materialize` is called, so it also serves to check a template.
    """

    def __init__(self, context: PodContext, pod_folder: Path, rewrite_hosts: Rewriter = unchanged) -> None:
        self._context = context
        self._rewrite_hosts = rewrite_hosts
        self._folders = PodFolders(context, pod_folder)
        self._mounts: dict[str, Mounts] = {}
        # What the user should know about how this differs from a cluster.
        self.notes: list[str] = []
        self.launches = {
            container["name"]: self._launch(container, path)
            for path, container in containers_of(context.spec)
        }

    def materialize(self) -> None:
        """Create the pod's folders and files."""
        self._folders.create()

    def probe_launch(self, container: str, command: list[str]) -> Launch:
        """How to run the command of an `exec` probe as if inside the container."""
        launch = self.launches[container]
        mounts = self._mounts[container]
        return launch._replace(command=[expand(mounts.rewrite(word), launch.environment) for word in command])

    def _launch(self, container: Json, path: FieldPath) -> Launch:
        context = self._context
        # A mount's subPathExpr needs the variables, and paths in the variables need the mounts.
        # So the variables are resolved twice, the first time as they are written.
        mounts = self._folders.mount(container, variables_of(context, container, path, unchanged), path)
        self._mounts[container["name"]] = mounts

        def rewrite(text: str, label: str) -> str:
            with_local_hosts = self._rewrite_hosts(text, label)
            if with_local_hosts != text:
                self.notes.append("addresses of replicas in commands and variables now point at loopback")
            return mounts.rewrite(with_local_hosts)

        variables = variables_of(context, container, path, rewrite)
        command = _command_line(container, variables, rewrite)
        if note := idle_note(container):
            self.notes.append(note)
        folder = self._working_folder(container, mounts)
        self.notes += self._folders.notes(mounts)
        self.notes += loopback.notes(variables)
        launch = Launch(command, loopback.on_loopback(environment_of(context, variables), command), folder)
        self._check_program(container, launch, path)
        return launch

    def _working_folder(self, container: Json, mounts: Mounts) -> str:
        # The host's folder is never rewritten, even if it lies under the same path as a mount.
        default = str(self._context.host.folder)
        written = container.get("workingDir")
        if not written:
            return default
        folder = mounts.rewrite(written)
        if folder != written:
            self._folders.add_subfolder(Path(folder))
        elif not os.path.isdir(folder):
            self.notes.append(f"workingDir {quoted(folder)} is not on this machine; using the current folder")
            return default
        return folder

    def _check_program(self, container: Json, launch: Launch, path: FieldPath) -> None:
        if not container.get("command"):
            cause = "none is given, and with no image there is no entry point"
        elif self._lacks_program(container["command"][0], launch):
            cause = f"{quoted(launch.command[0])} is not a program on this machine"
        else:
            return
        remedy = "name a program that is installed here, in the file or with --command"
        self._context.problems.append(Problem((*path, "command"), cause, remedy, reason=NO_PROGRAM))

    def _lacks_program(self, written: str, launch: Launch) -> bool:
        program = launch.command[0]
        # A program in a volume, or one named by a variable, may not exist until the pod has begun.
        if program != written or "$(" in written or self._folders.is_in_a_volume(launch.folder):
            return False
        if "/" in program:
            program = os.path.join(launch.folder, program)
        return not shutil.which(program, path=launch.environment["PATH"])


def _command_line(container: Json, variables: Mapping[str, str], rewrite: Rewriter) -> list[str]:
    command = []
    previous_word = ""
    for word in (*container.get("command", ()), *container.get("args", ())):
        command.append(expand(rewrite(word, previous_word), variables))
        previous_word = word
    if len(command) > 2 and command[:2] == ["python", "-m"] and command[2].startswith("slipway."):
        # Slipway's own programs need this very Python, whichever comes first on the user's PATH.
        command[0] = sys.executable
    return command
