"""Turns each of a pod's volumes into a folder of this machine, and the files that belong in it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from slipway.errors import FieldPath, Problem, quoted
from slipway.kube.objects import Json
from slipway.kube.rules import escapes
from slipway.local import downward
from slipway.local.host import PodContext

# The volume sources that hold files, and the kind of object that each reads them from.
_FILE_SOURCES = {"configMap": "ConfigMap", "secret": "Secret", "downwardAPI": ""}
HONOURED_SOURCES = {
    "name",
    "emptyDir",
    "ephemeral",
    "hostPath",
    "persistentVolumeClaim",
    "projected",
    *_FILE_SOURCES,
}


class _VolumeFile(NamedTuple):
    content: bytes
    mode: int


@dataclass(frozen=True)
class Volume:
    """The folder that stands in for one volume. Nothing is written until `materialize` is called."""

    folder: Path
    # By their paths in the folder.
    files: Mapping[str, _VolumeFile] = field(default_factory=dict)
    # A host path is the user's own, and is created only if they ask.
    create: bool = True

    def materialize(self) -> None:
        if self.create:
            self.folder.mkdir(parents=True, exist_ok=True)
        for name, (content, mode) in self.files.items():
            file = self.folder / name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(content)
            file.chmod(mode & 0o777)


def resolve_volume(context: PodContext, volume: Json, pod_folder: Path, path: FieldPath) -> Volume:
    """Choose the folder for an entry of the pod's `volumes`, and gather its files."""
    host = context.host
    if claim := volume.get("persistentVolumeClaim"):
        name = claim["claimName"]
        return Volume(host.claims.get(name) or host.store.claim(context.metadata["namespace"], name))
    if host_path := volume.get("hostPath"):
        return Volume(Path(host_path["path"]), create=host_path.get("type") == "DirectoryOrCreate")

    sources = {path: volume}
    projected = volume.get("projected") or {}
    if projected:
        listed = enumerate(projected.get("sources", ()))
        sources = {(*path, "projected", "sources", index): source for index, source in listed}
    default_mode = projected.get("defaultMode", 0o644)
    files: dict[str, _VolumeFile] = {}
    for where, source in sources.items():
        for key, kind in _FILE_SOURCES.items():
            if key in source:
                files |= _files(context, kind, source[key], default_mode, (*where, key))
    if any("secret" in source for source in sources.values()):
        # Secrets stay out of `.slipway/`, which outlives the run and may be copied elsewhere.
        return Volume(host.scratch / pod_folder.name / volume["name"], files)
    return Volume(pod_folder / volume["name"], files)


def _files(
    context: PodContext, kind: str, reference: Json, default_mode: int, path: FieldPath
) -> dict[str, _VolumeFile]:
    """The files of one source. `kind` is empty for the downward API."""
    contents = context.contents(kind, reference, path) if kind else {}
    if contents is None:
        return {}
    files = {}
    items = reference.get("items") or [{"key": name, "path": name} for name in contents]
    for index, item in enumerate(items):
        item_path = (*path, "items", index)
        if kind:
            content = context.entry(kind, reference, item["key"], item_path)
        else:
            content = (downward.resolve(context, item, {}, item_path) or "").encode()
        if escapes(item["path"]):
            cause = f"{quoted(item['path'])} leads out of its volume"
            context.problems.append(Problem(item_path, cause, "use a relative path without `..`"))
        elif content is not None:
            mode = item.get("mode", reference.get("defaultMode", default_mode))
            files[item["path"]] = _VolumeFile(content, mode)
    return files
