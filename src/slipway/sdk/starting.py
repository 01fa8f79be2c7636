"""`slipway.run` and `slipway.serve`. Their arguments are the flags of the commands of those names."""

import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from slipway.backends.base import Backend
from slipway.cli.console import note, show_findings
from slipway.cli.options import CommandOptions
from slipway.planning.settings import CLUSTER, CONTAINERS, PROCESSES, Settings
from slipway.registry.bundle import Bundle
from slipway.sdk.calling import Relay, RunPlace, call, scope_of
from slipway.sdk.exceptions import SlipwayError, public_errors
from slipway.sdk.handle import WorkloadHandle
from slipway.submission.prepare import prepare
from slipway.submission.request import RunRequest, files_and_command
from slipway.submission.service import ServeRequest, prepare_service

# An argument, or the value of a variable.
Word = str | int | float | Path
Paths = str | Path | Sequence[str | Path]


def run(
    command: str | Path | Sequence[Word] = (),
    *,
    files: Paths = (),
    name: str | None = None,
    nodes: int | None = None,
    gpus: int | None = None,
    cpu: str | float | None = None,
    memory: str | None = None,
    retries: int | None = None,
    image: str | None = None,
    runtime: str | None = None,
    env: Mapping[str, Word] | None = None,
    env_file: Paths = (),
    workdir: str | Path | None = None,
    pip: str | Path | None = None,
    stage: str | None = None,
    mount: str | Sequence[str] = (),
    queue: str | None = None,
    volume: Mapping[str, str | Path] | None = None,
    replace: bool = False,
    containers: bool | None = None,
    cluster: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | Path | None = None,
) -> WorkloadHandle:
    """Start a command, or the manifests in `files`, and return without waiting.

    `command` is a list of words, or text that is split as a shell would. If `files` hold several workloads,
    the first is returned.
    """
    place = _place(cluster, scope_of(namespace, context, kubeconfig), volume or {}, containers)
    manifests, words = files_and_command(_several(files), _words(command))
    request = RunRequest(
        folder=place.folder,
        files=manifests,
        command=words,
        cluster=cluster,
        namespace=namespace,
        runtime=runtime,
        name=name,
        image=image,
        env=_variables(env),
        env_file=_several(env_file),
        workdir=workdir,
        pip=pip,
        stage=stage,
        nodes=nodes,
        gpus=gpus,
        cpu=cpu,
        memory=memory,
        retries=retries,
        mount=_several(mount),
        queue=queue,
    )
    with public_errors():
        bundle = prepare(request)
    return _submit(bundle, place, replace=replace)


def serve(
    source: str | Path,
    *,
    args: str | Sequence[Word] = (),
    name: str | None = None,
    port: int | None = None,
    format: str | None = None,  # noqa: A002
    runtime: str | None = None,
    env: Mapping[str, Word] | None = None,
    gpus: int | None = None,
    cpu: str | float | None = None,
    memory: str | None = None,
    auth: bool = False,
    stage: str | None = None,
    replace: bool = False,
    containers: bool | None = None,
    cluster: bool = False,
    namespace: str | None = None,
    context: str | None = None,
    kubeconfig: str | Path | None = None,
) -> WorkloadHandle:
    """Serve a model's folder, file or URI, and return without waiting. `args` go to the model server."""
    if cluster and port:
        raise SlipwayError("port is for a local service; reach one on a cluster with its method `request`")
    place = _place(cluster, scope_of(namespace, context, kubeconfig), {}, containers)
    request = ServeRequest(
        folder=place.folder,
        source=source,
        args=_words(args),
        cluster=cluster,
        namespace=namespace,
        name=name,
        format=format,
        runtime=runtime,
        port=port,
        env=_variables(env),
        gpus=gpus,
        cpu=cpu,
        memory=memory,
        stage=stage,
        auth=auth,
    )
    with public_errors():
        bundle = prepare_service(request)
    return _submit(bundle, place, replace=replace)


def _place(
    cluster: bool, scope: CommandOptions, volumes: Mapping[str, str | Path], containers: bool | None
) -> RunPlace:
    if cluster and (volumes or containers is not None):
        raise SlipwayError("volume and containers are for local runs; leave them or cluster=True out")
    if scope.names_a_cluster and not cluster:
        raise SlipwayError("context and kubeconfig have no effect on a local run; add cluster=True")
    claims = {claim: Path(folder).expanduser().resolve() for claim, folder in volumes.items()}
    for folder in claims.values():
        if folder.exists() and not folder.is_dir():
            raise SlipwayError(f"volume: {folder} is not a folder")
    return RunPlace(Path.cwd(), cluster, scope, claims, containers)


def _submit(bundle: Bundle, place: RunPlace, *, replace: bool) -> WorkloadHandle:
    if not bundle.workloads:
        raise SlipwayError("the files hold no job and no service")
    here = CONTAINERS if place.containers else PROCESSES
    warnings = bundle.reference_warnings(Settings(CLUSTER if place.cluster else here))
    show_findings([*bundle.findings, *warnings], sys.stderr)
    for text in bundle.notes:
        note(text)

    async def work(backend: Backend, relay: Relay) -> WorkloadHandle:
        workloads = await backend.submit(bundle, relay, replace=replace, detach=True)
        return WorkloadHandle(place, backend, workloads[0])

    return call(place, work)


def _words(given: str | Path | Sequence[Word]) -> list[str]:
    if isinstance(given, Path):
        return [str(given)]
    if not isinstance(given, str):
        return [_as_text(word, "an argument") for word in given]
    try:
        return shlex.split(given)
    except ValueError as error:
        raise SlipwayError(f"{str(error).lower()}; quote as for a shell, or give a list of words") from None


def _several(given: Paths) -> list[str]:
    """A single path stands for a list of one, and not for a list of its letters."""
    return [str(given)] if isinstance(given, str | Path) else [str(each) for each in given]


def _variables(given: Mapping[str, Word] | None) -> dict[str, str]:
    return {name: _as_text(value, f"the variable {name}") for name, value in (given or {}).items()}


def _as_text(value: Word | None, what: str) -> str:
    # It usually comes from os.environ.get, and the program would be given the word None.
    if value is None:
        raise SlipwayError(f"{what} is None; give it a value, or leave it out")
    return str(value)
