"""The page of one job or model, and what can be done to it there."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from aiohttp import web

from slipway.backends.suspension import is_suspended, queue_of
from slipway.kube.objects import Pod
from slipway.planning import diagnosis
from slipway.registry.kinds import KINDS
from slipway.ui.access import RequestRefusedError
from slipway.ui.page_context import PageContext, read_form
from slipway.ui.pages.chat import ways_to_ask
from slipway.ui.pages.subject import PATH, subject_of
from slipway.ui.timeline import timeline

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


@routes.get(PATH)
async def show(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    workload = await subject_of(context)
    kind = KINDS[workload.kind]
    metadata = workload.metadata
    view = context.view
    detail = await view.detail(workload)
    return context.render(
        "workload.html",
        workload=workload,
        is_service=kind.long_running,
        detail=detail,
        run=metadata.uid if context.local else "",
        replicas=_replicas(detail.pods or ()),
        timeline=() if kind.long_running else timeline(workload, detail),
        events=list(reversed(detail.events or ()))[:_MOST_EVENTS],
        asking=await ways_to_ask(context, workload, detail.summary) if kind.long_running else None,
        suspended=is_suspended(workload),
        queue=queue_of(workload),
        may_edit=await view.may("patch", kind.resource, metadata.namespace, metadata.name),
        may_delete=await view.may("delete", kind.resource, metadata.namespace, metadata.name),
    )


@routes.post(PATH + "/{action:suspend|resume|delete}")
async def act(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    action = request.match_info["action"]
    backend = context.cluster.backend
    workload = await subject_of(context)
    kind = KINDS[workload.kind]
    metadata = workload.metadata
    if (await read_form(request))["uid"] != metadata.uid:
        raise RequestRefusedError(
            409, f"another {workload.kind} has taken the name {metadata.name}; nothing was changed"
        )
    if action == "delete":
        await backend.delete(workload, wait=False)
        raise web.HTTPSeeOther(context.link("/models" if kind.long_running else "/"))
    if action == "suspend":
        await backend.stop(workload, wait=False)
    else:
        await backend.resume(workload)
    raise web.HTTPSeeOther(context.link_to(workload.kind, metadata.namespace, metadata.name))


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
