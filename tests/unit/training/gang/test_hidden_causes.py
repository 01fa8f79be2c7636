"""Causes that a pod's phase does not show. The messages are those of Kubernetes and containerd."""

from datetime import timedelta

import pytest

from slipway.planning.obstacles import MAX_PODS_EXAMINED
from slipway.planning.settings import PROCESSES
from tests.builders import exited, job, replicated, role, running, train_job, training_runtime, waiting
from tests.unit.pod_events import NO_CONFIG_MAP, SCHEDULED, report
from tests.unit.world import NOON, CompleteLookup, World, started

PULLING = ("Pulling", 'Pulling image "image:1"')
NO_ATTACHMENT = (
    "FailedAttachVolume",
    'Multi-Attach error for volume "pv" Volume is already used by pod(s) a',
)
ATTACHED = ("SuccessfulAttachVolume", 'AttachVolume.Attach succeeded for volume "pv"')
NO_CLASS = ("ProvisioningFailed", 'storageclass.storage.k8s.io "fast" not found')
EXTERNAL = ("ExternalProvisioning", "Waiting for a volume to be created by the external provisioner 'csi'")
NO_VOLUME = ("FailedBinding", "no persistent volumes available for this claim and no storage class is set")
UNBOUND = "0/1 nodes are available: pod has unbound immediate PersistentVolumeClaims."
CLAIMED = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
STARTING = "waiting for its pods to start"


def pending(status=SCHEDULED, replicas=1, pod=None, **options):
    world = started(job(Worker=role(replicas, pod=pod), **options)).set_all(status)
    for made in world.pods.values():
        made["metadata"]["creationTimestamp"] = NOON.isoformat()
    return world


def unscheduled(message):
    verdict = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message}
    return {"conditions": [verdict]}


def test_a_missing_config_map_is_named_once_the_pod_has_waited():
    world = report(pending(), "job-worker-0", NO_CONFIG_MAP)
    assert world.wait(1).settle().wake_at == NOON + timedelta(seconds=10)
    assert world.message == STARTING

    assert world.wait(9).settle().wake_at is None
    assert world.message == (
        'job-worker-0 cannot mount a volume (FailedMount): MountVolume.SetUp failed for volume "code" : '
        'configmap "code" not found; create what it names, or correct the reference'
    )
    assert [event.reason for event in world.events] == ["FailedMount"]

    world.set_all(running()).settle()
    assert world.message == "running"


@pytest.mark.parametrize(
    ("events", "words"),
    [
        ([NO_ATTACHMENT], "cannot attach a volume (FailedAttachVolume): Multi-Attach error"),
        ([NO_ATTACHMENT, ATTACHED], STARTING),
        ([("FailedCreatePodSandBox", "failed to create: " * 100 + "no route")], "create: no route"),
        ([NO_CONFIG_MAP, NO_ATTACHMENT, ATTACHED], 'configmap "code" not found'),
        ([NO_CONFIG_MAP, PULLING], f'{STARTING}: Pulling image "image:1"'),
        ([("FailedToRetrieveImagePullSecret", "attempting to pull the image may not succeed")], STARTING),
    ],
)
def test_only_an_event_that_still_holds_is_a_cause(events, words):
    world = report(pending(), "job-worker-0", *events)
    world.wait(10).settle()
    assert words in world.message


def test_the_events_of_an_earlier_pod_of_the_name_are_no_cause():
    world = report(pending(), "job-worker-0", NO_CONFIG_MAP)
    world.pods["job-worker-0"]["metadata"]["uid"] = "another"
    world.wait(10).settle()
    assert world.message == STARTING


def test_one_pods_failure_outranks_anothers_slow_pull():
    world = report(report(pending(replicas=2), "job-worker-0", PULLING), "job-worker-1", NO_CONFIG_MAP)
    world.wait(10).settle()
    assert world.message.startswith("job-worker-1 cannot mount")


def test_a_sandbox_that_keeps_failing_costs_one_write():
    world = pending().wait(10)
    statuses = []
    for prefix, digit in [("", "a"), ("(combined from similar events): ", "b")]:
        message = f'{prefix}failed to setup network for sandbox "{digit * 64}": no IP addresses available'
        report(world, "job-worker-0", ("FailedCreatePodSandBox", message)).settle()
        statuses.append(world.status)
    assert world.message.endswith("failed to setup network for sandbox: no IP addresses available")
    assert statuses[0] == statuses[1]


def test_a_large_job_asks_about_few_pods_and_a_prompt_one_about_none(monkeypatch):
    asked = []
    monkeypatch.setattr(CompleteLookup, "events_about", lambda *arguments: asked.append(arguments) or ())
    world = pending(replicas=100)
    world.wait(9).step()
    assert asked == []
    world.wait(1).step()
    assert len(asked) == MAX_PODS_EXAMINED


def test_a_start_timeout_gives_the_events_cause():
    world = pending(annotations={"slipway.dev/start-timeout": "60s"})
    report(world, "job-worker-0", NO_CONFIG_MAP).wait(60).settle()
    assert world.state == "Failed"
    assert 'configmap "code" not found' in world.message


@pytest.mark.parametrize(
    ("status", "events", "words"),
    [
        (
            unscheduled(UNBOUND),
            [NO_CLASS],
            'claim data (ProvisioningFailed): storageclass.storage.k8s.io "fast"',
        ),
        (unscheduled(UNBOUND), [NO_VOLUME], "claim data (FailedBinding): no persistent volumes"),
        (unscheduled(UNBOUND), [NO_CLASS, ("ProvisioningSucceeded", "")], "is not scheduled"),
        (unscheduled("Insufficient cpu"), [NO_VOLUME], "Insufficient cpu"),
        # With WaitForFirstConsumer, the scheduler holds the pod and says nothing.
        ({}, [("ProvisioningFailed", "quota exceeded"), EXTERNAL], "quota exceeded"),
        ({}, [EXTERNAL], "external provisioner 'csi'"),
        ({}, [NO_VOLUME], STARTING),
    ],
)
def test_a_claim_that_gets_no_volume_says_why(status, events, words):
    world = report(pending(status, pod=CLAIMED), "data", *events, kind="PersistentVolumeClaim")
    world.wait(10).settle()
    assert words in world.message


def test_an_ephemeral_volumes_claim_is_named_after_its_pod():
    world = pending(unscheduled(UNBOUND), pod={"volumes": [{"name": "scratch", "ephemeral": {}}]})
    report(world, "job-worker-0-scratch", NO_CLASS, kind="PersistentVolumeClaim").wait(10).settle()
    assert "claim job-worker-0-scratch (ProvisioningFailed)" in world.message


@pytest.mark.parametrize(
    ("scheduler", "status", "words"),
    [
        ("volcano", {}, "no scheduler named volcano has answered"),
        ("volcano", unscheduled("pod group is not ready"), "pod group is not ready"),
        ("default-scheduler", {}, STARTING),
    ],
)
def test_a_scheduler_that_says_nothing_is_named(scheduler, status, words):
    world = pending(status, pod={"schedulerName": scheduler})
    world.wait(10).settle()
    assert words in world.message


NOT_FOUND = 'exec: "pyton": executable file not found in $PATH'
RUNC = "failed to create containerd task: OCI runtime create failed: runc create failed"


@pytest.mark.parametrize(
    "message",
    [
        f"{RUNC}: unable to start container process: {NOT_FOUND}: unknown",
        f"{RUNC}: unable to start container process: error during container init: {NOT_FOUND}",
        f"container_linux.go:380: starting container process caused: {NOT_FOUND}: unknown",
    ],
)
@pytest.mark.parametrize("waiting_reason", ["", "RunContainerError", "CrashLoopBackOff"])
def test_a_command_that_cannot_start_is_named(message, waiting_reason):
    end = {"terminated": {"exitCode": 128, "reason": "StartError", "message": message}}
    status = exited(128)
    status["containerStatuses"][0]["state"] = end
    if waiting_reason:
        status = waiting(waiting_reason, message) | {"phase": "Running"}
        status["containerStatuses"][0]["lastState"] = end
    world = started(job(Worker=role(1, "OnFailure" if waiting_reason else "Never"))).set_all(status)
    world.settle()
    assert (
        world.message.partition("; restarts")[0] == f"job-worker-0 could not start its command: {NOT_FOUND}"
    )
    assert world.summary.first_failure.advice.startswith("Check the command")


def crash(at, error="KeyError: 'lr'", seconds=2, code=1):
    times = {"startedAt": (at - timedelta(seconds=seconds)).isoformat(), "finishedAt": at.isoformat()}
    traceback = (
        f'Traceback (most recent call last):\n  File "train.py", line 1, in <module>\n{error}\nCleaning up\n'
    )
    return {"terminated": {"exitCode": code, "message": traceback, **times}}


def backing_off(end, restarts=2, container="pytorch"):
    status = waiting("CrashLoopBackOff", "back-off 20s", container) | {"phase": "Running"}
    status["containerStatuses"][0] |= {"lastState": end, "restartCount": restarts}
    return status


@pytest.mark.parametrize("kind", ["PyTorchJob", "TrainJob"])
def test_a_crash_loop_is_not_listed_as_running(kind):
    if kind == "TrainJob":
        world = World(train_job())
        world.others = [training_runtime(replicated(pod={"restartPolicy": "OnFailure"}))]
    else:
        world = World(job(Worker=role(1, "OnFailure")))
    world.step()
    container = "node" if kind == "TrainJob" else "pytorch"
    world.set_all(backing_off(crash(NOON), container=container)).settle()
    assert (world.summary.state, world.summary.replicas) == ("Restarting", "0/1")
    assert world.message.endswith("failed with exit code 1: KeyError: 'lr'; restarts so far: 2")

    world.set_all(running(container, restarts=3)).settle()
    assert (world.summary.state, world.summary.replicas) == ("Running", "1/1")
    assert world.message.endswith("failed with exit code 1; restarts so far: 3")


def test_a_pod_that_is_about_to_be_called_failed_promises_no_restart():
    world = started(job(Worker=role(1, "Never")))
    world.set_all(exited(3) | {"phase": "Running"}).settle()
    assert world.message == "job-worker-0 failed with exit code 3"


def test_a_probes_kill_is_named_whatever_the_exit_code():
    world = started(job(Worker=role(1, "OnFailure", livenessProbe={"exec": {"command": ["check"]}})))
    report(world, "job-worker-0", ("Killing", ""), container="pytorch")
    world.set_all(backing_off(crash(NOON + timedelta(seconds=1), code=137))).settle()
    assert "killed for failing its liveness" in world.message

    world.set_all(backing_off(crash(NOON + timedelta(seconds=60)))).settle()
    assert "killed" not in world.message


# For each: the job's options, whether it runs locally, how its nth run ends, and whether that ends the job.
REPEATS = {
    "the same failure": ({}, True, lambda run: {}, True),
    "the same but for a process id": ({}, True, lambda run: {"error": f"OSError: pid {run} died"}, True),
    "on a cluster": ({}, False, lambda run: {}, False),
    "with a backoffLimit": ({"run_policy": {"backoffLimit": 50}}, True, lambda run: {}, False),
    "another error each time": ({}, True, lambda run: {"error": f"OSError: step {run}"}, False),
    "another exit code each time": ({}, True, lambda run: {"code": 1 + run}, False),
    "a peer that is not up yet": ({}, True, lambda run: {"error": "OSError: Connection refused"}, False),
    "a long run in between": ({}, True, lambda run: {"seconds": 31 if run == 2 else 1}, False),
}


@pytest.mark.parametrize(("options", "is_local", "ending", "fails"), REPEATS.values(), ids=REPEATS)
def test_only_a_local_job_that_keeps_failing_alike_is_given_up(options, is_local, ending, fails):
    settings = {"backend": PROCESSES} if is_local else {}
    world = started(job(Worker=role(2, "OnFailure"), **options), **settings)
    for run in range(5):
        assert not world.summary.finished
        world.wait(60).set_all(backing_off(crash(world.now, **ending(run)), run)).settle()
    assert world.summary.failed is fails
    assert ("in the same way 5 times in a row" in world.message) is fails


def test_a_local_gang_that_keeps_failing_alike_is_given_up():
    manifest = job(Worker=role(1, "OnFailure"), annotations={"slipway.dev/restart": "gang"})
    world = started(manifest, backend=PROCESSES)
    for _ in range(5):
        assert not world.summary.finished
        world.wait(60).settle()
        failed = exited(1)
        failed["containerStatuses"][0]["state"] = crash(world.now)
        world.set_all(failed).settle()
    assert world.summary.failed


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
def test_a_credential_in_a_termination_message_reaches_no_status_or_event(policy):
    end = crash(NOON, "OSError: cannot log in with password=hunter2")
    status = backing_off(end)
    if policy == "Never":
        status = exited(1)
        status["containerStatuses"][0]["state"] = end
    world = started(job(Worker=role(1, policy))).set_all(status)
    world.settle()
    assert "cannot log in" in str(world.status)
    assert "hunter2" not in str([world.status, world.events])


def test_an_exit_that_is_reported_before_its_pods_end_is_one_failure():
    status = exited(1)
    status["containerStatuses"][0]["state"] = crash(NOON)
    world = started(job(Worker=role(1, "Never")))
    world.set_all(status | {"phase": "Running"}).settle()
    world.set_all(status).settle()
    assert (world.state, world.message) == ("Failed", "job-worker-0 failed with exit code 1: KeyError: 'lr'")
