"""Takes runtime templates and image names out of a tarball of manifests. No file is written."""

import gzip
import io
import posixpath
import re
import tarfile
import zlib
from dataclasses import dataclass, field

from slipway.api.kserve import RUNTIME
from slipway.api.kserve_schemas import runtime_schema
from slipway.api.platform import ManifestSource
from slipway.kube.objects import Json
from slipway.kube.validate import validate
from slipway.manifests.reader import read_documents

MAX_DOWNLOAD = 16 * 2**20
MAX_UNPACKED = 64 * 2**20
_MAX_TEMPLATES = 200
_MAX_TEMPLATE_BYTES = 256 * 2**10


class TarballError(Exception):
    """A tarball cannot be fetched or used. The message goes into the DataScienceCluster's status."""


@dataclass
class DevManifests:
    """What one tarball supplies: Templates that each wrap a ServingRuntime, and images by their keys."""

    templates: list[Json] = field(default_factory=list)
    images: dict[str, str] = field(default_factory=dict)


def read_tarball(data: bytes, source: ManifestSource) -> DevManifests:
    files = _files_under(data, source.context_dir or "manifests")
    found = DevManifests()
    # The chosen kustomization's own values win over those of its neighbours.
    chosen = posixpath.normpath(posixpath.join(source.source_path or "base", "params.env"))
    for name in sorted(files, key=lambda name: (name == chosen, name)):
        if posixpath.basename(name) == "params.env":
            found.images |= _parameters(files[name])
    for name, content in files.items():
        if b"ServingRuntime" in content and b"Template" in content:
            found.templates += (
                _checked_with_images(document.value, name, found.images)
                for document in read_documents(name, content)[0]
                if _wraps_runtime(document.value)
            )
    if len(found.templates) > _MAX_TEMPLATES:
        raise TarballError(f"it holds more than {_MAX_TEMPLATES} runtime templates")
    if not found.templates and not found.images:
        raise TarballError(f"it has no runtime template and no params.env under {source.context_dir}/")
    return found


def _parameters(env_file: bytes) -> dict[str, str]:
    parameters = {}
    for line in env_file.decode("utf-8-sig", "replace").splitlines():
        key, _, value = line.strip().partition("=")
        if value and not key.startswith("#"):
            parameters[key.strip()] = value.strip()
    return parameters


def _files_under(data: bytes, folder: str) -> dict[str, bytes]:
    files = {}
    try:
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_UNPACKED + 1)
        if len(unpacked) > MAX_UNPACKED:
            raise TarballError(f"it unpacks to more than {MAX_UNPACKED // 2**20} MiB")
        with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as archive:
            for member in archive:
                # Everything lies in one top folder, whose name changes with each commit.
                path = posixpath.relpath("/" + member.name.removeprefix("./").partition("/")[2], f"/{folder}")
                wanted = (
                    member.isfile()
                    and member.size <= _MAX_TEMPLATE_BYTES
                    and path.endswith((".yaml", ".yml", "params.env"))
                )
                if wanted and not path.startswith("..") and (content := archive.extractfile(member)):
                    files[path] = content.read()
    except (OSError, EOFError, zlib.error, tarfile.TarError) as error:
        raise TarballError(f"it is not a gzipped tar: {error}") from None
    return files


def _wraps_runtime(value: object) -> bool:
    objects = value.get("objects") if isinstance(value, dict) and value.get("kind") == "Template" else None
    return (
        isinstance(objects, list)
        and len(objects) == 1
        and isinstance(objects[0], dict)
        and objects[0].get("kind") == RUNTIME.kind
    )


def _checked_with_images(template: Json, file: str, images: dict[str, str]) -> Json:
    runtime = template["objects"][0]
    if problems := validate(runtime, runtime_schema()).problems:
        raise TarballError(f"{file}: {problems[0]}")
    if (
        not runtime["metadata"].get("name")
        or not isinstance(template.get("metadata"), dict)
        or not template["metadata"].get("name")
    ):
        raise TarballError(f"{file}: a template and its runtime each need a name")
    for container in runtime["spec"]["containers"]:
        if key := re.fullmatch(r"\$\((.+)\)", container.get("image", "")):
            container["image"] = images.get(key[1], key[0])
    return template
