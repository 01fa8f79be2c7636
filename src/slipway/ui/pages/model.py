"""The page of one served model, and its buttons that retry a pod and steer a canary."""

import asyncio

from aiohttp import web

from slipway.backends.edits import manifest_of, save_edit
from slipway.backends.retries import retry_now, waits_to_retry
from slipway.backends.service_facts import ServiceFacts, facts_of, in_full
from slipway.kube.objects import POD, Workload
from slipway.manifests.writer import dump_yaml
from slipway.planning.summary import State, Summary
from slipway.ui.access import RequestRefusedError
from slipway.ui.canaries import canaries_of, promoted, rolled_back, with_share
from slipway.ui.connections import secrets_named_by
from slipway.ui.model_fields import number
from slipway.ui.page_context import PageContext, read_form
from slipway.ui.pages.asking import ways_to_ask
from slipway.ui.pages.connections import editable_connections
from slipway.ui.pages.subject import MODEL_PATH, page_of, require_same, subject_of
from slipway.ui.pages.submit import checked
from slipway.ui.pages.traffic import TrafficCard, traffic_of
from slipway.ui.pages.workload import common_values

routes = web.RouteTableDef()


@routes.get(MODEL_PATH)
async def show(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    workload = await subject_of(context)
    namespace = workload.metadata.namespace
    detail = await context.view.detail(workload)
    summary = detail.summary
    facts = facts_of(workload)
    asking, traffic = await asyncio.gather(
        ways_to_ask(context, workload, summary), _traffic(context, workload, summary, facts)
    )
    is_waiting = any(map(waits_to_retry, detail.pods or ()))
    return context.render(
        "model.html",
        **await common_values(context, workload, detail),
        state=_state_of(summary, facts),
        facts=facts,
        # The verdict tells of sleep, and canaries have a card.
        sentences=in_full(facts._replace(canaries=(), asleep=False)),
        asking=asking,
        traffic=traffic,
        canaries=canaries_of(workload),
        connections=await editable_connections(context, namespace, secrets_named_by(workload)),
        may_retry=is_waiting and await context.view.may("delete", POD, namespace),
        yaml=dump_yaml([manifest_of(workload)]),
    )


def _state_of(summary: Summary, facts: ServiceFacts) -> str:
    if summary.state is State.READY and facts.asleep:
        return "Asleep"
    return "Waking" if summary.state is State.READY and facts.waking else summary.state


async def _traffic(
    context: PageContext, workload: Workload, summary: Summary, facts: ServiceFacts
) -> TrafficCard | None:
    if not facts.has_gateway or summary.state in (State.STOPPED, State.INTERRUPTED):
        return None
    return await traffic_of(context, workload, number(summary.replicas, 0) or 0)


@routes.post(f"{MODEL_PATH}/retry")
async def retry(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    workload = await subject_of(context)
    require_same(workload, await read_form(request))
    await retry_now(context.cluster.client, workload, waits_to_retry)
    raise web.HTTPSeeOther(page_of(context, workload))


@routes.post(MODEL_PATH + "/canary/{action:share|promote|roll-back}")
async def steer(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    client = context.cluster.client
    workload = await subject_of(context)
    form = await read_form(request)
    require_same(workload, form)
    shown = (form["key"], form["revision"])
    canary = next((each for each in canaries_of(workload) if (each.key, each.name) == shown), None)
    # A status that is behind may name another revision than the one that the spec now holds.
    if canary is None or workload.status.get("observedGeneration") != workload.metadata.generation:
        raise RequestRefusedError(409, "the model has just been changed; look again before you decide")
    before = manifest_of(workload)
    action = request.match_info["action"]
    percent = number(form["percent"], 0, 100) if action == "share" else 0
    if percent is None:
        raise RequestRefusedError(400, "a share is a whole number from 0 to 100")
    if (action == "promote" or percent == 100) and not canary.ready:
        raise RequestRefusedError(409, f"{canary.name} is not ready, so it cannot take every request")
    if action == "share":
        after = with_share(before, canary, percent)
    else:
        after = promoted(before, canary) if action == "promote" else rolled_back(before, canary)
    if errors := [each.problem for each in checked(dump_yaml([after])).findings if not each.problem.warning]:
        raise RequestRefusedError(409, f"nothing was changed, because of {errors[0]}")
    await save_edit(client, workload, before, after, is_strict=True)
    raise web.HTTPSeeOther(page_of(context, workload))
