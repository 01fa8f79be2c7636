"""Decides how a job gets its folder and its requirements: in place, in Secrets, or through a bucket."""

import secrets
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from slipway.api.run_annotations import IN_SECRET, PIP, REQUIREMENTS_KEY, WORKDIR
from slipway.errors import UserError, quoted
from slipway.kube.objects import Json
from slipway.registry.bundle import Upload
from slipway.submission import attachments
from slipway.submission.command_job import ClaimMount
from slipway.submission.env_files import read_text
from slipway.submission.request import RunRequest

_LINKS_NAMED = 3


@dataclass
class Delivery:
    """What brings a folder and its requirements to the jobs of one request."""

    annotations: dict[str, str] = field(default_factory=dict)
    secrets: list[Json] = field(default_factory=list)
    upload: Upload | None = None
    # Of the packed folder. Empty if nothing was packed.
    digest: str = ""
    notes: list[str] = field(default_factory=list)


def workdir_of(request: RunRequest) -> Path | None:
    """The resolved folder in which the main containers start. None leaves that to the files."""
    if request.workdir is None:
        return None if request.files else request.folder.resolve()
    workdir = request.path_to(request.workdir).resolve()
    if not workdir.is_dir():
        raise UserError(f"--workdir {request.workdir}: there is no such folder")
    return workdir


def deliver(request: RunRequest, on_progress: Callable[[str], None]) -> Delivery:
    delivery = Delivery()
    workdir = workdir_of(request)
    requirements = read_text(request.path_to(request.pip), "--pip") if request.pip else ""
    within = _pip_within(request, workdir)
    if request.stage:
        attachments.check_stage(request.stage)
    if workdir and request.cluster:
        if within not in _send(request, workdir, delivery, on_progress):
            within = ""
    elif workdir:
        delivery.annotations[WORKDIR.key] = str(workdir)
    if within:
        # Read where it lies, it can name other files of the folder.
        delivery.annotations[PIP.key] = within
    elif request.pip:
        name = f"slipway-pip-{secrets.token_hex(8)}"
        data = {REQUIREMENTS_KEY: requirements.encode()}
        delivery.secrets.append(attachments.attached_secret(name, data, immutable=True))
        delivery.annotations[PIP.key] = IN_SECRET + name
    return delivery


def make_mounted_folders(request: RunRequest) -> None:
    """In a pod the path of a `--mount` always exists, so a program need not make it."""
    workdir = workdir_of(request) or request.folder
    for text in request.mount:
        path = ClaimMount.parse(text).path
        if path.is_absolute():
            continue
        try:
            (workdir / path).mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise UserError(
                f"--mount {quoted(text)}: cannot make the folder {path}: {error.strerror}"
            ) from None


def _pip_within(request: RunRequest, workdir: Path | None) -> str:
    """The path of the requirements file within the folder. Empty if it lies elsewhere."""
    if not request.pip or not workdir:
        return ""
    file = request.path_to(request.pip).resolve()
    return file.relative_to(workdir).as_posix() if file.is_relative_to(workdir) else ""


def _send(
    request: RunRequest, workdir: Path, delivery: Delivery, on_progress: Callable[[str], None]
) -> set[str]:
    """Pack the folder, and return the names of what travels."""
    # Imported late, so that a local run does not wait for them.
    from slipway.submission import archive, selection

    mounts = [ClaimMount.parse(text) for text in request.mount]
    # A claim that is mounted within the folder hides what lies there.
    left_out = [workdir / mount.path for mount in mounts if not mount.path.is_absolute()]
    left_out += (request.path_to(file).resolve() for file in request.env_file)
    limits = archive.IN_A_BUCKET if request.stage else archive.IN_SECRETS
    packed = archive.pack(workdir, selection.walk(workdir, left_out), limits, on_progress)
    if request.stage:
        reference = attachments.in_bucket(packed, request.stage)
        delivery.upload = Upload(reference, packed.file, packed.size)
    else:
        reference, parts = attachments.in_secrets(packed)
        delivery.secrets += parts
    delivery.annotations[WORKDIR.key] = str(reference)
    delivery.digest = packed.digest
    delivery.notes.append(f"packed {workdir}: {packed}")
    if links := packed.links_that_lead_outside:
        named = ", ".join(links[:_LINKS_NAMED]) + (", ..." if len(links) > _LINKS_NAMED else "")
        delivery.notes.append(f"links that lead outside the folder travel without their targets: {named}")
    return {entry.name for entry in packed.entries}
