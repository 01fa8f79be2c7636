"""The pages that change a deployed model: a form for an InferenceService, and the YAML of any kind.

Each carries the manifest that it started from. Only the difference is saved, so that what others have changed
in the meantime is kept.
"""

import asyncio
import difflib
import json
from collections.abc import Sequence

import msgspec
from aiohttp import web

from slipway.api.kserve import INFERENCE_SERVICE
from slipway.backends.edits import EditConflictError, manifest_of, save_edit
from slipway.client.client import ApiError
from slipway.errors import Finding, Problem
from slipway.kube.objects import SERVER_OWNED_METADATA, Json, Workload
from slipway.manifests.writer import dump_yaml
from slipway.registry.bundle import Bundle
from slipway.registry.kinds import KINDS
from slipway.ui.access import RequestRefusedError
from slipway.ui.model_fields import values_of
from slipway.ui.page_context import Form, PageContext, read_form
from slipway.ui.pages.model_form import fill
from slipway.ui.pages.subject import MODEL_PATH, page_of, require_same, subject_of
from slipway.ui.pages.submit import checked
from slipway.ui.pages.tokens import allow_callers_if_permitted

routes = web.RouteTableDef()


def has_form(manifest: Json) -> bool:
    """Whether it is an InferenceService, and well enough formed to fill in the fields."""
    if manifest["kind"] != INFERENCE_SERVICE.kind:
        return False
    try:
        values_of(manifest)
    except (AttributeError, KeyError, TypeError):
        return False
    return True


@routes.get(f"{MODEL_PATH}/edit")
async def ask_form(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    workload = await _editable(context)
    start = manifest_of(workload)
    if not has_form(start):
        raise web.HTTPSeeOther(page_of(context, workload, "/yaml"))
    form = Form(values_of(start) | _origin(workload) | {"intent": "preview"})
    return await _answer_form(context, workload, form)


@routes.post(f"{MODEL_PATH}/edit")
async def save_form(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    return await _answer_form(context, await _editable(context), await read_form(request))


async def _answer_form(context: PageContext, workload: Workload, form: Form) -> web.Response:
    start = _start_of(form, workload)
    if not has_form(start):
        raise RequestRefusedError(400, "this can be edited only as YAML")
    previewing = form["intent"] == "preview"
    form.values["namespace"] = workload.metadata.namespace
    filled = await fill(context, form, start, workload.metadata.namespace, is_new=False)
    if not previewing and not form.errors and await _save(context, workload, form, start, filled.manifest):
        if form["auth"] and not values_of(start).get("auth"):
            await allow_callers_if_permitted(context, workload)
        raise web.HTTPSeeOther(page_of(context, workload))
    return context.render(
        "edit.html",
        200 if previewing else 422,
        workload=workload,
        changes=_marked_lines(start, filled.manifest),
        **filled.shown,
    )


@routes.get(f"{MODEL_PATH}/yaml")
async def ask_yaml(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    workload = await _editable(context)
    form = Form(_origin(workload) | {"yaml": dump_yaml([manifest_of(workload)]), "intent": "preview"})
    return await _answer_yaml(context, workload, form)


@routes.post(f"{MODEL_PATH}/yaml")
async def save_yaml(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    return await _answer_yaml(context, await _editable(context), await read_form(request, verbatim=["yaml"]))


async def _answer_yaml(context: PageContext, workload: Workload, form: Form) -> web.Response:
    start = _start_of(form, workload)
    previewing = form["intent"] == "preview"
    bundle = await asyncio.to_thread(checked, form["yaml"])
    findings = bundle.findings + (_not_the_same_object(bundle, start) if bundle.valid else [])
    valid = all(finding.problem.warning for finding in findings)
    if valid and not previewing and await _save(context, workload, form, start, _written(bundle, start)):
        raise web.HTTPSeeOther(page_of(context, workload))
    return context.render(
        "edit_yaml.html",
        200 if previewing else 422,
        workload=workload,
        form=form,
        findings=sorted(findings, key=lambda finding: finding.line),
        valid=valid,
        has_form=has_form(start),
    )


def _not_the_same_object(bundle: Bundle, start: Json) -> list[Finding]:
    if bundle.others or len(bundle.workloads) != 1:
        cause = f"this must be the one {start['kind']}"
        return [Finding("YAML", 1, Problem((), cause, "add other objects with Submit YAML"))]
    document, _ = bundle.workloads[0]
    metadata = start["metadata"] | document.value["metadata"]
    paths = [("metadata", key) for key in ("name", "namespace") if metadata[key] != start["metadata"][key]]
    problems = [Problem(path, "cannot be changed", "deploy a copy with Submit YAML") for path in paths]
    for key in ("apiVersion", "kind"):
        if document.value[key] != start[key]:
            problems.append(Problem((key,), "cannot be changed", f"write {start[key]}"))
    return list(map(document.locate, problems))


def _written(bundle: Bundle, start: Json) -> Json:
    """What was typed, without the status and the server's fields that an exported object brings along."""
    document, _ = bundle.workloads[0]
    typed = document.value["metadata"]
    metadata = {key: value for key, value in typed.items() if key not in SERVER_OWNED_METADATA}
    identity = {key: start["metadata"][key] for key in ("name", "namespace")}
    return start | {"metadata": metadata | identity, "spec": document.value.get("spec", {})}


async def _editable(context: PageContext) -> Workload:
    workload = await subject_of(context)
    metadata = workload.metadata
    if not await context.cluster.may(
        "patch", KINDS[workload.kind].resource, metadata.namespace, metadata.name
    ):
        raise RequestRefusedError(403, f"you may not change {metadata.name}")
    return workload


def _origin(workload: Workload) -> dict[str, str]:
    return {"uid": workload.metadata.uid, "start": json.dumps(manifest_of(workload))}


def _start_of(form: Form, workload: Workload) -> Json:
    require_same(workload, form)
    try:
        return manifest_of(msgspec.json.decode(form["start"], type=Workload))
    except msgspec.DecodeError:
        raise RequestRefusedError(400, "the form cannot be read") from None


async def _save(context: PageContext, workload: Workload, form: Form, start: Json, manifest: Json) -> bool:
    """Return whether it was saved. If not, the form says why."""
    try:
        await save_edit(context.cluster.client, workload, start, manifest)
    except EditConflictError as error:
        form.mark("", f"{error}. Reload the page to start from what is there now")
    except ApiError as error:
        if error.status in (0, 401):
            raise
        form.mark("", f"the cluster refuses this: {error}")
    return not form.errors


def _marked_lines(before: Json, after: Json) -> Sequence[tuple[str, str]]:
    """Return the lines of both manifests, each with `+` if it is new, `-` if it goes, and else a space."""
    old = dump_yaml([before]).splitlines()
    new = dump_yaml([after]).splitlines()
    if old == new:
        return [(" ", line) for line in new]
    # The first three lines are the headings of the difference and of its only part.
    difference = list(difflib.unified_diff(old, new, n=len(old) + len(new), lineterm=""))[3:]
    return [(line[0], line[1:]) for line in difference]
