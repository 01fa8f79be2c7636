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
from slipway.install.names import DEPLOYMENTS, NAME, title
from slipway.install.take_over import Handover
from slipway.kube.objects import LEASE, POD, Json
from slipway.operator import jobset_stand_in

_POLL_SECONDS = 0.2


class StalledError(Exception):
    """What we waited for did not happen in time."""


class Rollout:
    """Makes planned changes in a safe order, within `seconds`. It calls `done` after each change."""

    def __init__(
        self, client: Client, seconds: int, done: Callable[[Change], None], note: Callable[[str], None]
    ) -> None:
        self._client = client
        self._deadline = monotonic() + seconds
        self._done = done
        self._note = note

    async def take_over(self, handover: Handover) -> None:
        for deployment in handover.stopped:
            await self._wait_while(partial(self._not_stopped, deployment))
        for change in handover.changes:
            if change.wanted:
                await send(self._client, change, {})
                self._done(change)
            else:
                await self._remove(change)

    async def install(self, changes: Sequence[Change], *, wait: bool) -> None:
        applied = [change for change in changes if change.wanted]
        crds = [change.subject for change in applied if change.subject["kind"] == CRD.kind]
        for change in applied:
            if change.subject["kind"] == "Deployment":
                # An operator that starts before its kinds are served has to back off and ask again.
                for crd in crds:
                    await self._wait_while(partial(self._not_established, crd))
            if change.subject["metadata"]["name"] == JOB_SETS:
                await jobset_stand_in.create(self._client)
            elif change.action != "unchanged":
                await send(self._client, change, {})
            self._done(change)
        for change in applied:
            if wait and change.subject["kind"] == "Deployment":
                await self._wait_while(partial(self._not_ready, change.subject))
        # Last, since the old operator needs its rights until the new one has taken over.
        for change in changes:
            if not change.wanted:
                await self._remove(change)

    async def uninstall(self, changes: Sequence[Change]) -> None:
        for change in changes:
            if change.subject["kind"] == "Deployment":
                await self._remove(change)
        # While it runs, the operator would put back what it supplies.
        await self._wait_while(self._still_running)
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

    async def _wait_while(self, obstacle: Callable[[], Awaitable[str]]) -> None:
        """Poll until `obstacle` returns an empty text. Until then, its text says what is being waited for."""
        reported = set()
        while cause := await obstacle():
            if monotonic() > self._deadline:
                raise StalledError(cause)
            if cause not in reported:
                reported.add(cause)
                self._note(f"waiting: {cause}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _not_established(self, crd: Json) -> str:
        live = await self._client.request("GET", address(crd), Json)
        conditions = {condition["type"]: condition for condition in live["status"].get("conditions") or ()}
        if conditions.get("Established", {}).get("status") == "True":
            return ""
        causes = [condition["message"] for condition in conditions.values() if condition["status"] == "False"]
        return ": ".join([f"{title(crd)} is not served yet", *causes[:1]])

    async def _not_ready(self, deployment: Json) -> str:
        live = await self._client.request("GET", address(deployment), Json)
        status = live["status"]
        wanted = live["spec"]["replicas"]
        counts = {status.get(name, 0) for name in ("replicas", "updatedReplicas", "availableReplicas")}
        if status.get("observedGeneration") == live["metadata"]["generation"] and counts == {wanted}:
            return ""
        causes = [
            condition["message"]
            for condition in status.get("conditions", ())
            if condition["type"] == "ReplicaFailure"
        ]
        labels = INSTALLED | live["spec"]["selector"]["matchLabels"]
        pods = await inventory.find(self._client, [POD], labels, live["metadata"]["namespace"])
        causes += filter(None, map(_why_not_started, pods))
        subject = DEPLOYMENTS[live["metadata"]["name"]]
        return ": ".join([f"the {subject} is not ready", *causes[:1]])

    async def _still_running(self) -> str:
        pods = await inventory.find(self._client, [POD], INSTALLED)
        return _first_running([pod for pod in pods if pod["spec"].get("serviceAccountName") == NAME])

    async def _not_stopped(self, deployment: Json) -> str:
        labels = deployment["spec"]["selector"].get("matchLabels")
        namespace = deployment["metadata"]["namespace"]
        labels = labels or deployment["spec"]["template"]["metadata"]["labels"]
        pods = await inventory.find(self._client, [POD], labels, namespace)
        return _first_running([pod for pod in pods if not inventory.is_ours(pod)])


def _first_running(pods: Sequence[Json]) -> str:
    running = [pod for pod in pods if pod["status"].get("phase") not in ("Succeeded", "Failed")]
    return f"{title(running[0])} has not stopped" if running else ""


def _why_not_started(pod: Json) -> str:
    status = pod["status"]
    states = [container["state"].get("waiting") for container in status.get("containerStatuses", ())]
    states += [
        condition
        for condition in status.get("conditions", ())
        if condition["type"] == "PodScheduled" and "reason" in condition
    ]
    state = next(filter(None, states), None)
    if state is None:
        return ""
    return ": ".join(filter(None, [title(pod), state.get("reason"), state.get("message")]))
