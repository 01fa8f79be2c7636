"""The page of one job, and what can be done to a job or a model on its page."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from aiohttp import web

from slipway.backends.rerun import run_again
from slipway.backends.suspension import is_suspended, queue_of
from slipway.kube.objects import Workload
from slipway.kube.pods import Pod
from slipway.planning import diagnosis
from slipway.registry.kinds import KINDS
from slipway.ui.access import RequestRefusedError
from slipway.ui.page_context import PageContext, read_form
from slipway.ui.pages.subject import JOB_PATH, PATH, subject_of
from slipway.ui.timeline import timeline
from slipway.ui.view import Detail

_MOST_REPLICAS = 64
_MOST_EVENTS = 50

routes = web.RouteTableDef()


class ReplicaRow(NamedTuple):
    """One pod in the table of a workload's replicas."""

    name: str
    state: str
    restarts: int
    created: datetime | None
    # Why it failed or is stuck. Empty if it is fine.
    note: str


@routes.get(JOB_PATH)
async def show(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    workload = await subject_of(context)
    detail = await context.view.detail(workload)
    return context.render(
        "workload.html",
        **await common_values(context, workload, detail),
        timeline=timeline(workload, detail),
        may_create=await context.view.may(
            "create", KINDS[workload.kind].resource, workload.metadata.namespace
        ),
    )


@routes.post(f"{JOB_PATH}/again")
async def again(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    client = context.cluster.client
    copy = await run_again(client, await _subject_of_form(context))
    raise web.HTTPSeeOther(context.link_to(copy.kind, copy.metadata.namespace, copy.metadata.name))


async def common_values(context: PageContext, workload: Workload, detail: Detail) -> dict[str, Any]:
    """Return what the pages of a job and of a model both show: the heading, replicas, logs and events."""
    resource = KINDS[workload.kind].resource
    metadata = workload.metadata
    return {
        "workload": workload,
        "detail": detail,
        "run": metadata.uid if context.local else "",
        "replicas": _replicas(detail.pods or ()),
        "events": list(reversed(detail.events or ()))[:_MOST_EVENTS],
        "suspended": is_suspended(workload),
        "queue": queue_of(workload),
        "may_edit": await context.view.may("patch", resource, metadata.namespace, metadata.name),
        "may_delete": await context.view.may("delete", resource, metadata.namespace, metadata.name),
    }


@routes.post(PATH + "/{action:suspend|resume|delete}")
async def act(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    action = request.match_info["action"]
    backend = context.cluster.backend
    workload = await _subject_of_form(context)
    kind = KINDS[workload.kind]
    metadata = workload.metadata
    if action == "delete":
        await backend.delete(workload, wait=False)
        raise web.HTTPSeeOther(context.link("/models" if kind.long_running else "/"))
    if action == "suspend":
        await backend.stop(workload, wait=False)
    else:
        await backend.resume(workload)
    raise web.HTTPSeeOther(context.link_to(workload.kind, metadata.namespace, metadata.name))


async def _subject_of_form(context: PageContext) -> Workload:
    workload = await subject_of(context)
    if (await read_form(context.request))["uid"] != workload.metadata.uid:
        raise RequestRefusedError(
            409, f"another {workload.kind} has taken the name {workload.metadata.name}; nothing was changed"
        )
    return workload


def _replicas(pods: Sequence[Pod]) -> list[ReplicaRow]:
    replicas = list(map(_replica, pods))
    if len(replicas) > _MOST_REPLICAS:
        # Not all will be shown, so those in trouble go first.
        replicas.sort(key=lambda replica: not replica.note)
    return replicas[:_MOST_REPLICAS]


def _replica(pod: Pod) -> ReplicaRow:
    metadata = pod.metadata
    restarts = sum(container.restart_count for container in pod.containers)
    note = _trouble_of(pod).removeprefix(f"{metadata.name} ")
    return ReplicaRow(metadata.name, _state_of(pod), restarts, metadata.creation_timestamp, note)


def _state_of(pod: Pod) -> str:
    if pod.metadata.deletion_timestamp:
        return "Terminating"
    if pod.status.phase == "Running" and not pod.ready:
        return "NotReady"
    return pod.status.phase


def _trouble_of(pod: Pod) -> str:
    if pod.status.phase == "Failed":
        return diagnosis.failure_of(pod).cause
    trouble = None if pod.ended else diagnosis.trouble(pod)
    return trouble.message if trouble else ""
