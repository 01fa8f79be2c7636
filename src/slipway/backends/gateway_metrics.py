"""Reads the metrics of a service's gateway, from its pods or from a local run's process."""

import asyncio

import aiohttp

from slipway.backends.pods import pod_selector
from slipway.client.client import ApiError, Client, path_of, read_short
from slipway.kube.objects import POD, Workload
from slipway.kube.pods import Pod
from slipway.local.ports import LOOPBACK
from slipway.local.store import Run
from slipway.traffic.table import ADMIN_PORT

_LIMITS = aiohttp.ClientTimeout(total=5)


async def of_pods(client: Client, workload: Workload) -> dict[str, str]:
    namespace = workload.metadata.namespace
    selector = {"labelSelector": f"{pod_selector(workload)['labelSelector']},component=gateway"}
    pods, _ = await client.list_all(path_of(POD, namespace), Pod, selector)

    async def read(pod: str) -> str:
        path = f"{path_of(POD, namespace, pod)}:{ADMIN_PORT}/proxy/metrics"
        async with client.open("GET", path, limits=_LIMITS, waits_out_errors=False) as response:
            return (await read_short(response)).decode(errors="replace")

    names = [pod.metadata.name for pod in pods if pod.ready]
    return dict(zip(names, await asyncio.gather(*map(read, names)), strict=True))


async def of_run(run: Run) -> dict[str, str]:
    port = run.gateway_port
    if port is None or not run.is_live():
        return {}
    try:
        async with aiohttp.request("GET", f"http://{LOOPBACK}:{port}/metrics", timeout=_LIMITS) as response:
            return {"gateway": (await read_short(response)).decode(errors="replace")}
    except (aiohttp.ClientError, TimeoutError):
        raise ApiError(0, "the gateway does not answer") from None
