"""Plays the scheduler and a kubelet: each pod runs until a story ends it, and takes a moment to stop."""

import asyncio
from datetime import UTC, datetime

from slipway.kube.objects import POD, Resource
from tests.api.storm.admin import address
from tests.api.storm.auditor import holds, name, phase, uid
from tests.builders import exited, running

NODE = Resource("v1", "Node", "nodes", namespaced=False)


def _now():
    return datetime.now(UTC).replace(microsecond=0)


class Node:
    """Stands in for a node and its kubelet, since the storm has only a control plane."""

    def __init__(self, admin, auditor, chance):
        self._admin = admin
        self._auditor = auditor
        self._chance = chance
        self._started = set()
        self._stopped = set()

    async def run(self):
        async with asyncio.TaskGroup() as self._tasks:
            self._auditor.on_pod = self._look_at
            node = await self._admin.create(NODE, {"metadata": {"name": "node"}})
            while True:
                ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": _now().isoformat()}
                await self._admin.patch(NODE, node, {"status": {"conditions": [ready]}}, "/status")
                await asyncio.sleep(10)

    async def end(self, pod, code):
        if uid(pod) not in self._stopped:
            await self._report(pod, exited(code, pod["spec"]["containers"][0]["name"], at=_now()))

    def _look_at(self, pod):
        leaving = "deletionTimestamp" in pod["metadata"]
        seen, act = (self._stopped, self._stop) if leaving else (self._started, self._start)
        if uid(pod) not in seen:
            seen.add(uid(pod))
            self._tasks.create_task(act(pod))
        elif not leaving and phase(pod) == "Running" and not holds(pod, "Ready"):
            # The node controller says so of a node that it has not heard from, and a kubelet puts it right.
            self._tasks.create_task(self._report(pod, {"conditions": running()["conditions"]}))

    async def _start(self, pod):
        await asyncio.sleep(self._chance.uniform(0, 0.3))
        binding = {"metadata": {"name": name(pod), "uid": uid(pod)}, "target": {"name": "node"}}
        await self._admin.call("POST", f"{address(POD, pod)}/binding", binding, allow=[403, 404, 409])
        await self._report(pod, running(pod["spec"]["containers"][0]["name"]))

    async def _stop(self, pod):
        await asyncio.sleep(self._chance.uniform(0.1, 1))
        if phase(pod) == "Running":
            await self._report(pod, exited(143, pod["spec"]["containers"][0]["name"], at=_now()))
        await self._admin.delete(POD, pod, gracePeriodSeconds=0)

    async def _report(self, pod, status):
        await self._admin.patch(POD, pod, {"status": status}, "/status")
