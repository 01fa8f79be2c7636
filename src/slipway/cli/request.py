"""Turns the flags that `slipway run` and `slipway render` share into a checked bundle."""

import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

from slipway.cli.console import note, show_findings
from slipway.cli.options import FileOptions
from slipway.errors import UserError
from slipway.registry.bundle import Bundle
from slipway.submission.prepare import prepare
from slipway.submission.request import RunRequest, files_and_command
from slipway.submission.variables import parse_assignments


@dataclass(frozen=True)
class RequestOptions(FileOptions):
    """The flags that become a RunRequest, as the user gave them. `--help` says what each means."""

    # Those after `--`.
    words: list[str]
    runtime: str | None
    name: str | None
    image: str | None
    command: str | None
    env: list[str]
    env_file: list[str]
    workdir: str | None
    pip: str | None
    stage: str | None
    nodes: int | None
    gpus: int | None
    cpu: str | None
    memory: str | None
    retries: int | None
    mount: list[str]
    queue: str | None


def request_from(options: RequestOptions, *, cluster: bool) -> RunRequest:
    # As for any program, `--` may also come before files whose names begin with a dash.
    files, words = files_and_command(options.files, options.words)
    if words and options.command is not None:
        raise UserError("there is a command after -- and one in --command; give only one")
    return RunRequest(
        folder=Path.cwd(),
        files=files,
        command=words or _split(options.command),
        cluster=cluster,
        namespace=options.namespace,
        runtime=options.runtime,
        name=options.name,
        image=options.image,
        env=parse_assignments(options.env),
        env_file=options.env_file,
        workdir=options.workdir,
        pip=options.pip,
        stage=options.stage,
        nodes=options.nodes,
        gpus=options.gpus,
        cpu=options.cpu,
        memory=options.memory,
        retries=options.retries,
        mount=options.mount,
        queue=options.queue,
    )


def prepare_aloud(request: RunRequest) -> Bundle:
    """Prepare the request, and print its warnings and notes."""
    bundle = prepare(request, note)
    show_warnings_and_notes(bundle)
    return bundle


def show_warnings_and_notes(bundle: Bundle) -> None:
    show_findings(bundle.findings, sys.stderr)
    for text in bundle.notes:
        note(text)


def _split(command: str | None) -> list[str]:
    if command is None:
        return []
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise UserError(f"--command: {str(error).lower()}; quote it as for a shell") from None
    if not words:
        raise UserError("--command is empty; name a program")
    return words
