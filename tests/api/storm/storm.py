"""Sets the stage, keeps stories in flight while the faults play out, and audits what is left."""

import asyncio
import itertools
import json
import random
import ssl
import time
from collections import Counter
from contextlib import AsyncExitStack, asynccontextmanager

import aiohttp
import yaml

from slipway.install.inventory import CRD
from slipway.kube.objects import DEPLOYMENT, ROLE
from slipway.registry.components import OPTIONAL_ROLES
from tests.api.proxy import Proxy
from tests.api.storm import stories
from tests.api.storm.admin import Admin, until
from tests.api.storm.auditor import JOBS, PREFIX, Auditor
from tests.api.storm.faults import Faults
from tests.api.storm.node import Node
from tests.api.storm.stage import StoryContext, deal
from tests.harness.commands import run
from tests.harness.installation import wait_for_definitions

LATE_KIND = "XGBoostJob"
_IDLE_SECONDS = 2


def _install_all_but_the_late_kind(plane):
    manifests = list(yaml.load_all(run("slipway", "manifests").stdout, yaml.CSafeLoader))
    late = next(each for each in manifests if each.get("spec", {}).get("names", {}).get("kind") == LATE_KIND)
    plane.kubectl(
        "create", "-f", "-", input="".join(json.dumps(each) for each in manifests if each is not late)
    )
    role = {"apiVersion": ROLE.api_version, "kind": "ClusterRole", "metadata": {"name": "exec"}}
    plane.kubectl("create", "-f", "-", input=json.dumps(role | {"rules": OPTIONAL_ROLES["exec"]}))
    account = "--serviceaccount=slipway-system:slipway"
    plane.kubectl("create", "clusterrolebinding", "exec", "--clusterrole=exec", account)
    wait_for_definitions(plane)
    plane.restart_controller_manager()
    return late


class Storm:
    """One run of the storm: the stories in flight, the faults, and the auditor that checks them."""

    def __init__(self, plane, proxy, admin, seed, tasks, late_crd):
        self.proxy = proxy
        self.told = Counter()
        self._admin = admin
        self._seed = seed
        self._tasks = tasks
        self.auditor = Auditor(admin)
        self.node = Node(admin, self.auditor, self.chance("node"))
        self.faults = Faults(plane, proxy, admin, self.chance, self._give_work)
        self._deck = deal(stories.STORIES, self.chance("stories"))
        self._kinds = deal([each.kind for each in JOBS if each.kind != LATE_KIND], self.chance("kinds"))
        self._numbers = itertools.count()
        self._in_flight = set()
        self._calm = asyncio.Event()
        self._dealt = 0
        self._late_crd = late_crd

    def chance(self, purpose):
        return random.Random(f"{self._seed} {purpose}")

    def stage(self, kind=""):
        name = f"w{next(self._numbers)}"
        return StoryContext(self._admin, self.auditor, self.node, self.chance(name), name, kind)

    async def tell(self, story, *arguments, kind=None):
        unfit = "TrainJob" if story in stories.NOT_FOR_TRAIN_JOBS else None
        stage = self.stage(kind or next(each for each in self._kinds if each != unfit))
        try:
            await story(stage, *arguments)
        except AssertionError as error:
            error.add_note(f"seed {self._seed}: {stage.name} ({stage.kind}) {story.__name__}")
            error.add_note(
                "\n".join([*self.auditor.describe(stage.name), *self.faults.said_about(stage.name)])
            )
            raise
        self.told[story.__name__] += 1

    def begin(self, work):
        task = self._tasks.create_task(work)
        self._in_flight.add(task)
        task.add_done_callback(self._in_flight.discard)

    def _give_work(self):
        self.begin(self.tell(stories.fails_and_expires))

    async def bring_the_late_kind(self):
        """The operator that is running must notice the kind, and get over a compaction, to run the job."""
        self.faults.done["late_crd"] += 1
        await self._admin.create(CRD, self._late_crd)
        await self.faults.inflict(self.faults.compact_history)
        await self.tell(stories.is_of_a_kind_that_arrives_late, kind=LATE_KIND)

    async def keep_telling(self, rest):
        while not self._calm.is_set() or self._dealt < len(stories.STORIES):
            self._dealt += 1
            await self.tell(next(self._deck))
            await asyncio.sleep(rest)

    async def calm_down(self):
        self._calm.set()
        while self._in_flight:
            await asyncio.wait(self._in_flight)

        def idle():
            return time.monotonic() - self.proxy.last_write > _IDLE_SECONDS

        await until(idle, "the operator to stop writing")

    async def check_operators(self):
        while True:
            assert not self.proxy.usurpations, f"written without the lease: {self.proxy.usurpations}"
            self.faults.check_for_crashes()
            await asyncio.sleep(0.5)


@asynccontextmanager
async def storm(plane, seed, *, lanes, rest=0.0):
    """Keeps `lanes` stories in flight for the length of the block, which inflicts the faults."""
    late = _install_all_but_the_late_kind(plane)
    connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=plane.ca_file), limit=0)
    options = {"headers": {"Authorization": f"Bearer {plane.token}"}, "timeout": aiohttp.ClientTimeout(30)}
    session = aiohttp.ClientSession(plane.url, connector=connector, read_bufsize=2**20, **options)
    async with AsyncExitStack() as stack:
        admin = Admin(await stack.enter_async_context(session))
        proxy = stack.enter_context(Proxy(plane))
        tasks = asyncio.TaskGroup()
        over = asyncio.Event()
        it = Storm(plane, proxy, admin, seed, tasks, late)
        stack.callback(it.faults.kill_all)
        await stack.enter_async_context(tasks)
        standing = [
            tasks.create_task(each) for each in (it.auditor.run(), it.node.run(), it.check_operators())
        ]
        await it.stage().move_to_a_new_namespace(PREFIX)
        await it.faults.start_operator()
        resident = tasks.create_task(it.tell(stories.runs_untouched_throughout, over.wait))
        await until(lambda: it.auditor.present[DEPLOYMENT], "the operator to work")
        for _ in range(lanes):
            it.begin(it.keep_telling(rest))
        yield it
        await it.calm_down()
        over.set()
        await resident
        await it.auditor.check_no_orphans()
        it.faults.check_logs()
        for task in standing:
            task.cancel()
