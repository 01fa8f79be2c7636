"""Those who turn a workload into its children."""

import asyncio
import json
import os
import shutil
from contextlib import ExitStack
from functools import cache
from itertools import groupby

from bench.operators import workloads
from bench.operators.api import Api, collection, in_parallel, path_of
from bench.operators.plane import RAISED_LIMIT, WIDTH, Plane
from bench.operators.workloads import Work
from slipway.client.credentials import SERVICE_ACCOUNT
from slipway.kube.objects import DIGEST_ANNOTATION, Json
from slipway.planning.settings import OWN_IMAGE
from tests.harness.commands import run
from tests.harness.daemons import Daemons
from tests.harness.installation import NAME, NAMESPACE, wait_for_definitions
from tests.harness.packagers import parse
from tests.harness.upstream import TrainingOperator
from tests.harness.upstream_kserve import KServe
from tests.harness.waiting import eventually

CEILING = "raw client"
SLIPWAY = "Slipway"
JOB_CONTROLLER = "Job controller"
WATCHING = "raw client, watching"
UPSTREAM = "Kubeflow"
UPSTREAM_TUNED = "Kubeflow, tuned"
KSERVE = "KServe"
KSERVE_TUNED = "KServe, tuned"


@cache
def _installation() -> list[Json]:
    return parse(run("slipway", "manifests").stdout)


def install_slipway(plane: Plane) -> str:
    """Returns a token of the operator's service account."""
    objects = _installation()
    if plane.has_definitions:
        objects = [each for each in objects if each["kind"] != "CustomResourceDefinition"]
    # To validate or apply, kubectl would have the server build its OpenAPI documents, which takes seconds.
    plane.kubectl("create", "--validate=false", "--filename=-", input="".join(map(json.dumps, objects)))
    wait_for_definitions(plane)
    return plane.kubectl("create", "token", NAME, "-n", NAMESPACE, "--duration=6h").stdout.strip()


class Contender:
    """Installed and running once it is made, until `stack` closes."""

    pid: int | None = None
    # Whether its CRDs can be taken over from the plane of its last measurement.
    reuses_definitions = True

    def __init__(self, plane: Plane, api: Api, stack: ExitStack) -> None:
        self._plane = plane
        self._api = api

    @property
    def pids(self) -> dict[str, int]:
        return self._plane.pids | ({"operator": self.pid} if self.pid else {})

    async def get_ready(self) -> None:
        """Called when the warm-up is over."""

    async def submit(self, works: list[Work]) -> None:
        await in_parallel(self._api.create, (each.manifest for each in works))


class RawClient(Contender):
    """Makes Slipway's writes but for its events, under its account, from manifests built beforehand."""

    def __init__(self, plane: Plane, api: Api, stack: ExitStack) -> None:
        super().__init__(plane, api, stack)
        self._operator = api.with_token(install_slipway(plane))

    async def submit(self, works: list[Work]) -> None:
        width = asyncio.Semaphore(WIDTH)

        async def write_child(child: Json) -> None:
            async with width:
                applied = DIGEST_ANNOTATION in child["metadata"].get("annotations", ())
                await (self._operator.apply if applied else self._operator.create)(child)

        async def write_all(work: Work) -> None:
            stored = await self._api.create(work.manifest)
            async with width:
                await self._operator.set_status(path_of(work.manifest), work.status)
            for child in work.children:
                child["metadata"]["ownerReferences"][0]["uid"] = stored.metadata.uid
            for _, children in groupby(work.children, key=lambda each: each["kind"]):
                await asyncio.gather(*map(write_child, children))

        await in_parallel(write_all, works)


class WatchingRawClient(RawClient):
    """Also watches what it writes, as any operator must, and does nothing with the news."""

    async def get_ready(self) -> None:
        for kind in (("kubeflow.org/v1", "PyTorchJob"), ("v1", "Service"), ("v1", "Pod")):
            await self._api.watch(collection(*kind))


class Slipway(Contender):
    """Logs in as it does in its pod, since reading a kubeconfig takes a library that a pod never loads."""

    def __init__(self, plane: Plane, api: Api, stack: ExitStack) -> None:
        super().__init__(plane, api, stack)
        token = install_slipway(plane)
        self._daemons = stack.enter_context(Daemons())
        (account := self._daemons.folder / "account").mkdir()
        (account / "token").write_text(token)
        (account / "namespace").write_text(NAMESPACE)
        shutil.copy(plane.ca_file, account)
        self.start()

    def start(self) -> None:
        host, port = self._plane.url.removeprefix("https://").split(":")
        env = {name: value for name, value in os.environ.items() if name != "KUBECONFIG"}
        env |= {"KUBERNETES_SERVICE_HOST": host, "KUBERNETES_SERVICE_PORT": port}
        mount = (
            f"mount -t tmpfs tmpfs /var/run && mkdir -p {SERVICE_ACCOUNT} && cp account/* {SERVICE_ACCOUNT}"
        )
        self.pid = self._daemons.start(
            "operator",
            *("unshare", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh", "slipway", "operator"),
            f"--pytorch-init-container-image={OWN_IMAGE}",
            *("--metrics-bind-address=0", "--health-probe-bind-address=0"),
            env=env | {"HOME": str(self._daemons.folder)},
        )

    def stop(self) -> None:
        self._daemons.kill("operator")


class JobController(Contender):
    """Runs Indexed Jobs. Their submitter makes the one Service, as the Kubernetes manual has it."""

    async def submit(self, works: list[Work]) -> None:
        async def submit(work: Work) -> None:
            (service,) = work.of_kind("Service")
            await self._api.create(service | {"metadata": service["metadata"] | {"ownerReferences": []}})
            await self._api.create(workloads.indexed_job(work))

        await in_parallel(submit, works)


class Upstream(Contender):
    """Kubeflow's training operator, with its default settings."""

    flags: tuple[str, ...] = ()

    def __init__(self, plane: Plane, api: Api, stack: ExitStack) -> None:
        super().__init__(plane, api, stack)
        operator = TrainingOperator(plane, *self.flags, definitions=not plane.has_definitions)
        self._operator = stack.enter_context(operator)
        self.pid = self._operator.pid
        # It says that it is ready before its webhook has a route for this kind.
        dry_run = "create", "--dry-run=server", "--filename=-"
        manifest = json.dumps(workloads.job("trial", 2).manifest)
        eventually(lambda: not plane.kubectl(*dry_run, input=manifest, check=False).returncode, 120)

    def start(self) -> None:
        self._operator.start()
        self.pid = self._operator.pid

    def stop(self) -> None:
        self._operator.stop()


class TunedUpstream(Upstream):
    """Kubeflow's training operator, with its limits on requests and threads raised."""

    flags = (
        f"--kube-api-qps={RAISED_LIMIT}",
        f"--kube-api-burst={RAISED_LIMIT}",
        f"--controller-threads={WIDTH}",
    )


class DefaultKServe(Contender):
    """KServe's controller in Standard mode, with its default settings."""

    # They name the port of its conversion webhook, which is new each time.
    reuses_definitions = False
    flags: tuple[str, ...] = ()

    def __init__(self, plane: Plane, api: Api, stack: ExitStack) -> None:
        super().__init__(plane, api, stack)
        self._controller = stack.enter_context(KServe(plane, *self.flags))
        self._controller.add_cluster_resources()
        self.pid = self._controller.pid


class TunedKServe(DefaultKServe):
    """It logs only errors, and makes no Ingress. It has no limit on requests, and no flag for threads."""

    flags = ("--zap-log-level=error",)

    def __init__(self, plane: Plane, api: Api, stack: ExitStack) -> None:
        super().__init__(plane, api, stack)
        config = plane.get("configmap/inferenceservice-config", "-n", KServe.namespace)
        ingress = json.loads(config["data"]["ingress"]) | {"disableIngressCreation": True}
        config["data"]["ingress"] = json.dumps(ingress)
        plane.kubectl("replace", "--filename=-", input=json.dumps(config))


CONTENDERS: dict[str, type[Contender]] = {
    CEILING: RawClient,
    WATCHING: WatchingRawClient,
    SLIPWAY: Slipway,
    JOB_CONTROLLER: JobController,
    UPSTREAM_TUNED: TunedUpstream,
    UPSTREAM: Upstream,
    KSERVE_TUNED: TunedKServe,
    KSERVE: DefaultKServe,
}
