"""Volumes as folders, and the rewriting that leads a command to them."""

import hashlib
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slipway.errors import FieldPath, Problem, quoted
from slipway.kube.objects import Json
from slipway.kube.rules import escapes
from slipway.local import downward
from slipway.local.host import PodContext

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

_PLAIN_PATH = re.compile(r"[\w./+-]+", re.ASCII)
# A path begins after a separator or an opening quote, and not in the middle of another path or a URL.
_OPENS = r"[\s=:,;(\[{<>|&@]"
_BEGINS = rf"""(?:^|{_OPENS}|:-|file://|(?:^|{_OPENS}|\\)[frbFRB]{{0,2}}["'`]{{1,3}})"""
_ENDS = r"""(?=$|[/\s:,;)\]}<>|&"'`\\])"""


@dataclass(frozen=True)
class Volume:
    folder: Path
    # Each file's content and mode, by its path in the folder.
    files: Mapping[str, tuple[bytes, int]] = field(default_factory=dict)
    # A host path is the user's own, and is made only if they ask.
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
    host = context.host
    folder = pod_folder / volume["name"]
    if claim := volume.get("persistentVolumeClaim"):
        name = claim["claimName"]
        return Volume(host.claims.get(name) or host.store.claim(context.metadata["namespace"], name))
    if host_path := volume.get("hostPath"):
        return Volume(Path(host_path["path"]), create=host_path.get("type") == "DirectoryOrCreate")
    sources = [(path, volume)]
    if projected := volume.get("projected"):
        sources = [
            ((*path, "projected", "sources", i), each) for i, each in enumerate(projected.get("sources", ()))
        ]
    if any("secret" in source for _, source in sources):
        # `.slipway/` outlives the run, and gets copied about.
        folder = host.scratch / pod_folder.name / volume["name"]
    mode = (projected or {}).get("defaultMode", 0o644)
    return Volume(
        folder, dict(file for where, source in sources for file in _files(context, source, mode, where))
    )


def _files(
    context: PodContext, source: Json, mode: int, path: FieldPath
) -> Iterator[tuple[str, tuple[bytes, int]]]:
    for key in source.keys() & _FILE_SOURCES.keys():
        kind = _FILE_SOURCES[key]
        reference = source[key]
        where = (*path, key)
        contents = context.contents(kind, reference, where) if kind else {}
        if contents is None:
            continue
        for index, item in enumerate(
            reference.get("items") or [{"key": name, "path": name} for name in contents]
        ):
            item_path = (*where, "items", index)
            if kind:
                content = context.entry(kind, reference, item["key"], item_path)
            else:
                content = (downward.resolve(context, item, {}, item_path) or "").encode()
            if escapes(item["path"]):
                cause = f"{quoted(item['path'])} leads out of its volume"
                context.problems.append(Problem(item_path, cause, "use a relative path without `..`"))
            elif content is not None:
                yield item["path"], (content, item.get("mode", reference.get("defaultMode", mode)))


def plain_name_for(folder: Path, scratch: Path) -> str:
    """A name for `folder` that stays one harmless word inside a user's shell script."""
    if _PLAIN_PATH.fullmatch(str(folder)):
        return str(folder)
    link = scratch / hashlib.sha256(bytes(folder)).hexdigest()[:12]
    if not link.is_symlink():
        link.symlink_to(folder)
    return str(link)


class Mounts:
    def __init__(self, folders: Mapping[str, str]) -> None:
        self._folders = {path.rstrip("/"): folder for path, folder in folders.items() if path.rstrip("/")}
        longest_first = "|".join(map(re.escape, sorted(self._folders, key=len, reverse=True)))
        self._pattern = re.compile(f"({_BEGINS})({longest_first}){_ENDS}")
        self.used: set[str] = set()

    def rewrite(self, text: str) -> str:
        return self._pattern.sub(self._replace, text) if self._folders else text

    def _replace(self, match: re.Match[str]) -> str:
        self.used.add(match[2])
        return match[1] + self._folders[match[2]]
