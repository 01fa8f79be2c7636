"""Pasted YAML: checked as `slipway check` does, and applied as `slipway run --cluster` does."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from slipway.backends.cluster import ClusterBackend
from slipway.client.client import ApiError
from slipway.errors import Finding, RejectedError
from slipway.manifests.files import parse_manifests
from slipway.registry.bundle import Bundle, gather
from slipway.registry.wrappers.opening import open_wrappers
from slipway.ui.page_context import Form, PageContext, read_form

routes = web.RouteTableDef()


class _Receipts:
    """The `Watcher` of a submission. It keeps the notes that say what was applied."""

    def __init__(self) -> None:
        self.notes: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)

    def line(self, source: str, text: str) -> None:
        """Nothing is followed."""

    def ready(self, name: str, url: str) -> None:
        """Nothing is followed."""


def checked(text: str) -> Bundle:
    """Read and check YAML text as if it were a file."""
    bundle = gather(*parse_manifests("YAML", text.encode(errors="replace")), None)
    open_wrappers(bundle)
    return bundle


@routes.get("/submit")
async def ask(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    return _page(context, Form({"namespace": await context.form_namespace()}))


@routes.post("/submit")
async def send(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    form = await read_form(request, verbatim=["yaml"])
    bundle = await asyncio.to_thread(checked, form["yaml"])
    await asyncio.to_thread(bundle.warn_references)
    has_objects = bool(bundle.others or bundle.workloads)
    if form["intent"] == "preview":
        return _page(context, form, bundle.findings, valid=bundle.valid and has_objects)
    form.check_namespace()
    if bundle.valid and not has_objects:
        form.mark("yaml", "paste a job, or any other object")
    if form.errors or not bundle.valid:
        return _page(context, form, bundle.findings, 422)
    backend = ClusterBackend(context.cluster.client, form["namespace"])
    receipts = _Receipts()
    try:
        # A closed tab must not leave half of it applied.
        workloads = await asyncio.shield(backend.submit(bundle, receipts))
    except RejectedError as error:
        return _page(context, form, error.findings, 422)
    except ApiError as error:
        if not receipts.notes:
            raise
        form.mark("", "; ".join([str(error), *receipts.notes]))
        return _page(context, form, bundle.findings, 422)
    if len(workloads) == 1:
        raise web.HTTPSeeOther(
            context.link_to(workloads[0].kind, workloads[0].metadata.namespace, workloads[0].metadata.name)
        )
    return _page(context, form, bundle.findings, applied=receipts.notes)


def _page(
    context: PageContext,
    form: Form,
    findings: Sequence[Finding] = (),
    status: int = 200,
    *,
    valid: bool = False,
    applied: Sequence[str] = (),
) -> web.Response:
    ordered = sorted(findings, key=lambda each: each.line)
    return context.render("submit.html", status, form=form, findings=ordered, valid=valid, applied=applied)
