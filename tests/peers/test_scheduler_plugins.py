"""The real coscheduling plugin, as its chart sets it up, places Slipway's jobs."""

import pytest

from tests.harness.gang_schedulers import SchedulerPlugins
from tests.harness.pretended_nodes import GPU
from tests.peers.gang_stories import GangStories, scheduled_cluster


@pytest.fixture(scope="module")
def spare_plane(packagers):
    with scheduled_cluster(SchedulerPlugins()) as cluster:
        yield cluster


class TestSchedulerPlugins(GangStories):
    pod_group_policy = "coscheduling"
    lack_of_gpus = GPU
