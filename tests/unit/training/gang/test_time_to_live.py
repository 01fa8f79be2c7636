from datetime import timedelta

import pytest

from slipway.api.annotations import TTL
from tests.builders import exited, job, mpi_job, role, train_job, training_runtime
from tests.unit.world import NOON, World

HOUR = {TTL.key: "1h"}
TRIAL = {"kind": "Trial", "name": "job", "uid": "trial", "controller": True}
KINDS = {
    "TrainJob": lambda annotations: train_job(annotations=annotations, spec={"activeDeadlineSeconds": 9}),
    "PyTorchJob": lambda annotations: job(Master=role(), annotations=annotations),
    "MPIJob": lambda annotations: mpi_job("v2beta1", worker=role(0), annotations=annotations),
}


def ended(manifest, runtime=None, code=0, **settings):
    world = World(manifest, **settings)
    world.others.append(runtime or training_runtime())
    world.settle()
    for pod in world.pods.values():
        pod["status"] = exited(code, pod["spec"]["containers"][0]["name"])
    world.settle()
    return world


def lifetime(world):
    """The seconds until the job is deleted, or None. It must not go a second early."""
    assert world.summary.finished
    plan = world.plan()
    if plan.expired:
        return 0
    if plan.wake_at is None:
        assert not world.wait(10**8).plan().expired
        return None
    seconds = (plan.wake_at - world.now).total_seconds()
    assert not world.wait(seconds - 1).plan().expired
    assert world.wait(1).plan().expired
    return seconds


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("written", "default", "seconds"),
    [
        (None, None, None),
        ("90s", None, 90),
        ("1d12h", "1h", 129_600),
        ("0s", "1h", 0),
        (None, "1h", 3600),
        ("none", "1h", None),
    ],
)
def test_the_annotation_wins_over_the_default(kind, written, default, seconds):
    manifest = KINDS[kind]({TTL.key: written} if written else None)
    assert lifetime(ended(manifest, job_defaults={TTL.key: default} if default else {})) == seconds


def test_it_counts_from_a_failure_and_never_touches_a_job_under_way():
    world = World(KINDS["TrainJob"]({TTL.key: "5s"}))
    world.others.append(training_runtime())
    world.settle()
    assert not world.wait(8).settle().expired
    world.wait(1).settle()
    assert (world.state, lifetime(world)) == ("Failed", 5)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("value", ["", "3600", "-1s", "1.5h", "1 h", "1w", "0s\n", "None"])
def test_a_bad_value_is_reported_once_and_deletes_nothing(kind, value):
    world = ended(KINDS[kind](HOUR), job_defaults=HOUR)
    world.manifest["metadata"]["annotations"] = {TTL.key: value}
    world.settle()
    assert len([event for event in world.events if "such as 90s, 12h or 7d" in event.message]) == 1
    assert lifetime(world) is None


def test_a_bad_value_keeps_a_new_job_from_starting():
    world = ended(train_job(annotations={TTL.key: "3600"}))
    assert not world.pods
    assert "'3600' is not allowed; write a time with its unit" in world.message


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("annotations", "seconds"), [(None, None), ({TTL.key: "2h"}, 7200)])
def test_the_default_spares_a_job_that_another_controller_owns(kind, annotations, seconds):
    manifest = KINDS[kind](annotations)
    manifest["metadata"]["ownerReferences"] = [TRIAL]
    assert lifetime(ended(manifest, job_defaults=HOUR)) == seconds


@pytest.mark.parametrize(
    ("when_deleted", "annotations", "seconds"),
    [("Delete", None, None), ("Retain", None, 3600), ("Delete", HOUR, 3600)],
)
def test_the_default_deletes_no_claim(when_deleted, annotations, seconds):
    policy = {"templates": [{"metadata": {"name": "out"}}], "retentionPolicy": {"whenDeleted": when_deleted}}
    runtime = training_runtime(volumeClaimPolicies=[policy])
    world = ended(train_job(annotations=annotations), runtime, job_defaults=HOUR)
    for children in world.children.values():
        # The operator finds a job's children by their owner.
        for name in [name for name, each in children.items() if "ownerReferences" not in each["metadata"]]:
            del children[name]
    assert lifetime(world) == seconds


def test_the_field_wins_with_a_warning():
    world = ended(job(Master=role(), annotations=HOUR, run_policy={"ttlSecondsAfterFinished": 7}))
    assert lifetime(world) == 7
    assert any("has no effect beside" in event.message for event in world.events)


@pytest.mark.parametrize(
    ("manager", "seconds"),
    [("trainer.kubeflow.org/trainjob-controller", 3000), ("kueue.x-k8s.io/multikueue", None)],
)
def test_a_job_that_ended_under_another_operator_expires_unless_that_still_manages_it(manager, seconds):
    since = (NOON - timedelta(minutes=10)).isoformat()
    complete = {"type": "Complete", "status": "True", "reason": "Done", "lastTransitionTime": since}
    status = {"conditions": [complete | {"message": ""}]}
    world = World(train_job(annotations=HOUR, spec={"managedBy": manager}) | {"status": status})
    assert world.plan().status == status
    assert lifetime(world) == seconds
