"""The page of one job or model, and what can be done to it there."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from aiohttp import web

from slipway.api.kubeflow import KUEUE_LABEL
from slipway.client.client import FIELD_MANAGER, path_of
from slipway.kube.objects import Json, Pod, Workload, to_json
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
    name: str
    state: str
    restarts: int
    created: datetime | None
    note: str


@routes.get(PATH)
async def show(request: web.Request) -> web.Response:
    visit = await PageContext.of(request)
    workload = await subject_of(visit)
    kind = KINDS[workload.kind]
    metadata = workload.metadata
    backend = visit.backend
    detail = await backend.detail(workload)
    return visit.render(
        "workload.html",
        workload=workload,
        serves=kind.long_running,
        detail=detail,
        run=metadata.uid if visit.local else "",
        replicas=_replicas(detail.pods or ()),
        timeline=() if kind.long_running else timeline(workload, detail),
        events=list(reversed(detail.events or ()))[:_MOST_EVENTS],
        asking=await ways_to_ask(visit, workload, detail.summary) if kind.long_running else None,
        suspended=_holds(to_json(workload), kind.suspension(workload, True)),
        queue=_queue_of(workload),
        may_edit=await backend.may("patch", kind.resource, metadata.namespace, metadata.name),
        may_delete=await backend.may("delete", kind.resource, metadata.namespace, metadata.name),
    )


@routes.post(PATH + "/{action:suspend|resume|delete}")
async def act(request: web.Request) -> web.Response:
    visit = await PageContext.of(request)
    action = request.match_info["action"]
    client = visit.cluster.client
    workload = await subject_of(visit)
    kind = KINDS[workload.kind]
    metadata = workload.metadata
    if (await read_form(request))["uid"] != metadata.uid:
        raise RequestRefusedError(
            409, f"another {workload.kind} has taken the name {metadata.name}; nothing was changed"
        )
    path = path_of(kind.written_as(workload), metadata.namespace, metadata.name)
    if action == "delete":
        await client.delete(path, metadata.uid)
        raise web.HTTPSeeOther(visit.link("/models" if kind.long_running else "/"))
    if queue := _queue_of(workload):
        raise RequestRefusedError(
            409, f"Kueue suspends and resumes it, in the queue {queue}; nothing was changed"
        )
    patch = kind.suspension(workload, action == "suspend")
    # A UID cannot change, so the server refuses this for a namesake.
    patch["metadata"] = patch.get("metadata", {}) | {"uid": metadata.uid}
    await client.request(
        "PATCH",
        path,
        Workload,
        body=patch,
        params={"fieldManager": f"{FIELD_MANAGER}-ui"},
        content_type="application/merge-patch+json",
    )
    raise web.HTTPSeeOther(visit.link_to(workload.kind, metadata.namespace, metadata.name))


def _queue_of(workload: Workload) -> str:
    """Kueue would undo a job's suspension or resumption. It leaves alone what stops a model."""
    return "" if KINDS[workload.kind].long_running else workload.metadata.labels.get(KUEUE_LABEL, "")


def _holds(fields: Any, patch: Json | Any) -> bool:
    if isinstance(patch, dict):
        return isinstance(fields, dict) and all(_holds(fields.get(key), each) for key, each in patch.items())
    return str(fields).lower() == str(patch).lower()


def _replicas(pods: Sequence[Pod]) -> list[ReplicaRow]:
    replicas = list(map(_replica, pods))
    if len(replicas) > _MOST_REPLICAS:
        replicas.sort(key=lambda each: not each.note)
    return replicas[:_MOST_REPLICAS]


def _replica(pod: Pod) -> ReplicaRow:
    metadata = pod.metadata
    phase = pod.status.phase
    trouble = None if pod.ended else diagnosis.trouble(pod)
    note = diagnosis.failure_of(pod).cause if phase == "Failed" else trouble.message if trouble else ""
    state = (
        "Terminating"
        if metadata.deletion_timestamp
        else "NotReady"
        if phase == "Running" and not pod.ready
        else phase
    )
    restarts = sum(each.restart_count for each in pod.containers)
    return ReplicaRow(
        metadata.name, state, restarts, metadata.creation_timestamp, note.removeprefix(f"{metadata.name} ")
    )
