"""Works out, for a pod's spec, the folders to make and the exact command line of each container."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping
from itertools import permutations
from pathlib import Path

from slipway.errors import FieldPath, Problem, quoted
from slipway.kube.gpus import gpus_of
from slipway.kube.objects import Json
from slipway.kube.rules import containers_of, escapes
from slipway.local import downward, loopback
from slipway.local.host import PodContext
from slipway.local.process import Launch
from slipway.local.volumes import HONOURED_SOURCES, Mounts, Volume, plain_name_for, resolve_volume
from slipway.planning.plan import IDLE

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_POD_FIELDS = {
    "containers",
    "initContainers",
    "volumes",
    "restartPolicy",
    "terminationGracePeriodSeconds",
    "activeDeadlineSeconds",
}
_CONTAINER_FIELDS = {
    "name",
    "command",
    "args",
    "env",
    "envFrom",
    "workingDir",
    "volumeMounts",
    "ports",
    "restartPolicy",
    "terminationMessagePolicy",
}
_PROBES = ("startupProbe", "readinessProbe", "livenessProbe")
_KEY_SOURCES = {"configMapKeyRef": "ConfigMap", "secretKeyRef": "Secret"}
_WHOLE_SOURCES = {"configMapRef": "ConfigMap", "secretRef": "Secret"}

# Takes a user's text and what comes just before it, such as a flag or a variable's name.
HostRewriter = Callable[[str, str], str]


def expand(text: str, variables: Mapping[str, str]) -> str:
    """Expand $(NAME) as Kubernetes does: an unknown name stays as written, and $$ is one $."""
    return _REFERENCE.sub(lambda match: "$" if match[1] is None else variables.get(match[1], match[0]), text)


class Sandbox:
    """Creates nothing in `.slipway/` until `materialize`, so it also serves to check a template."""

    def __init__(
        self, context: PodContext, pod_folder: Path, hosts: HostRewriter = lambda text, label: text
    ) -> None:
        self._context = context
        self._hosts = hosts
        self._pod_folder = pod_folder
        self._volumes = {
            volume["name"]: resolve_volume(context, volume, pod_folder, ("volumes", index))
            for index, volume in enumerate(context.spec.get("volumes", ()))
        }
        self._sub_paths: list[Volume] = []
        # Where a mount lies inside another: the place in the outer folder, and the inner folder.
        self._links: dict[Path, str] = {}
        self._mounts: dict[str, Mounts] = {}
        self.notes: list[str] = []
        self.launches = {each["name"]: self._launch(each, path) for path, each in containers_of(context.spec)}

    def materialize(self) -> None:
        for volume in self._volumes.values():
            volume.materialize()
        for volume in self._sub_paths:
            if not volume.folder.exists():
                volume.materialize()
        for place, folder in self._links.items():
            if not os.path.lexists(place):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(os.path.realpath(folder))

    def probe_launch(self, container: str, command: list[str]) -> Launch:
        launch = self.launches[container]
        return launch._replace(
            command=[expand(self._mounts[container].rewrite(word), launch.environment) for word in command]
        )

    def ignored(self) -> Iterator[str]:
        spec = self._context.spec
        yield from spec.keys() - _POD_FIELDS
        for volume in spec.get("volumes", ()):
            yield from (
                f"{key} volumes (an empty folder stands in)" for key in volume.keys() - HONOURED_SOURCES
            )
        for _, container in containers_of(spec):
            yield from container.keys() - _CONTAINER_FIELDS - set(_PROBES)
            yield from ("grpc probes" for probe in _PROBES if "grpc" in container.get(probe, ()))
            yield from ("readOnly" for mount in container.get("volumeMounts", ()) if mount.get("readOnly"))

    def _launch(self, container: Json, path: FieldPath) -> Launch:
        context = self._context
        # A mount's subPathExpr needs the variables, and the variables need the mounts.
        folders = self._mount_folders(
            container, self._variables(container, path, lambda text, label: text), path
        )
        mounts = self._mounts[container["name"]] = Mounts(folders)
        for outer, inner in permutations(folders, 2):
            # Never in a claim or a host path, which are the user's and outlive the run.
            if Path(inner).is_relative_to(outer) and Path(folders[outer]).resolve().is_relative_to(
                self._pod_folder.resolve()
            ):
                self._links[Path(folders[outer], os.path.relpath(inner, outer))] = folders[inner]

        def localize(text: str, label: str) -> str:
            moved = self._hosts(text, label)
            if moved != text:
                self.notes.append("addresses of replicas in commands and variables now point at loopback")
            return mounts.rewrite(moved)

        variables = self._variables(container, path, localize)
        words = [*container.get("command", ()), *container.get("args", ())]
        command = [
            expand(localize(word, label), variables) for label, word in zip(["", *words], words, strict=False)
        ]
        if command == IDLE:
            self.notes.append("MPI workers only wait, whatever their command: mpirun starts every rank here")
        if command[:2] == ["python", "-m"] and "".join(command[2:3]).startswith("slipway."):
            # Our own programs are where we are, whichever Python comes first on the user's PATH.
            command[0] = sys.executable
        # The current folder is this machine's, even if it lies under the same path as a mount.
        written = container.get("workingDir")
        folder = mounts.rewrite(written) if written else str(context.host.folder)
        if written and folder != written:
            self._sub_paths.append(Volume(Path(folder)))
        elif not os.path.isdir(folder):
            self.notes.append(f"workingDir {quoted(folder)} is not on this machine; using the current folder")
            folder = str(context.host.folder)
        for mount_path, local in folders.items():
            if mount_path.rstrip("/") in mounts.used:
                self.notes.append(f"{mount_path} is rewritten to {_shown(local, context)}")
            else:
                self.notes.append(
                    f"{mount_path} is {_shown(local, context)}, but nothing that can be rewritten names it"
                )
        for name in sorted(variables.keys() & loopback.SETTINGS.keys()):
            self.notes.append(
                f"{name} is set to {loopback.SETTINGS[name]}, since every rank is on this machine"
            )
        launch = Launch(
            command, loopback.on_loopback(self._environment(container, variables), command), folder
        )
        self._check_command(container, launch, path)
        return launch

    def _variables(self, container: Json, path: FieldPath, localize: HostRewriter) -> dict[str, str]:
        context = self._context
        variables = dict[str, str]()

        def text(kind: str, name: str, content: bytes) -> str:
            # A password that happens to look like a path must reach the program as it is.
            return os.fsdecode(content) if kind == "Secret" else localize(os.fsdecode(content), name)

        for index, source in enumerate(container.get("envFrom", ())):
            for key in source.keys() & _WHOLE_SOURCES.keys():
                contents = context.contents(
                    kind := _WHOLE_SOURCES[key], source[key], (*path, "envFrom", index, key)
                )
                variables |= {
                    source.get("prefix", "") + name: text(kind, name, value)
                    for name, value in (contents or {}).items()
                }
        for index, variable in enumerate(container.get("env", ())):
            name = variable["name"]
            source = variable.get("valueFrom")
            where = (*path, "env", index, "valueFrom")
            if not source:
                variables[name] = expand(localize(variable.get("value", ""), name), variables)
            elif key := next(iter(source.keys() & _KEY_SOURCES.keys()), None):
                content = context.entry(_KEY_SOURCES[key], source[key], source[key]["key"], (*where, key))
                if content is not None:
                    variables[name] = text(_KEY_SOURCES[key], name, content)
            elif (value := downward.resolve(context, source, container, where)) is not None:
                variables[name] = value
        return variables

    def _mount_folders(
        self, container: Json, variables: Mapping[str, str], path: FieldPath
    ) -> dict[str, str]:
        folders = {}
        for index, mount in enumerate(container.get("volumeMounts", ())):
            sub_path = mount.get("subPath") or expand(mount.get("subPathExpr", ""), variables)
            if escapes(sub_path):
                where = (*path, "volumeMounts", index, "subPathExpr")
                self._context.problems.append(
                    Problem(where, "leads out of its volume", "keep it relative, without `..`")
                )
                continue
            folder = self._volumes[mount["name"]].folder / sub_path
            if sub_path:
                self._sub_paths.append(Volume(folder))
            folders[mount["mountPath"]] = plain_name_for(folder, self._context.host.scratch)
        return folders

    def _environment(self, container: Json, variables: Mapping[str, str]) -> dict[str, str]:
        defaults = {"PYTHONUNBUFFERED": "1", "SLIPWAY_CACHE": str(self._context.host.store.models)}
        environment = {**os.environ, "HOSTNAME": self._context.metadata["name"], **variables}
        # So that `python` is found when slipway's own environment is not activated.
        environment["PATH"] = os.pathsep.join(
            [environment.get("PATH", os.defpath), os.path.dirname(sys.executable)]
        )
        cores = self._context.host.cores_per_pod
        processes = environment.get("PET_NPROC_PER_NODE", "")
        if processes in ("auto", "cpu"):
            # Left to itself, torchrun starts a process for each core of the machine in every replica.
            gpus = gpus_of(container)
            processes = environment["PET_NPROC_PER_NODE"] = str(cores if processes == "cpu" else max(gpus, 1))
        defaults["OMP_NUM_THREADS"] = str(
            max(cores // (int(processes) or 1 if processes.isdecimal() else 1), 1)
        )
        return defaults | environment

    def _check_command(self, container: Json, launch: Launch, path: FieldPath) -> None:
        remedy = "name a program that is installed here, in the file or with --command"
        if not container.get("command"):
            cause = "none is given, and with no image there is no entry point"
            self._context.problems.append(Problem((*path, "command"), cause, remedy))
            return
        program = launch.command[0]
        written = container["command"][0]
        # A program in a volume, or named by a variable, may not exist until the pod has begun.
        if program == written and not any(
            Path(launch.folder).is_relative_to(each.folder) for each in self._volumes.values()
        ):
            found = shutil.which(
                os.path.join(launch.folder, program) if "/" in program else program,
                path=launch.environment["PATH"],
            )
            if not found and "$(" not in written:
                self._context.problems.append(
                    Problem((*path, "command"), f"{quoted(program)} is not a program on this machine", remedy)
                )


def _shown(folder: str, context: PodContext) -> str:
    """The same words for every replica, so that a note is said once."""
    real = os.path.realpath(folder)
    if real.startswith(os.path.realpath(context.host.scratch)):
        return "a temporary folder"
    store = os.path.realpath(context.host.store.root)
    shown = os.path.join(".slipway", os.path.relpath(real, store)) if real.startswith(store) else real
    return (
        re.sub(r"(?<=/volumes/)[^/]+", "POD", shown, count=1) if shown.startswith(".slipway/runs/") else shown
    )
