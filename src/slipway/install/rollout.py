"""Carries changes out, and waits for the cluster to follow."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from time import monotonic

from slipway.api.jobset_stand_in import CRD, JOB_SETS
from slipway.client.client import Client, path_of
from slipway.install import inventory
from slipway.install.changes import Change, send
from slipway.install.inventory import INSTALLED, address
from slipway.install.names import DASHBOARD_NAME, NAME, title
from slipway.install.take_over import Handover
from slipway.kube.objects import LEASE, POD, Json
from slipway.operator import jobset_stand_in

_POLL_SECONDS = 0.2


class StalledError(Exception):
    """What we waited for did not happen in time."""


class Rollout:
    def __init__(
        self, client: Client, seconds: int, done: Callable[[Change], None], note: Callable[[str], None]
    ) -> None:
        self._client = client
        self._deadline = monotonic() + seconds
        self._done = done
        self._note = note

    async def take_over(self, handover: Handover) -> None:
        for deployment in handover.stopped:
            await self._until(partial(self._not_stopped, deployment))
        for change in handover.changes:
            if change.wanted:
                await send(self._client, change, {})
                self._done(change)
            else:
                await self._remove(change)

    async def install(self, changes: Sequence[Change], *, wait: bool) -> None:
        applied = [each for each in changes if each.wanted]
        for change in applied:
            if change.subject["kind"] == "Deployment":
                # An operator that starts before its kinds are served has to back off and ask again.
                for crd in (each.subject for each in applied if each.subject["kind"] == CRD.kind):
                    await self._until(partial(self._not_established, crd))
            if change.subject["metadata"]["name"] == JOB_SETS:
                await jobset_stand_in.create(self._client)
            elif change.action != "unchanged":
                await send(self._client, change, {})
            self._done(change)
        for change in applied:
            if wait and change.subject["kind"] == "Deployment":
                await self._until(partial(self._not_ready, change.subject))
        # Last, since the old operator needs its rights until the new one has taken over.
        for change in changes:
            if not change.wanted:
                await self._remove(change)

    async def uninstall(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.subject["kind"] == "Deployment":
                await self._remove(change)
        # While it runs, the operator would put back what it supplies.
        await self._until(self._still_running)
        for change in changes:
            if change.subject["kind"] == "ServiceAccount":
                await self._remove_lease(change.subject["metadata"]["namespace"])
            if change.subject["kind"] != "Deployment":
                await self._remove(change)

    async def _remove(self, change: Change) -> None:
        await inventory.remove(self._client, change.subject)
        self._done(change)

    async def _remove_lease(self, namespace: str) -> None:
        path = path_of(LEASE, namespace, NAME)
        if lease := await self._client.get(path, Json):
            await self._client.delete(path, lease["metadata"]["uid"])

    async def _until(self, obstacle: Callable[[], Awaitable[str]]) -> None:
        said = set()
        while cause := await obstacle():
            if monotonic() > self._deadline:
                raise StalledError(cause)
            if cause not in said:
                said.add(cause)
                self._note(f"waiting: {cause}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _not_established(self, crd: Json) -> str:
        live = await self._client.request("GET", address(crd), Json)
        conditions = {each["type"]: each for each in live["status"].get("conditions") or ()}
        if conditions.get("Established", {}).get("status") == "True":
            return ""
        causes = [each["message"] for each in conditions.values() if each["status"] == "False"]
        return ": ".join([f"{title(crd)} is not served yet", *causes[:1]])

    async def _not_ready(self, deployment: Json) -> str:
        live = await self._client.request("GET", address(deployment), Json)
        status = live["status"]
        wanted = live["spec"]["replicas"]
        counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas")}
        if status.get("observedGeneration") == live["metadata"]["generation"] and counts == {wanted}:
            return ""
        causes = [it["message"] for it in status.get("conditions", ()) if it["type"] == "ReplicaFailure"]
        labels = INSTALLED | live["spec"]["selector"]["matchLabels"]
        pods = await inventory.find(self._client, [POD], labels, live["metadata"]["namespace"])
        causes += filter(None, map(_trouble, pods))
        subject = "dashboard" if live["metadata"]["name"] == DASHBOARD_NAME else "operator"
        return ": ".join([f"the {subject} is not ready", *causes[:1]])

    async def _still_running(self) -> str:
        pods = await inventory.find(self._client, [POD], INSTALLED)
        return _first_running([each for each in pods if each["spec"].get("serviceAccountName") == NAME])

    async def _not_stopped(self, deployment: Json) -> str:
        labels = deployment["spec"]["selector"].get("matchLabels")
        namespace = deployment["metadata"]["namespace"]
        labels = labels or deployment["spec"]["template"]["metadata"]["labels"]
        pods = await inventory.find(self._client, [POD], labels, namespace)
        return _first_running([each for each in pods if not inventory.is_ours(each)])


def _first_running(pods: Sequence[Json]) -> str:
    running = [each for each in pods if each["status"].get("phase") not in ("Succeeded", "Failed")]
    return f"{title(running[0])} has not stopped" if running else ""


def _trouble(pod: Json) -> str:
    status = pod["status"]
    states = [each["state"].get("waiting") for each in status.get("containerStatuses", ())]
    states += [it for it in status.get("conditions", ()) if it["type"] == "PodScheduled" and "reason" in it]
    for state in filter(None, states):
        return ": ".join(filter(None, [title(pod), state.get("reason"), state.get("message")]))
    return ""
