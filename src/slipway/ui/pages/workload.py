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
        suspended=_already_has(to_json(workload), kind.suspension(workload, True)),
        queue=_queue_of(workload),
        may_edit=await view.may("patch", kind.resource, metadata.namespace, metadata.name),
        may_delete=await view.may("delete", kind.resource, metadata.namespace, metadata.name),
    )


@routes.post(PATH + "/{action:suspend|resume|delete}")
async def act(request: web.Request) -> web.Response:
    context = await PageContext.of(request)
    action = request.match_info["action"]
    client = context.cluster.client
    workload = await subject_of(context)
    kind = KINDS[workload.kind]
    metadata = workload.metadata
    if (await read_form(request))["uid"] != metadata.uid:
        raise RequestRefusedError(
            409, f"another {workload.kind} has taken the name {metadata.name}; nothing was changed"
        )
    path = path_of(kind.written_as(workload), metadata.namespace, metadata.name)
    if action == "delete":
        await client.delete(path, metadata.uid)
        raise web.HTTPSeeOther(context.link("/models" if kind.long_running else "/"))
    if queue := _queue_of(workload):
        raise RequestRefusedError(
            409, f"Kueue suspends and resumes it, in the queue {queue}; nothing was changed"
        )
    patch = kind.suspension(workload, action == "suspend")
    # A UID cannot change, so the server refuses the patch if another object has taken the name.
    patch["metadata"] = patch.get("metadata", {}) | {"uid": metadata.uid}
    await client.request(
        "PATCH",
        path,
        Workload,
        body=patch,
        params={"fieldManager": f"{FIELD_MANAGER}-ui"},
        content_type="application/merge-patch+json",
    )
    raise web.HTTPSeeOther(context.link_to(workload.kind, metadata.namespace, metadata.name))


def _queue_of(workload: Workload) -> str:
    """Return a job's Kueue queue. Kueue would undo the suspension of a job, but not the stop of a model."""
    return "" if KINDS[workload.kind].long_running else workload.metadata.labels.get(KUEUE_LABEL, "")


def _already_has(fields: Any, patch: Json | Any) -> bool:
    """Whether the fields already have every value that the merge patch would set."""
    if isinstance(patch, dict):
        return isinstance(fields, dict) and all(
            _already_has(fields.get(key), each) for key, each in patch.items()
        )
    return str(fields).lower() == str(patch).lower()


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
