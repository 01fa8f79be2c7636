"""Pasted YAML: checked as `slipway check` does, and applied as `slipway run --cluster` does."""

import asyncio
from collections.abc import Sequence

from aiohttp import web

from slipway.backends.submit import submit
from slipway.client.client import ApiError
from slipway.errors import Finding, RejectedError
from slipway.manifests.files import parse_manifests
from slipway.registry.bundle import Bundle, gather
from slipway.ui.page_context import Form, PageContext, read_form

routes = web.RouteTableDef()


def checked(text: str) -> Bundle:
    return gather(*parse_manifests("YAML", text.encode(errors="replace")), None)


@routes.get("/submit")
async def ask(request: web.Request) -> web.Response:
    visit = await PageContext.of(request)
    return _page(visit, Form({"namespace": await visit.target()}))


@routes.post("/submit")
async def send(request: web.Request) -> web.Response:
    visit = await PageContext.of(request)
    form = await read_form(request, verbatim=["yaml"])
    bundle = await asyncio.to_thread(checked, form["yaml"])
    await asyncio.to_thread(bundle.warn_references)
    documents = [*bundle.others, *(document for document, _ in bundle.workloads)]
    if form["intent"] == "preview":
        return _page(visit, form, bundle.findings, valid=bundle.valid and bool(documents))
    form.check_namespace()
    if bundle.valid and not documents:
        form.mark("yaml", "paste a job, or any other object")
    if form.errors or not bundle.valid:
        return _page(visit, form, bundle.findings, 422)
    receipts: list[str] = []
    try:
        # A closed tab must not leave half of it applied.
        workloads = await asyncio.shield(
            submit(visit.cluster.client, documents, form["namespace"], receipts.append)
        )
    except RejectedError as error:
        return _page(visit, form, error.findings, 422)
    except ApiError as error:
        if not receipts:
            raise
        form.mark("", "; ".join([str(error), *receipts]))
        return _page(visit, form, bundle.findings, 422)
    if len(workloads) == 1:
        raise web.HTTPSeeOther(
            visit.link_to(workloads[0].kind, workloads[0].metadata.namespace, workloads[0].metadata.name)
        )
    return _page(visit, form, bundle.findings, applied=receipts)


def _page(
    visit: PageContext,
    form: Form,
    findings: Sequence[Finding] = (),
    status: int = 200,
    *,
    valid: bool = False,
    applied: Sequence[str] = (),
) -> web.Response:
    ordered = sorted(findings, key=lambda each: each.line)
    return visit.render("submit.html", status, form=form, findings=ordered, valid=valid, applied=applied)
