"""What a pod needs in order to unpack a folder that `slipway` has sent."""

import re
from pathlib import PurePosixPath

from slipway.api.run_annotations import PART_KEY, ArchiveReference
from slipway.kube.objects import Json

# Not /workspace, where Kubeflow's initializers put models and data.
WORKDIR_PATH = PurePosixPath("/workdir")
ARCHIVE_PATH = "/slipway/archive"
# Where the copy is mounted for unpacking, so that no volume which is mounted within it can be written over.
UNPACKING_PATH = "/slipway/unpacked"
DOWNLOAD_PATH = "/slipway/download"
_ARCHIVE_VOLUME = "slipway-archive"
_PYTHON = re.compile(r"(/.*/)?python(3(\.[0-9]+)?)?")


def is_python(program: str) -> bool:
    """Whether the first word of a command names a Python that is not within the job's own folder."""
    return _PYTHON.fullmatch(program) is not None and not program.startswith(f"{WORKDIR_PATH}/")


def archive_volume(reference: ArchiveReference) -> Json:
    """The volume that holds the archive's parts or, for a staged archive, the signed link to it."""
    sources: list[Json] = [
        {"secret": {"name": name, "items": [{"key": PART_KEY, "path": f"{index:02}"}]}}
        for index, name in enumerate(reference.secret_names)
    ]
    if reference.uri:
        sources = [{"secret": {"name": reference.link_secret_name, "optional": True}}]
    return {"name": _ARCHIVE_VOLUME, "projected": {"sources": sources}}


def unpacking_mounts(target_volume: str) -> list[Json]:
    return [
        {"name": _ARCHIVE_VOLUME, "mountPath": ARCHIVE_PATH, "readOnly": True},
        {"name": target_volume, "mountPath": UNPACKING_PATH},
    ]


def unpacker(reference: ArchiveReference, target_volume: str) -> Json:
    """The fields of an init container, from Slipway's image, that fills a volume with the archive's files.

    Its pod also needs `archive_volume`. For a staged archive, it needs an empty volume at DOWNLOAD_PATH.
    """
    arguments = [ARCHIVE_PATH, reference.digest, UNPACKING_PATH]
    command = ["python", "-m", "slipway.storage.workdir", *arguments]
    if reference.uri:
        command = ["python", "-m", "slipway.storage.staged", reference.uri, DOWNLOAD_PATH, *arguments]
    return {
        "command": command,
        "volumeMounts": unpacking_mounts(target_volume),
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
