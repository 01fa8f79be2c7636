"""Stands in for mounting: a container's mount paths are rewritten to the folders of its pod's volumes."""

import hashlib
import os
import re
from collections.abc import Mapping
from itertools import permutations
from pathlib import Path

from slipway.errors import FieldPath, Problem
from slipway.kube.objects import Json
from slipway.kube.rules import escapes
from slipway.local.host import PodContext
from slipway.local.places import ContainerPlaces, record_places
from slipway.local.variables import expand
from slipway.local.volumes import resolve_volume

_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)
# A path begins after a separator or an opening quote, and not in the middle of another path or a URL.
_OPENS = r"[\s=:,;(\[{<>|&@]"
_BEGINS = rf"""(?:^|{_OPENS}|:-|file://|(?:^|{_OPENS}|\\)[frbFRB]{{0,2}}["'`]{{1,3}})"""
_ENDS = r"""(?=$|[/\s:,;)\]}<>|&"'`\\])"""


class Mounts:
    """One container's mount paths, each with the folder of this machine that stands in for it."""

    def __init__(self, folders: Mapping[str, str]) -> None:
        self.folders = folders
        self._trimmed = {path.rstrip("/"): folder for path, folder in folders.items() if path.rstrip("/")}
        longest_first = "|".join(map(re.escape, sorted(self._trimmed, key=len, reverse=True)))
        self._pattern = re.compile(f"({_BEGINS})({longest_first}){_ENDS}")
        self._rewritten: set[str] = set()

    def rewrite(self, text: str) -> str:
        """Replace each mount path that begins a whole path in `text`."""
        return self._pattern.sub(self._replace, text) if self._trimmed else text

    def was_rewritten(self, mount_path: str) -> bool:
        return mount_path.rstrip("/") in self._rewritten

    def _replace(self, match: re.Match[str]) -> str:
        before, mount_path = match.groups()
        self._rewritten.add(mount_path)
        return f"{before}{self._trimmed[mount_path]}"


class PodFolders:
    """The folders and links that one pod needs. They are only listed until `create` is called."""

    def __init__(self, context: PodContext, pod_folder: Path, *, really_mounted: bool = False) -> None:
        """If they are `really_mounted`, the volumes need no links, and a subPath is made only when used."""
        self._really_mounted = really_mounted
        self._context = context
        self._pod_folder = pod_folder
        self.volumes = {
            volume["name"]: resolve_volume(context, volume, pod_folder, ("volumes", index))
            for index, volume in enumerate(context.spec.get("volumes", ()))
        }
        self._subfolders: list[Path] = []
        # Where one mount lies inside another: from the place in the outer folder, to the inner folder.
        self._links: dict[Path, str] = {}
        self._places: dict[str, ContainerPlaces] = {}

    def mount(self, container: Json, variables: Mapping[str, str], path: FieldPath) -> Mounts:
        """Choose a folder for each of the container's `volumeMounts`."""
        folders = {}
        for index, mount in enumerate(container.get("volumeMounts", ())):
            sub_path = sub_path_of(mount, variables)
            if escapes(sub_path):
                where = (*path, "volumeMounts", index, "subPathExpr")
                problem = Problem(where, "leads out of its volume", "keep it relative, without `..`")
                self._context.problems.append(problem)
                continue
            folder = self.volumes[mount["name"]].folder / sub_path
            if sub_path and not self._really_mounted:
                self.add_subfolder(folder)
            folders[mount["mountPath"]] = plain_name_for(folder, self._context.host.scratch)
        if not self._really_mounted:
            self._link_nested_mounts(folders)
        self._places[container["name"]] = self._places_of(container, folders)
        return Mounts(folders)

    def add_subfolder(self, folder: Path) -> None:
        """Have a folder within a volume created, if the volume turns out to have nothing of that name."""
        self._subfolders.append(folder)

    def is_in_a_volume(self, folder: str) -> bool:
        return any(Path(folder).is_relative_to(volume.folder) for volume in self.volumes.values())

    def create(self) -> None:
        for volume in self.volumes.values():
            volume.materialize()
        for folder in self._subfolders:
            if not folder.exists():
                folder.mkdir(parents=True, exist_ok=True)
        for place, target in self._links.items():
            if not os.path.lexists(place):
                place.parent.mkdir(parents=True, exist_ok=True)
                place.symlink_to(os.path.realpath(target))
        # Main containers first, since they are the ones meant when none is named.
        specs = (*self._context.spec["containers"], *self._context.spec.get("initContainers", ()))
        record_places(self._pod_folder, [self._places[each["name"]] for each in specs])

    def _places_of(self, container: Json, folders: Mapping[str, str]) -> ContainerPlaces:
        host = self._context.host
        in_an_image = host.runtime.capabilities.runs_images
        real_folders = {mount_path: os.path.realpath(folder) for mount_path, folder in folders.items()}
        working_folder = container.get("workingDir", "")
        is_mounted = any(Path(working_folder).is_relative_to(mount_path) for mount_path in folders)
        if not (in_an_image or is_mounted or os.path.isdir(working_folder)):
            working_folder = str(host.folder)
        pod = self._context.metadata["name"]
        return ContainerPlaces(pod, container["name"], real_folders, working_folder, in_an_image)

    def notes(self, mounts: Mounts) -> list[str]:
        """Tell the user where each mount is. Call this after everything has been rewritten."""
        notes = []
        for mount_path, folder in mounts.folders.items():
            shown = self._describe(folder)
            if mounts.was_rewritten(mount_path):
                notes.append(f"{mount_path} is rewritten to {shown}")
            else:
                notes.append(f"{mount_path} is {shown}, but nothing that can be rewritten names it")
        return notes

    def _link_nested_mounts(self, folders: Mapping[str, str]) -> None:
        for outer, inner in permutations(folders, 2):
            if not Path(inner).is_relative_to(outer):
                continue
            # No link is put in a claim or a host path, which are the user's and outlive the run.
            if Path(folders[outer]).resolve().is_relative_to(self._pod_folder.resolve()):
                self._links[Path(folders[outer], os.path.relpath(inner, outer))] = folders[inner]

    def _describe(self, folder: str) -> str:
        """Name a folder in the same words for every replica, so that its note is shown only once."""
        host = self._context.host
        real = os.path.realpath(folder)
        if real.startswith(os.path.realpath(host.scratch)):
            return "a temporary folder"
        store = os.path.realpath(host.store.root)
        if not real.startswith(store):
            return real
        shown = os.path.join(".slipway", os.path.relpath(real, store))
        if shown.startswith(".slipway/runs/"):
            return re.sub(r"(?<=/volumes/)[^/]+", "POD", shown, count=1)
        return shown


def sub_path_of(mount: Json, variables: Mapping[str, str]) -> str:
    return str(mount.get("subPath") or expand(mount.get("subPathExpr", ""), variables))


def plain_name_for(folder: Path, scratch: Path) -> str:
    """A name for `folder` that stays one harmless word inside a user's shell script."""
    if _PLAIN_PATH.fullmatch(str(folder)):
        return str(folder)
    link = scratch / hashlib.sha256(bytes(folder)).hexdigest()[:12]
    if not link.is_symlink():
        link.symlink_to(folder)
    return str(link)
