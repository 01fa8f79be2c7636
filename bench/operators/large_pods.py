"""The operator's peak memory while it creates a job of very large pods, and when it restarts among them."""

import asyncio
import json

from bench.operators import trials, workloads
from bench.operators.api import Api
from bench.operators.plane import peak_mib
from bench.operators.trials import Figures, TrialSetup
from slipway.kube.objects import Json
from tests import builders

# With the rest of the pod, this stays under Slipway's limit of 1 MiB. Linux refuses a variable over 128 KiB.
_VARIABLES = 10
_BYTES_IN_EACH = 100_000
_PATIENCE = 3600


def large_job(name: str, replicas: int) -> Json:
    """A PyTorchJob whose every pod takes 1 MB."""
    env = [{"name": f"PART_{number}", "value": "x" * _BYTES_IN_EACH} for number in range(_VARIABLES)]
    # One role, since etcd would refuse a job with two such templates.
    return builders.job(name=name, Worker=builders.role(replicas, "Never", env=env))


async def _count_pods(api: Api) -> int:
    page = json.loads(await api.send("GET", f"{trials.PODS}?limit=1"))
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


async def restart_among(stage: TrialSetup, pods: int) -> Figures:
    api = stage.api
    contender = await stage.enter()
    replicas = stage.scaled(pods)
    job = large_job("large", replicas)
    job["metadata"]["namespace"] = workloads.NAMESPACE
    await api.create(job)

    # A watch would have the server send each pod once more. The warm-up left two.
    async with asyncio.timeout(_PATIENCE):
        while await _count_pods(api) < replicas + 2:  # noqa: ASYNC110
            await asyncio.sleep(1)
    await trials.rest(contender)
    creating = peak_mib(contender.pid)

    contender.stop()
    probes = await api.watch(trials.PODS)
    await contender.submit([probe := workloads.job("probe", 2)])
    await asyncio.to_thread(contender.start)
    # No job is planned before all of the pods have been listed.
    await probes.last_of(probe.names("Pod"))
    await trials.rest(contender)
    return {"peak MiB, restarting": peak_mib(contender.pid), "peak MiB, creating": creating}
