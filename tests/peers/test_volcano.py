"""Real Volcano, with its webhooks and its default configuration, places Slipway's jobs."""

import pytest

from tests.builders import train_job
from tests.harness.gang_schedulers import Volcano
from tests.harness.pretended_nodes import GPU
from tests.harness.waiting import eventually
from tests.peers.gang_stories import PATIENCE, WHOLE_NODE, GangStories, pytorch_job, scheduled_cluster


@pytest.fixture(scope="module")
def spare_plane():
    with scheduled_cluster(Volcano()) as cluster:
        yield cluster


def open_queue(team, gpus):
    """Makes a queue with the name of the team's namespace."""
    spec = {"capability": {GPU: gpus}}
    metadata = {"name": team.namespace}
    team.apply(
        {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": metadata, "spec": spec}
    )


def queued(team, name, workers):
    return pytorch_job(name, workers, run_policy={"schedulingPolicy": {"queue": team.namespace}})


class TestVolcano(GangStories):
    pod_group_policy = "volcano"
    lack_of_gpus = f"overused {GPU}"

    def wait_until_seen_whole(self, team, name):
        eventually(lambda: team.group(name)["status"]["phase"] == "Running", PATIENCE)

    def test_a_job_waits_for_a_queue_that_is_missing_and_then_for_one_that_is_full(self, team):
        team.apply(queued(team, "first", 1))
        assert team.namespace in team.why("pytorchjob/first", "unable to find queue")
        open_queue(team, gpus=4)
        pods = team.runs_alone("first", 2)

        # The cluster has room for this one, and only the queue has none.
        annotations = {"scheduling.volcano.sh/queue-name": team.namespace}
        options = {"numNodes": 2, "resourcesPerNode": WHOLE_NODE, "annotations": annotations}
        team.apply(train_job("torch-distributed", name="second", **options))
        answer = team.why("trainjob/second", f"queue resource quota insufficient: insufficient {GPU}")
        assert f"queue {team.namespace}" in answer
        assert team.ever_placed("second") == []
        team.succeed(pods)
        team.runs_alone("second", 2)
