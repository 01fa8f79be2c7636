"""Turns a request into a bundle that any backend can be given."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import replace

from slipway.api.run_annotations import FLAGS
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, TRAIN_JOB
from slipway.errors import Finding, RejectedError, UserError
from slipway.kube.objects import Json
from slipway.kube.validate import validate
from slipway.manifests.files import read_manifests
from slipway.manifests.reader import Document
from slipway.planning.settings import Settings
from slipway.registry.bundle import Bundle, gather
from slipway.registry.kinds import KINDS, definition_of, kind_of, swap_runtime
from slipway.registry.wrappers.app_wrapper import AppWrapper, is_app_wrapper
from slipway.registry.wrappers.experiment import is_experiment
from slipway.registry.wrappers.opening import open_wrappers
from slipway.submission.advice import notes_on
from slipway.submission.attachments import attached_secret, generated
from slipway.submission.command_job import job_for
from slipway.submission.command_words import check_program
from slipway.submission.env_files import read_env_file
from slipway.submission.flags import record_of
from slipway.submission.folders import deliver, make_mounted_folders, workdir_of
from slipway.submission.overrides import (
    Overrides,
    apply_overrides,
    has_trainer,
    override_other_jobs,
    pass_to_mpi_ranks,
)
from slipway.submission.request import RunRequest
from slipway.submission.variables import JobVariables, check_text
from slipway.training.gang.workload import copy_of
from slipway.training.trainjob.runtimes import NOT_FOUND

_ONLY_FOR_A_COMMAND = ("nodes", "gpus", "cpu", "memory", "retries", "mount", "queue")
_FLAGS_STAY_OUTSIDE = "flags change nothing within an Experiment or an AppWrapper"


def prepare(request: RunRequest, on_progress: Callable[[str], None] = lambda text: None) -> Bundle:
    """Read, shape and check all that the request names. Nothing is printed, sent or started.

    For a local run, the subfolders that stand in for claims are made.
    The bundle is valid. Its `findings` are warnings and its `notes` are remarks, both for the caller to show.
    `on_progress` gets a note every few seconds while a large folder is packed.
    Raises RejectedError for faults in manifests, and UserError for any other.
    """
    _check_flags(request)
    documents, findings = _read(request)
    unwrapped = []
    if not request.cluster:
        unwrapped = [document for document in documents if is_app_wrapper(document.value)]
        documents = _with_components(documents, findings)
    if request.shapes_manifests and not findings and all(map(_fits_its_schema, documents)):
        bundle = _shape(request, documents, on_progress)
    else:
        bundle = gather(documents, findings, request.namespace)
    if request.cluster:
        open_wrappers(bundle)
    if unwrapped:
        bundle.notes.append("an AppWrapper needs a cluster, so its components run without it")
    if bundle.valid and not request.files:
        bundle.findings += _errors_on_a_built_in_runtime(bundle)
    if not bundle.valid:
        raise RejectedError(bundle.findings)
    # A cluster can use a runtime by itself.
    has_definitions = request.cluster and any(definition_of(other.value) for other in bundle.others)
    wraps_ours = any(wrapped.own_kinds for wrapped in bundle.wrapped)
    if not (bundle.workloads or has_definitions or wraps_ours):
        raise _nothing_to_run(documents, request)
    if wraps_ours and request.shapes_manifests:
        bundle.notes.append(_FLAGS_STAY_OUTSIDE)
    if not request.cluster:
        make_mounted_folders(request)
    return bundle


def _errors_on_a_built_in_runtime(bundle: Bundle) -> list[Finding]:
    """A cluster would take such a job, and never start it. Only the cluster knows its other runtimes."""
    findings = bundle.check_references(bundle.observed(Settings()))
    return [each for each in findings if not each.problem.warning and each.problem.reason != NOT_FOUND]


def _with_components(documents: Sequence[Document], findings: list[Finding]) -> list[Document]:
    """Put each AppWrapper's components in its place, since it only queues them. Adds to `findings`."""
    results = []
    for document in documents:
        if is_app_wrapper(document.value):
            wrapper = AppWrapper(document)
            results += next(wrapper.contents())
            findings += wrapper.findings
        else:
            results.append(document)
    return results


def _nothing_to_run(documents: Sequence[Document], request: RunRequest) -> UserError:
    has_experiment = any(is_experiment(document.value) for document in documents)
    has_wrapper = has_experiment or any(is_app_wrapper(document.value) for document in documents)
    if has_experiment and not request.cluster:
        return UserError("only Katib, on a cluster, runs an Experiment's trials; add --cluster")
    if has_wrapper and request.shapes_manifests:
        return UserError(f"{_FLAGS_STAY_OUTSIDE}; edit the file")
    if has_wrapper:
        return UserError("no kind that Slipway runs was found in the files' wrappers; use `kubectl apply`")
    found = ", ".join(sorted({document.value["kind"] for document in documents})) or "nothing"
    return UserError(f"the files hold {found}, and none of the kinds that Slipway runs: {', '.join(KINDS)}")


def _check_flags(request: RunRequest) -> None:
    if not request.files and not request.command:
        raise UserError("name a file, or give a command after --, as in `slipway run -- python train.py`")
    for flag in _ONLY_FOR_A_COMMAND:
        value = getattr(request, flag)
        if request.files and (value or value == 0):
            raise UserError(f"--{flag} is for a command after --; with a file, set it in the file")
    if request.stage and request.files and not request.workdir:
        raise UserError("--stage has no folder to send; add --workdir")
    for flag in ("name", "image", "workdir", "pip"):
        if getattr(request, flag) == "":
            raise UserError(f"--{flag} is empty; give it a value, or leave it out")
    for word in request.command:
        check_text(word, "an argument of the command")
    if request.command:
        check_program(request.command, workdir_of(request) or request.folder)


def _read(request: RunRequest) -> tuple[list[Document], list[Finding]]:
    if not request.files:
        workdir = workdir_of(request) or request.folder
        return [generated(job_for(request, workdir.name))], []
    documents, findings = read_manifests([str(file) for file in request.files], request.folder)
    for document in documents:
        if request.runtime:
            swap_runtime(document.value, request.runtime)
    return documents, findings


def _fits_its_schema(document: Document) -> bool:
    """Whether it can be edited without a look at each field's type. If not, `gather` says why."""
    definition = definition_of(document.value)
    manifest = {key: value for key, value in document.value.items() if key != "status"}
    return definition is None or not validate(manifest, definition.schema()).problems


def _shape(request: RunRequest, documents: list[Document], on_progress: Callable[[str], None]) -> Bundle:
    # YAML's aliases let a main container share its fields with another container.
    documents = [replace(document, value=copy_of(document.value)) for document in documents]
    workloads = [document.value for document in documents if kind_of(document.value)]
    jobs = [manifest for manifest in workloads if not KINDS[manifest["kind"]].long_running]
    if not workloads:
        raise _nothing_to_run(documents, request)
    if not jobs and (request.workdir or request.pip):
        raise UserError("--workdir and --pip are for jobs, and the files hold none")
    if request.name:
        _rename(workloads, request.name)

    from_files: dict[str, str] = {}
    for file in request.env_file:
        from_files |= read_env_file(request.path_to(file))
    variables = JobVariables.sort(request.env, from_files)
    # A name made from the values would let whoever may read a pod test guesses at them.
    secret_name = f"slipway-env-{secrets.token_hex(8)}"
    overrides = Overrides(request.command, request.image or "", variables.entries(secret_name))
    _override_all(request, workloads, documents, overrides)
    for_ranks = [*variables.shown, *variables.secret]
    if request.pip:
        for_ranks += ["PATH", "PYTHONPATH"]
    for job in jobs:
        pass_to_mpi_ranks(job, for_ranks)

    delivery = deliver(request, on_progress)
    annotations = delivery.annotations | {FLAGS.key: record_of(request, variables, delivery.digest)}
    for job in jobs:
        metadata = job.setdefault("metadata", {})
        metadata["annotations"] = metadata.get("annotations", {}) | annotations
    attached = delivery.secrets
    if variables.secret:
        data = {name: value.encode() for name, value in variables.secret.items()}
        attached = [*attached, attached_secret(secret_name, data, immutable=True)]

    bundle = gather(documents, [], request.namespace)
    bundle.others += _beside_each(workloads, attached)
    if delivery.upload:
        bundle.upload = replace(delivery.upload, variables={**variables.shown, **variables.secret})
    bundle.notes += [*delivery.notes, *notes_on(request)]
    return bundle


def _rename(workloads: Sequence[Json], name: str) -> None:
    if len(workloads) > 1:
        raise UserError(f"--name is for one job or service, and the files hold {len(workloads)}")
    metadata = workloads[0].setdefault("metadata", {})
    metadata.pop("generateName", None)
    metadata["name"] = name


def _override_all(
    request: RunRequest, workloads: Sequence[Json], documents: Sequence[Document], overrides: Overrides
) -> None:
    if not (overrides.command or overrides.image or overrides.env):
        return
    for manifest in workloads:
        # On a cluster, other people's jobs may use the same runtime.
        runtime = None if request.cluster else _runtime_among(documents, manifest)
        if runtime:
            override_other_jobs(runtime, overrides)
        if not runtime or has_trainer(runtime):
            apply_overrides(manifest, overrides)


def _runtime_among(documents: Sequence[Document], manifest: Json) -> Json | None:
    """A TrainJob's runtime, if it is in the same files."""
    if manifest["kind"] != TRAIN_JOB.kind:
        return None
    reference = manifest["spec"]["runtimeRef"]
    wanted = (reference.get("kind", CLUSTER_TRAINING_RUNTIME.kind), reference["name"])
    ours = (document.value for document in documents if definition_of(document.value))
    return next((each for each in ours if (each["kind"], each["metadata"].get("name")) == wanted), None)


def _beside_each(workloads: Sequence[Json], attached: Sequence[Json]) -> list[Document]:
    """A copy of each Secret for every namespace that the workloads name."""
    copies = []
    for namespace in dict.fromkeys(workload["metadata"].get("namespace") for workload in workloads):
        scope = {"namespace": namespace} if namespace else {}
        copies += [generated(secret | {"metadata": secret["metadata"] | scope}) for secret in attached]
    return copies
