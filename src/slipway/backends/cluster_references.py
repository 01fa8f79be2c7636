"""Reads what a workload refers to on a cluster, as far as the user may see it: its runtime and its claims."""

import json
from collections.abc import Sequence
from datetime import UTC, datetime

from msgspec.structs import replace

from slipway.api.kserve import CLUSTER_RUNTIME, INFERENCE_SERVICE, RUNTIME
from slipway.api.run_annotations import FLAGS
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, TRAIN_JOB, TRAINING_RUNTIME
from slipway.backends.base import Note
from slipway.backends.suspension import queue_of
from slipway.client.client import ApiError, Client, path_of
from slipway.errors import Finding, Problem, RejectedError, quoted, suggest
from slipway.kube.objects import CLAIM, Json, Resource, Workload
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.bundle import Bundle
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS
from slipway.submission.attachments import is_generated
from slipway.submission.command_job import ClaimMount
from slipway.training.trainjob.runtimes import NOT_FOUND

# A service's other problems may come from objects that are not read here, such as its profile.
_UNUSABLE_SERVING_RUNTIME = ("RuntimeNotRecognized", "RuntimeDisabled", "NoSupportingRuntime")
_KUEUE_GROUP = "/apis/kueue.x-k8s.io"


async def check_references(
    client: Client, bundle: Bundle, namespace: str, replaced: Sequence[Workload], note: Note
) -> None:
    """Refuse what could not start, if it would cost an old workload or if flags alone have made it.

    Any other manifest may wait for its runtime, as it would after `kubectl apply`.
    """
    brought = [document.value for document in bundle.others]
    taken = {old.reference for old in replaced}
    findings: list[Finding] = []
    for document, written in bundle.workloads:
        home = document.value["metadata"].get("namespace") or namespace
        workload = replace(written, metadata=replace(written.metadata, namespace=home))
        if is_generated(document):
            findings += map(document.locate, await _mount_problems(client, workload))
            if queue_of(workload) and await client.get(_KUEUE_GROUP, Json) is None:
                note("the cluster has no Kueue, so --queue has no effect and the job starts at once")
        if is_generated(document) or workload.reference in taken:
            findings += map(document.locate, await _runtime_problems(client, workload, brought))
    if findings:
        raise RejectedError(findings)


async def read_runtimes(client: Client, workload: Workload) -> tuple[list[Json], bool]:
    """Return the runtimes that the workload could name, and whether the user may see them all."""
    namespace = workload.metadata.namespace
    lists = [await _list_if_allowed(client, resource, namespace) for resource in _runtime_kinds(workload)]
    return [runtime for found in lists for runtime in found or ()], None not in lists


def observed_with(manifests: Sequence[Json], namespace: str) -> Observed:
    """What a planner would see if there were only these objects and the built-in runtimes."""
    return Observed(datetime.now(UTC), FileLookup(manifests, namespace, Settings()))


async def _runtime_problems(client: Client, workload: Workload, brought: Sequence[Json]) -> list[Problem]:
    """Why the workload could not start on its runtime, once the objects in `brought` have been applied."""
    runtimes, sees_all = await read_runtimes(client, workload)
    if not sees_all or not _runtime_kinds(workload):
        return []
    kind = KINDS[workload.kind]
    observed = observed_with([*runtimes, *brought], workload.metadata.namespace)
    errors = [problem for problem in kind.check_references(workload, observed) if not problem.warning]
    if kind.long_running:
        return [problem for problem in errors if problem.reason in _UNUSABLE_SERVING_RUNTIME]
    return [
        _naming_choices(each, workload, runtimes) if each.reason == NOT_FOUND else each for each in errors
    ]


def _naming_choices(problem: Problem, job: Workload, runtimes: Sequence[Json]) -> Problem:
    """The operator's remedy is to wait for the runtime, which a job that was refused does not do."""
    choices = [
        f"{each['kind']}/{each['metadata']['name']}".removeprefix(f"{CLUSTER_TRAINING_RUNTIME.kind}/")
        for each in runtimes
    ]
    remedy = suggest(job.spec["runtimeRef"]["name"], choices) if choices else "create it first"
    return Problem(problem.path, problem.cause, remedy)


async def _mount_problems(client: Client, workload: Workload) -> list[Problem]:
    """A problem for each claim that `--mount` names and the namespace lacks."""
    flags = json.loads(workload.metadata.annotations.get(FLAGS.key, "{}"))
    wanted = dict.fromkeys(ClaimMount.parse(text).claim for text in flags.get("mount", ()))
    namespace = workload.metadata.namespace
    claims = await _list_if_allowed(client, CLAIM, namespace) if wanted else None
    if claims is None:
        return []
    names = [claim["metadata"]["name"] for claim in claims]
    return [
        Problem(
            (),
            f"--mount: there is no claim named {quoted(name)} in namespace {namespace}",
            suggest(name, names) if names else "create a PersistentVolumeClaim of that name first",
        )
        for name in wanted
        if name not in names
    ]


def _runtime_kinds(workload: Workload) -> Sequence[Resource]:
    if workload.kind == INFERENCE_SERVICE.kind:
        return RUNTIME, CLUSTER_RUNTIME
    return (TRAINING_RUNTIME, CLUSTER_TRAINING_RUNTIME) if workload.kind == TRAIN_JOB.kind else ()


async def _list_if_allowed(client: Client, resource: Resource, namespace: str) -> list[Json] | None:
    """None if the user may not see the kind. Empty if the cluster lacks it."""
    try:
        found, _ = await client.list_all(path_of(resource, namespace), Json, {})
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None if error.status == 403 else []
    return found
