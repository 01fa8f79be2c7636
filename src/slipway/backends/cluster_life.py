"""Waits for, stops and resumes a workload on a cluster."""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack

from slipway.backends.base import Note
from slipway.backends.pods import own_pods_in_order, pod_selector
from slipway.backends.suspension import is_stopped, is_suspended, queue_of
from slipway.backends.watching import by_name, watch_until
from slipway.client.client import FIELD_MANAGER, ApiError, Client, path_of
from slipway.errors import UserError
from slipway.kube.objects import POD, Workload
from slipway.kube.pods import Pod
from slipway.planning.summary import State
from slipway.registry.kinds import KINDS
from slipway.registry.summaries import summarize

_FIRST_STATUS_SECONDS = 10


async def wait(client: Client, workload: Workload, note: Note) -> tuple[Workload, str]:
    """Return the workload as it was last seen and, if it will not come to its end, why not."""
    last_message = ""

    def is_done(current: Workload) -> bool:
        nonlocal last_message
        if _has_arrived(current) or is_stopped(current):
            return True
        message = summarize(current).message
        if current.status and message != last_message:
            last_message = message
            note(f"{current.kind} {current.metadata.name}: {message}")
        return False

    def note_if_no_status() -> None:
        if not (last_message or workload.status):
            note(f"no operator has looked at {workload.metadata.name} yet; is Slipway running?")

    with ExitStack() as stack:
        stack.callback(asyncio.get_running_loop().call_later(_FIRST_STATUS_SECONDS, note_if_no_status).cancel)
        latest = await _watch(client, workload, is_done)
    if latest is None:
        return workload, "was deleted before it finished"
    return latest, "" if _has_arrived(latest) else "was stopped"


def _has_arrived(workload: Workload) -> bool:
    summary = summarize(workload)
    if KINDS[workload.kind].long_running:
        return bool(summary.url or summary.failed) and not is_suspended(workload)
    return summary.settled


async def stop(client: Client, workload: Workload, *, wait: bool) -> None:
    summary = summarize(workload)
    if summary.lingering:
        name = workload.metadata.name
        raise UserError(f"{name} has succeeded, and cannot be suspended; `slipway delete` ends its last pods")
    if summary.finished:
        return
    await _set_suspended(client, workload, True)
    if not wait:
        return
    # Until the operator has seen the change, it may still be creating pods.
    latest = await _watch(client, workload, _has_taken_in_the_stop)
    if latest and not is_suspended(latest):
        raise UserError(f"someone resumed {workload.metadata.name} before it had stopped")
    await until_pods_have_ended(client, workload)


def _has_taken_in_the_stop(workload: Workload) -> bool:
    summary = summarize(workload)
    return summary.state in (State.SUSPENDED, State.STOPPED) or summary.finished or not is_suspended(workload)


async def resume(client: Client, workload: Workload) -> Workload:
    if (summary := summarize(workload)).finished:
        ended = f"{workload.metadata.name} has already {summary.state.lower()}"
        raise UserError(f"{ended}; `slipway run --replace` starts it anew")
    return await _set_suspended(client, workload, False)


async def _set_suspended(client: Client, workload: Workload, suspended: bool) -> Workload:
    if queue := queue_of(workload):
        raise ApiError(409, f"Kueue suspends and resumes it, in the queue {queue}; nothing was changed")
    kind = KINDS[workload.kind]
    metadata = workload.metadata
    patch = kind.suspension(workload, suspended)
    # A UID cannot change, so the server refuses the patch if another object has taken the name.
    patch["metadata"] = patch.get("metadata", {}) | {"uid": metadata.uid}
    return await client.request(
        "PATCH",
        path_of(kind.written_as(workload), metadata.namespace, metadata.name),
        Workload,
        body=patch,
        params={"fieldManager": f"{FIELD_MANAGER}-user"},
        content_type="application/merge-patch+json",
    )


async def until_pods_have_ended(client: Client, workload: Workload) -> None:
    """Wait until none of the workload's pods can write to a claim any more."""

    def have_ended(pods: list[Pod]) -> bool:
        return all(pod.ended for pod in own_pods_in_order(pods, workload))

    await watch_until(client, POD, Pod, workload.metadata.namespace, pod_selector(workload), have_ended)


async def until_gone(client: Client, workload: Workload) -> None:
    await _watch(client, workload, lambda current: False)


async def _watch(client: Client, workload: Workload, is_done: Callable[[Workload], bool]) -> Workload | None:
    """Return the workload once `is_done` accepts it, or None once it has gone."""
    metadata = workload.metadata

    def itself(found: list[Workload]) -> Workload | None:
        return next((each for each in found if each.metadata.uid == metadata.uid), None)

    def is_over(found: list[Workload]) -> bool:
        current = itself(found)
        return current is None or is_done(current)

    resource = KINDS[workload.kind].resource
    return itself(
        await watch_until(client, resource, Workload, metadata.namespace, by_name(metadata), is_over)
    )
