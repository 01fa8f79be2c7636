"""One measurement each, of one contender, on a control plane that nothing else has used."""

import asyncio
import json
import math
import os
import statistics
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cache

from bench.operators import workloads
from bench.operators.api import Api, Watch, at_rate, collection, in_parallel, path_of
from bench.operators.contenders import CONTENDERS, Contender, RawClient, Slipway
from bench.operators.plane import Plane, await_rest, cpu_of, cpu_seconds, machine_cpu_seconds, peak_mib
from bench.operators.workloads import NAMESPACE, Work
from slipway.kube.objects import Json
from tests import builders

Figures = dict[str, float]

PODS = collection("v1", "Pod", NAMESPACE)
JOBS = collection("kubeflow.org/v1", "PyTorchJob", NAMESPACE)
# How far a burst has come when each small job is submitted.
_SMALL_JOBS_AT = (0.1, 0.35, 0.6)
_ENDS_A_SECOND = 25
_POD_EVENTS_A_SECOND = 200


@dataclass(frozen=True)
class TrialSetup:
    """What one round of a trial works with: the control plane, a client, the contender and the scale."""

    plane: Plane
    api: Api
    stack: ExitStack
    name: str
    scale: float

    def scaled(self, full: int) -> int:
        return max(round(full * self.scale), 2)

    async def start(self, *, controllers: bool) -> Contender:
        await self.api.add_namespace(NAMESPACE)
        contender = CONTENDERS[self.name](self.plane, self.api, self.stack)
        if controllers:
            self.plane.start_controllers()
        return contender

    async def enter(self, *, controllers: bool = False) -> Contender:
        """Start the contender, and let it make one job, so that nothing is measured cold."""
        contender = await self.start(controllers=controllers)
        pods = await self.api.watch(PODS)
        slices = await self.api.watch(collection("discovery.k8s.io/v1", "EndpointSlice", NAMESPACE))
        await contender.submit([workloads.job("warm-up", 2, workloads.SHARED)])
        await asyncio.wait_for(_last_of(pods, 2), 60)
        if controllers:
            # The controller manager starts its watches last, and may pause before that.
            await asyncio.wait_for(_last_of(slices, 1), 60)
        self.api.stop_watching()
        await contender.get_ready()
        await rest(contender)
        return contender

    async def report(self, pods: Sequence[Json], status: Callable[[], Json], rate: float) -> None:
        await at_rate(rate, lambda pod: self.api.set_status(path_of(pod), status()), pods)

    async def make_running(self, works: Sequence[Work]) -> None:
        await in_parallel(lambda pod: self.api.set_status(path_of(pod), workloads.running()), pods_of(works))


def medians(rounds: list[Figures]) -> Figures:
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


async def rest(contender: Contender) -> None:
    await asyncio.to_thread(await_rest, contender.pids)


def pods_of(works: Sequence[Work]) -> list[Json]:
    return [pod for work in works for pod in work.of_kind("Pod")]


def _names(manifests: Sequence[Json]) -> list[str]:
    return [each["metadata"]["name"] for each in manifests]


async def _last_of(watch: Watch, count: int) -> float:
    await watch.until(lambda: len(watch.times) >= count)
    return max(watch.times.values())


def _request_figures(counts: Counter[tuple[str, str]]) -> Figures:
    by_resource = [(resource, count) for (_, resource), count in counts.items()]
    return {
        "requests": counts.total(),
        "of them for a status": sum(count for resource, count in by_resource if resource.endswith("/status")),
        "of them for events": sum(count for resource, count in by_resource if resource == "events"),
    }


async def _timed(
    api: Api, contender: Contender, works: list[Work], awaited: Sequence[tuple[Watch, int]]
) -> Figures:
    requests_before = await api.requests()
    pids = contender.pids | {"benchmark": os.getpid()}
    before = cpu_of(pids)
    all_before = machine_cpu_seconds()
    start = time.monotonic()
    async with asyncio.TaskGroup() as tasks:
        tasks.create_task(contender.submit(works))
        end = max([await _last_of(watch, count) for watch, count in awaited])
        used = {f"CPU s, {name}": now - before[name] for name, now in cpu_of(pids).items()}
        total = sum(used.values())
        # A round in which this is more than a little was disturbed.
        used["CPU s, anything else"] = max(machine_cpu_seconds() - all_before - total, 0)
        requests = await api.requests() - requests_before
    return {"seconds": end - start} | used | {"CPU s, in all": total} | _request_figures(requests)


@cache
def _burst_of(jobs: int, replicas: int, shared: bool) -> list[Work]:
    annotations = workloads.SHARED if shared else None
    return [workloads.job(f"burst-{number}", replicas, annotations) for number in range(jobs)]


async def burst(stage: TrialSetup, jobs: int, replicas: int, *, shared: bool = False) -> Figures:
    jobs, replicas = (jobs, stage.scaled(replicas)) if jobs == 1 else (stage.scaled(jobs), replicas)
    works = _burst_of(jobs, replicas, shared)
    contender = await stage.enter(controllers=True)
    latecomers = [workloads.job(f"small-{number}", 2) for number in range(len(_SMALL_JOBS_AT))]
    pods = await stage.api.watch(PODS, lambda each: each.metadata.name.startswith("burst-"))
    small_pods = pods.also(lambda each: each.metadata.name.startswith("small-"))
    services = await stage.api.watch(
        collection("v1", "Service", NAMESPACE), lambda each: each.metadata.name.startswith("burst-")
    )
    awaited = [(pods, jobs * replicas), (services, jobs * len(works[0].of_kind("Service")))]

    async def come_late(work: Work, share: float) -> float:
        due = share * sum(count for _, count in awaited)
        while len(pods.times) + len(services.times) < due:  # noqa: ASYNC110 - two watches count towards it
            await asyncio.sleep(0.02)
        start = time.monotonic()
        await contender.submit([work])
        return await small_pods.last_of(work.names("Pod")) - start

    if shared:
        return await _timed(stage.api, contender, works, awaited)
    figures, *waits = await asyncio.gather(
        _timed(stage.api, contender, works, awaited), *map(come_late, latecomers, _SMALL_JOBS_AT)
    )
    return figures | {"small job, seconds": max(waits)}


async def models(stage: TrialSetup, count: int) -> Figures:
    works = [workloads.model(f"model-{number}") for number in range(stage.scaled(count))]
    contender = await stage.start(controllers=True)
    path = collection("apps/v1", "Deployment", NAMESPACE)
    deployments = await stage.api.watch(path)
    await contender.submit([workloads.model("warm-up")])
    await _last_of(deployments, 1)
    await rest(contender)
    figures = await _timed(stage.api, contender, works, [(deployments, len(works) + 1)])
    if contender.pid:
        # By then it holds the pods too.
        await rest(contender)
        figures["peak MiB"] = peak_mib(contender.pid)
    return figures


async def _run_jobs(stage: TrialSetup, contender: Contender, works: list[Work]) -> None:
    pods = await stage.api.watch(PODS)
    jobs = await stage.api.watch(JOBS, lambda each: each.holds("Running"))
    await contender.submit(works)
    await pods.last_of(_names(pods_of(works)))
    await stage.make_running(works)
    await jobs.last_of(each.name for each in works)
    stage.api.stop_watching()
    await rest(contender)


async def status_delay(stage: TrialSetup, jobs: int) -> Figures:
    works = [workloads.job(f"job-{number}", 2) for number in range(stage.scaled(jobs))]
    await _run_jobs(stage, await stage.enter(), works)
    succeeded = await stage.api.watch(JOBS, lambda each: each.holds("Succeeded"))
    delays = []

    async def end(work: Work) -> None:
        start = time.monotonic()
        await stage.api.set_status(path_of(work.of_kind("Pod")[0]), workloads.exited(0))
        delays.append(1000 * (await succeeded.last_of([work.name]) - start))

    await at_rate(_ENDS_A_SECOND, end, works[::2])
    delays.sort()
    return {"p99, ms": delays[math.ceil(len(delays) * 0.99) - 1], "median, ms": statistics.median(delays)}


async def gang_restart(stage: TrialSetup, replicas: int) -> Figures:
    # A pod that is bound to a node stays until its kubelet, which we play, lets it go.
    work = workloads.job("gang", stage.scaled(replicas), {"slipway.dev/restart": "gang"}, node="absent")
    contender = await stage.enter()
    pods = work.of_kind("Pod")
    first = await stage.api.watch(PODS)
    await contender.submit([work])
    await first.last_of(_names(pods))
    await stage.make_running([work])
    await rest(contender)
    leaving = first.also(lambda each: each.metadata.deletion_timestamp)
    await stage.api.set_status(path_of(pods[-1]), workloads.exited(1))
    *others, last = pods[:-1]
    if isinstance(contender, RawClient):
        await in_parallel(lambda pod: stage.api.send("DELETE", path_of(pod)), pods)
    await leaving.last_of(_names(pods[:-1]))
    await in_parallel(lambda pod: stage.api.send("DELETE", f"{path_of(pod)}?gracePeriodSeconds=0"), others)
    await rest(contender)
    replacements = first.also(lambda each: not each.metadata.deletion_timestamp)
    start = time.monotonic()
    await stage.api.send("DELETE", f"{path_of(last)}?gracePeriodSeconds=0")
    if isinstance(contender, RawClient):
        await in_parallel(stage.api.create, pods)
    return {"seconds": await replacements.last_of(_names(pods)) - start}


async def writes(stage: TrialSetup, idle_seconds: int) -> Figures:
    work = workloads.job("job", 4)
    contender = await stage.enter()
    pods = await stage.api.watch(PODS)
    succeeded = await stage.api.watch(JOBS, lambda it: it.holds("Succeeded"))

    async def count() -> dict[str, int]:
        await rest(contender)
        counts = await stage.api.writes()
        ours = ("POST", "pytorchjobs"), ("PATCH", "pods/status")
        # The API server renews a Lease of its own. No contender runs an election.
        counts = {key: count for key, count in counts.items() if key not in ours and key[1] != "leases"}
        events = sum(count for (_, resource), count in counts.items() if resource == "events")
        return {"writes": sum(counts.values()), "of them events": events}

    at_first = await count()
    await contender.submit([work])
    await pods.last_of(work.names("Pod"))
    # Too far apart for any contender to answer two with one write.
    await stage.report(work.of_kind("Pod"), workloads.running, 2)
    running = await count()
    await asyncio.sleep(stage.scaled(idle_seconds))
    idle = (await count())["writes"] - running["writes"]
    await stage.report(work.of_kind("Pod")[::-1], lambda: workloads.exited(0), 2)
    await succeeded.last_of([work.name])
    return {name: total - at_first[name] for name, total in (await count()).items()} | {"while idle": idle}


async def growth(stage: TrialSetup, jobs: int, replicas: int) -> Figures:
    """The operator's CPU over the whole life of these jobs, and of a tenth of them or of their replicas."""
    contender = await stage.enter()
    pods = await stage.api.watch(PODS)
    succeeded = await stage.api.watch(JOBS, lambda it: it.holds("Succeeded"))

    async def life(name: str, size: int) -> float:
        count, each = (1, size) if jobs == 1 else (size, replicas)
        works = [workloads.job(f"{name}-{number}", each) for number in range(count)]
        before = cpu_seconds(contender.pid)
        await contender.submit(works)
        await pods.last_of(_names(pods_of(works)))
        await stage.report(pods_of(works), workloads.running, _POD_EVENTS_A_SECOND)
        # Masters last, since a master's end is the job's.
        await stage.report(pods_of(works)[::-1], lambda: workloads.exited(0), _POD_EVENTS_A_SECOND)
        await succeeded.last_of(each.name for each in works)
        await rest(contender)
        return cpu_seconds(contender.pid) - before

    tenth = stage.scaled(max(jobs, replicas) // 10)
    small = await life("small", tenth)
    large = await life("large", tenth * 10)
    return {"growth": large / small, "CPU s, a tenth": small, "CPU s, all": large}


async def _let_webhooks_fail(api: Api) -> None:
    """Upstream's would refuse a job that comes while it is down."""
    path = collection("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration")
    for each in json.loads(await api.send("GET", path))["items"]:
        each["webhooks"] = [webhook | {"failurePolicy": "Ignore"} for webhook in each["webhooks"]]
        await api.send("PUT", f"{path}/{each['metadata']['name']}", each)


async def crowd(stage: TrialSetup, jobs: int, replicas: int, foreign: int) -> Figures:
    """Peak memory and the time to the first new pod, of an operator that starts on a full cluster."""
    api = stage.api
    contender = await stage.enter()
    teams = [f"team-{number}" for number in range(10)]
    await in_parallel(api.add_namespace, teams)
    works = [workloads.job(f"job-{n}", replicas, namespace=teams[n % 10]) for n in range(stage.scaled(jobs))]
    pods = await api.watch(collection("v1", "Pod"))
    await contender.submit(works)
    if isinstance(contender, Slipway):
        # A service makes it watch every Secret.
        await contender.submit([workloads.model("model")])
    await pods.last_of(_names(pods_of(works)))
    api.stop_watching()
    await stage.make_running(works)

    async def add_foreign(number: int) -> None:
        metadata = {"name": f"foreign-{number}", "namespace": teams[number % 10]}
        pod = works[0].of_kind("Pod")[0] | {"metadata": metadata | {"labels": {"app": "foreign"}}}
        await api.create(pod)
        await api.set_status(path_of(pod), workloads.running())
        secret = builders.secret("") | {
            "metadata": metadata,
            "stringData": {"user": "u" * 20, "key": "k" * 1000},
        }
        await api.create(secret)

    await in_parallel(add_foreign, range(stage.scaled(foreign)))
    await rest(contender)
    peaks = [peak_mib(contender.pid)]
    restarts = []
    pods = await api.watch(PODS)
    await _let_webhooks_fail(api)
    for number in range(3):
        contender.stop()
        await contender.submit([probe := workloads.job(f"probe-{number}", 2)])
        server = stage.plane.pids["kube-apiserver"]
        before = cpu_seconds(server)
        start = time.monotonic()
        await asyncio.to_thread(contender.start)
        restarts.append(
            {
                "restart, seconds": await pods.last_of(probe.names("Pod")) - start,
                "restart, CPU s, operator": cpu_seconds(contender.pid),
                "restart, CPU s, kube-apiserver": cpu_seconds(server) - before,
            }
        )
        await rest(contender)
        peaks.append(peak_mib(contender.pid))
    return {"peak MiB": max(peaks)} | medians(restarts)
