"""Decides how a service gets a model that is on this machine: in place, in Secrets, or through a bucket."""

import os
import stat
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from slipway.api.run_annotations import ARCHIVE_SCHEME, ArchiveReference
from slipway.errors import UserError
from slipway.kube.objects import Json
from slipway.registry.bundle import Upload
from slipway.submission import archive, attachments
from slipway.submission.selection import FolderEntry

_IN_SECRETS = archive.IN_SECRETS._replace(
    remedy="send it through a bucket with --stage s3://BUCKET/PATH, or serve it from a claim as pvc://CLAIM/PATH"
)
_IN_A_BUCKET = archive.IN_A_BUCKET._replace(remedy="upload it with your bucket's own tool, and serve its URI")
# What a trainer keeps in order to go on training. It is often larger than the model, and no server reads it.
_TRAINING_STATE = ("checkpoint-*", "optimizer.pt", "scheduler.pt", "rng_state*.pth")


@dataclass
class ModelDelivery:
    """Where a service finds its model, and what must be sent first for it to be there."""

    uri: str
    secrets: list[Json] = field(default_factory=list)
    upload: Upload | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def is_fetched(self) -> bool:
        """Whether the fetcher brings it. Otherwise it is mounted, or unpacked from Secrets."""
        return self.uri.partition("://")[0] not in ("pvc", "oci", "oci+native", ARCHIVE_SCHEME)


def deliver_model(path: Path, *, cluster: bool, stage: str | None) -> ModelDelivery:
    """`path` is a model's folder or its one file, and is absolute."""
    if stage:
        attachments.check_stage(stage)
    if not cluster:
        return ModelDelivery(f"file://{path}")
    limits = _IN_A_BUCKET if stage else _IN_SECRETS
    if path.is_dir():
        packed = archive.pack(path, _files_below(path), limits)
    else:
        packed = archive.pack(path.parent, [_entry(path, path.parent)], limits, only=path)
    notes = [f"packed {path}: {packed}"]
    if not stage:
        reference, parts = attachments.in_secrets(packed)
        return ModelDelivery(f"{ARCHIVE_SCHEME}://{reference}", parts, notes=notes)
    # A job's staged folder comes by a signed link, but a service may need a new pod after that has expired.
    uri = f"{stage.rstrip('/')}/{packed.digest}.tar.gz"
    notes.append(
        "the service reads the bucket with its own credentials: its service account's, or those in -e"
    )
    upload = Upload(ArchiveReference(packed.digest, uri=uri), packed.file, packed.size)
    return ModelDelivery(uri, upload=upload, notes=notes)


def _files_below(root: Path) -> Iterator[FolderEntry]:
    """Git's rules do not apply, since they usually ignore models. Hidden files, such as .env, stay here."""
    for folder, subfolders, files in os.walk(root):
        subfolders[:] = [name for name in subfolders if _travels(Path(name))]
        for name in files:
            entry = _entry(Path(folder, name), root) if _travels(Path(name)) else None
            if entry and stat.S_ISREG(entry.mode):
                yield entry


def _travels(name: Path) -> bool:
    is_hidden = name.name.startswith(".") or name.suffix == ".env"
    return not is_hidden and not any(map(name.match, _TRAINING_STATE))


def _entry(file: Path, root: Path) -> FolderEntry:
    """A link travels as the file that it leads to, since Hugging Face's cache holds nothing but links."""
    try:
        status = file.stat()
    except OSError as error:
        raise UserError(f"{file} cannot be read: {error.strerror}") from None
    return FolderEntry(file.relative_to(root).as_posix(), status.st_mode, status.st_size)
