"""Workloads under way and their children, as the first release stored them. Never regenerate these files."""

import json
from pathlib import Path

import pytest

from tests.builders import conditions_of, exited
from tests.unit.world import World


def stored(name):
    workload, *children = json.loads((Path(__file__).parent / "format-1" / f"{name}.json").read_text())
    world = World(workload)
    kinds = {resource.kind: named for resource, named in world.children.items()}
    for child in children:
        kinds[child["kind"]][child["metadata"]["name"]] = child
    return world


def names(world):
    return {resource.kind: set(named) for resource, named in world.children.items()}


def uids(world):
    return {name: pod["metadata"]["uid"] for name, pod in world.pods.items()}


@pytest.mark.parametrize("name", ["retried", "gang", "trainjob", "service"])
def test_it_is_taken_up_with_the_children_and_conditions_that_it_had(name):
    world = stored(name)
    before = names(world), uids(world), conditions_of(world.status)
    world.wait(3600).settle()
    assert (names(world), uids(world), conditions_of(world.status)) == before
    assert world.events == []


@pytest.mark.parametrize(("name", "pod"), [("retried", "worker-2"), ("gang", "master-0")])
def test_a_retry_that_was_used_still_counts(name, pod):
    world = stored(name).wait(3600)
    world.set(pod, exited(137)).settle()
    assert world.state == "Failed"


def test_a_replica_that_had_succeeded_is_not_run_again():
    world = stored("retried").wait(3600)
    del world.pods["job-worker-0"]
    world.settle()
    assert world.pods.keys() == {"job-master-0", "job-worker-1", "job-worker-2"}


def test_a_trainjob_is_judged_by_its_snapshot_alone():
    world = stored("trainjob").wait(3600)
    world.set_all(exited(0, "node")).settle()
    assert world.state == "Complete"
