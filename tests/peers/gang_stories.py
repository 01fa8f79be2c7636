"""What must hold under every gang scheduler. Each scheduler's test file subclasses `GangStories`.

There are four nodes of two GPUs, and a pod takes a whole node. So one gang of three fits, and the node
that is left over is a temptation to start a second.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import pytest

from tests.api.operator import OperatorProcess
from tests.api.team import Team
from tests.builders import exited, job, mpi_job, replicated, role, train_job, training_runtime
from tests.harness.control_plane import ControlPlane
from tests.harness.gang_schedulers import GangScheduler
from tests.harness.pretended_nodes import GPU, PretendedNodes
from tests.harness.waiting import eventually
from tests.peers.installed import install, slipway_operator

WHOLE_NODE = {"requests": {"cpu": "500m", "memory": "1G"}, "limits": {GPU: 2}}
# Well below the five minutes after which Kubernetes's scheduler tries a pod again unasked.
PATIENCE = 90


@dataclass(frozen=True)
class ScheduledTeam(Team):
    """A namespace on a control plane that has nodes and a gang scheduler."""

    scheduler: GangScheduler
    nodes: PretendedNodes
    operator: OperatorProcess

    def holders(self):
        """The pods that hold a node's resources."""
        return {
            name: pod
            for name, pod in self.all("pods").items()
            if pod["spec"].get("nodeName") and pod["status"]["phase"] in ("Pending", "Running")
        }

    def runs_alone(self, name, count=3):
        """Waits until that many pods of that job run, and no other pod has a node. Returns them."""

        def probe():
            pods = self.holders()
            found = [(key.partition("-")[0], pod["status"]["phase"]) for key, pod in pods.items()]
            assert found == [(name, "Running")] * count
            assert not any("deletionTimestamp" in pod["metadata"] for pod in pods.values())
            return pods

        return eventually(probe, PATIENCE, interval=0.3)

    def ever_placed(self, name):
        bound = self.nodes.ever_bound.copy()
        return sorted(pod for namespace, pod in bound if namespace == self.namespace and pod.startswith(name))

    def end(self, code, *names):
        pods = self.all("pods")
        for name in names:
            self.report(exited(code, pods[name]["spec"]["containers"][0]["name"]), name)

    def succeed(self, pods):
        # Workers first, since the lead's end may remove them.
        self.end(0, *sorted(pods, reverse=True))

    def why(self, target, words):
        """Waits for those words in the job's status, and returns what the command then says."""
        self.says(words, target)
        answer = self.slipway("why", target).stdout
        assert words in answer
        return answer

    def group(self, name):
        return self.all(self.scheduler.pod_groups).get(name)


@contextmanager
def scheduled_cluster(scheduler: GangScheduler) -> Iterator[ScheduledTeam]:
    with ControlPlane() as plane, scheduler, PretendedNodes(plane, 4, gpus=2) as nodes:
        scheduler.start(plane)
        install(plane, extraArgs=[f"--gang-scheduler-name={scheduler.name}"])
        plane.restart_controller_manager()
        with slipway_operator(plane) as operator:
            yield ScheduledTeam(plane, "default", scheduler, nodes, operator)


def pytorch_job(name, workers=2, policy=None, pod=None, **options):
    master = role(1, policy, resources=WHOLE_NODE, pod=pod)
    return job(
        name=name, Master=master, Worker=role(workers, policy, resources=WHOLE_NODE, pod=pod), **options
    )


class GangStories:
    """A subclass's module has a fixture `spare_plane`, made with `scheduled_cluster`."""

    # How a runtime asks for this scheduler.
    pod_group_policy: str
    # What `why` says of a job for which the cluster has too few GPUs left.
    lack_of_gpus: str

    @pytest.fixture
    def team(self, spare_plane):
        shared = spare_plane
        namespace = f"team-{secrets.token_hex(4)}"
        team = ScheduledTeam(shared.plane, namespace, shared.scheduler, shared.nodes, shared.operator)
        team.kubectl("create", "namespace", namespace)
        earlier_warnings = len(team.operator.warnings())
        yield team
        # pytest shows this only for a test that failed.
        print(team.kubectl("get", "pytorchjobs,mpijobs,trainjobs,pods,events", "--output=wide").stdout)
        print(team.all(team.scheduler.pod_groups))
        team.nodes.pulling = False
        team.kubectl("delete", "pytorchjobs,mpijobs,trainjobs", "--all", "--wait=false")
        eventually(lambda: not team.all("pods") and not team.all(team.scheduler.pod_groups), PATIENCE)
        assert {"NoScheduler", "FailedUpdatePodGroup"}.isdisjoint(team.operator.warnings()[earlier_warnings:])

    def queue_behind(self, team, first, second):
        """Submits two jobs, of which only the first fits, and returns its pods."""
        team.apply(first)
        pods = team.runs_alone("first")
        team.apply(second)
        team.why(f"{second['kind']}/second", self.lack_of_gpus)
        assert team.ever_placed("second") == []
        return pods

    def test_of_two_jobs_submitted_together_one_runs_whole_and_then_the_other(self, team):
        team.apply(pytorch_job("left"), pytorch_job("right"))
        winner = min(eventually(team.holders, PATIENCE)).partition("-")[0]
        (loser,) = {"left", "right"} - {winner}
        pods = team.runs_alone(winner)
        team.why(f"pytorchjob/{loser}", self.lack_of_gpus)
        assert team.ever_placed(loser) == []

        team.succeed(pods)
        team.reaches("Succeeded", f"pytorchjob/{winner}")
        team.runs_alone(loser)
        assert team.says("running", f"pytorchjob/{loser}") == "running"
        assert not team.group(winner)

    def test_the_next_job_starts_when_the_workers_of_a_finished_one_have_ended(self, team):
        self.queue_behind(team, pytorch_job("first", 2), pytorch_job("second", 3))
        team.end(0, "first-master-0")
        team.reaches("Succeeded", "pytorchjob/first")
        team.runs_alone("first", 2)
        assert team.ever_placed("second") == []
        team.end(0, "first-worker-0", "first-worker-1")
        team.runs_alone("second", 4)

    def test_a_suspended_job_gives_up_its_room_and_queues_again(self, team):
        self.queue_behind(team, pytorch_job("first"), pytorch_job("second"))
        assert team.slipway("stop", "first").returncode == 0
        pods = team.runs_alone("second")
        assert team.slipway("resume", "first").returncode == 0
        team.why("pytorchjob/first", self.lack_of_gpus)
        team.runs_alone("second")
        team.succeed(pods)
        team.runs_alone("first")

    def test_a_gang_that_restarts_beside_a_rival_is_never_left_in_halves(self, team):
        first = pytorch_job("first", annotations={"slipway.dev/restart": "gang"})
        before = self.queue_behind(team, first, pytorch_job("second"))
        old_uids = {pod["metadata"]["uid"] for pod in before.values()}
        team.end(1, "first-worker-1")
        eventually(lambda: old_uids.isdisjoint(team.uids().values()), PATIENCE)

        # Neither scheduler keeps the room for a gang while it restarts, so either job may be next.
        winner = min(eventually(team.holders, PATIENCE)).partition("-")[0]
        (loser,) = {"first", "second"} - {winner}
        # Volcano may have admitted both in the gap, and then names no resource.
        team.why(f"pytorchjob/{loser}", "PodGroup")
        team.succeed(team.runs_alone(winner))
        team.succeed(team.runs_alone(loser))
        for name in (winner, loser):
            team.reaches("Succeeded", f"pytorchjob/{name}")

    def test_a_replica_is_replaced_beside_a_rival_even_after_a_peer_has_finished(self, team):
        before = self.queue_behind(team, pytorch_job("first", policy="ExitCode"), pytorch_job("second", 3))
        team.end(0, "first-worker-0")
        team.end(137, "first-worker-1")
        old_uid = before["first-worker-1"]["metadata"]["uid"]
        eventually(lambda: old_uid not in team.uids().values(), PATIENCE)
        team.runs_alone("first", 2)
        assert team.ever_placed("second") == []

    def test_a_pod_that_its_node_turns_away_is_replaced_while_its_peers_still_start(self, team):
        team.nodes.pulling = True
        team.apply(pytorch_job("first"))
        eventually(lambda: len(team.holders()) == 3, PATIENCE)
        self.wait_until_seen_whole(team, "first")
        # The pause before a replacement grows, until the scheduler is sure to notice the gap.
        for _ in range(3):
            uid = team.uids()["first-master-0"]
            team.report({"phase": "Failed", "reason": "UnexpectedAdmissionError"}, "first-master-0")
            eventually(lambda old=uid: old not in team.uids().values(), PATIENCE)
            eventually(lambda: len(team.holders()) == 3, PATIENCE)

    def wait_until_seen_whole(self, team, name):
        """Waits until the scheduler has taken in that all of a job's pods have nodes."""

    def test_why_gives_the_cause_of_the_pod_that_fits_nowhere_and_keeps_to_it(self, team):
        earlier_warnings = len(team.operator.warnings())
        team.apply(pytorch_job("first", pod={"nodeSelector": {"rack": "0"}}))
        for _ in range(3):
            team.why("pytorchjob/first", f"Insufficient {GPU}")
        assert len(team.operator.warnings()) - earlier_warnings <= 2
        assert team.ever_placed("first") == []

    def test_a_train_job_fetches_its_data_and_then_waits_as_a_whole(self, team):
        fetchers = ["dataset-initializer", "model-initializer"]
        after = {"dependsOn": [{"name": name, "status": "Complete"} for name in fetchers]}
        stages = [replicated(name, name, resources={"requests": {"cpu": 1}}) for name in fetchers]
        policy = {"podGroupPolicy": {self.pod_group_policy: {}}}
        team.apply(training_runtime(*stages, replicated(job=after), spec=policy), pytorch_job("first"))
        pods = team.runs_alone("first")

        team.apply(train_job(name="second", numNodes=3, resourcesPerNode=WHOLE_NODE))
        initializers = [f"second-{name}-0-0" for name in fetchers]
        for name in initializers:
            eventually(
                lambda pod=name: team.holders().get(pod, {}).get("status", {}).get("containerStatuses")
            )
        # Volcano admits the group again, and so names what it lacks, only if it has seen it run.
        self.wait_until_seen_whole(team, "second")
        team.end(0, *initializers)
        team.why("trainjob/second", self.lack_of_gpus)
        assert team.ever_placed("second") == initializers

        team.succeed(pods)
        team.succeed(team.runs_alone("second"))
        team.reaches("Complete", "trainjob/second")

    def test_a_train_job_on_a_built_in_runtime_is_a_gang_too(self, team):
        first, second = (
            train_job("torch-distributed", name=name, numNodes=3, resourcesPerNode=WHOLE_NODE)
            for name in ("first", "second")
        )
        team.succeed(self.queue_behind(team, first, second))
        team.runs_alone("second")

    @pytest.mark.parametrize(
        ("version", "creation"),
        [("v1", None), ("v2beta1", None), ("v2beta1", "AtStartup"), ("v2beta1", "WaitForWorkersReady")],
    )
    def test_the_workers_of_an_mpi_job_start_only_if_its_launcher_fits_too(self, team, version, creation):
        def mpi(name, workers):
            launcher = role(command=["mpirun"], resources=WHOLE_NODE)
            spec = {"launcherCreationPolicy": creation} if creation else {}
            worker = role(workers, resources=WHOLE_NODE)
            return mpi_job(version, name=name, launcher=launcher, worker=worker, spec=spec)

        pods = self.queue_behind(team, mpi("first", 2), mpi("second", 1))
        team.end(0, *(name for name in pods if "launcher" in name))
        team.reaches("Succeeded", "mpijob/first")
        team.runs_alone("second", 2)
