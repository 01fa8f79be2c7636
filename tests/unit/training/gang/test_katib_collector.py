"""A trial's pod has a collector that Katib has added. tests/peers/test_katib.py runs the real one."""

from datetime import timedelta

import pytest

from slipway.kube.katib import COPYING_COLLECTOR, copied_text
from tests.builders import exited, job, role, running, train_job, training_runtime
from tests.unit.world import NOON, World, started

MAIN_ONLY = {"slipway.dev/judge-by": "main-container"}


def with_collector(phase, main, collector):
    """The kubelet lists containers by name, so the collector comes first."""
    return {"phase": phase, "containerStatuses": collector["containerStatuses"] + main["containerStatuses"]}


def collecting(main):
    return with_collector("Running", main, running(COPYING_COLLECTOR))


@pytest.mark.parametrize("seconds_later", [0, 1])
def test_the_program_is_blamed_and_not_the_collector_that_fails_with_it(seconds_later):
    world = started(job(Master=role(1, "Never")))
    echo = exited(255, COPYING_COLLECTOR, NOON + timedelta(seconds=seconds_later))
    world.set_all(with_collector("Failed", exited(1, at=NOON), echo)).settle()
    failure = world.summary.first_failure
    assert (failure.container, failure.exit_code) == ("pytorch", 1)
    assert {(each.container, each.copier) for each in world.logs_read} == {("pytorch", COPYING_COLLECTOR)}


def test_a_crash_loop_is_the_programs_too():
    world = started(job(Master=role()))
    world.set_all(with_collector("Running", exited(3), exited(255, COPYING_COLLECTOR))).settle()
    assert "code 3" in world.message
    assert COPYING_COLLECTOR not in world.message


def test_a_collector_that_fails_alone_is_named():
    world = started(job(Master=role(1, "Never")))
    world.set_all(with_collector("Failed", exited(0), exited(255, COPYING_COLLECTOR))).settle()
    assert world.summary.first_failure.container == COPYING_COLLECTOR


@pytest.mark.parametrize("annotations", [None, MAIN_ONLY])
def test_the_job_waits_for_the_collector_with_no_warning(annotations):
    world = started(job(Master=role(), annotations=annotations))
    world.set_all(collecting(exited(0))).settle()
    assert (world.state, world.stopped) == ("Running", [])
    assert not [event for event in world.events if event.warning]
    world.set_all(with_collector("Running", exited(0), exited(0, COPYING_COLLECTOR))).settle()
    assert world.stopped == []
    world.set_all(with_collector("Succeeded", exited(0), exited(0, COPYING_COLLECTOR))).settle()
    assert world.state == "Succeeded"


def test_a_workers_collector_may_report_after_the_masters_success():
    world = started(job(Master=role(), Worker=role(), annotations=MAIN_ONLY))
    world.set("master-0", exited(0)).set("worker-0", collecting(exited(0))).settle()
    assert (world.state, world.stopped, world.summary.lingering) == ("Succeeded", [], True)


def test_silence_is_judged_by_the_collectors_log_too():
    world = started(job(Master=role(), annotations={"slipway.dev/stall-timeout": "1m"}))
    world.set_all(collecting(running())).settle()
    logs = world.wait(61).plan().logs_to_check
    assert [each.container for each in logs] == ["pytorch", COPYING_COLLECTOR]


@pytest.mark.parametrize(
    "annotations", [{"slipway.dev/workdir": f"sha256:{'a' * 64}/1"}, {"slipway.dev/pip": "secret:packages"}]
)
def test_a_trials_command_is_left_fit_for_katibs_shell(annotations):
    manifest = train_job(annotations=annotations, command=["python", "train.py"])
    manifest["metadata"]["ownerReferences"] = [
        {"kind": "Trial", "name": "job", "uid": "1", "controller": True}
    ]
    world = World(manifest)
    world.others.append(training_runtime())
    world.settle()
    pod = world.pods["job-node-0-0"]["spec"]
    assert (pod["containers"][0]["command"], len(pod["initContainers"])) == (["python", "train.py"], 1)


@pytest.mark.parametrize(
    ("line", "text"),
    [
        ("I1229 20:18:42.123456      14 main.go:143] step=1 loss=0.5", "step=1 loss=0.5"),
        ("I1229 20:18:42.123456      14 main.go:143]     raise ValueError", "    raise ValueError"),
        ("I1229 20:18:42.123456      14 main.go:400] Trial Name: tune-abcdefgh", None),
        ("I1229 20:18:42.123456      14 main.go:459] Metrics reported. :", None),
        ("F1229 20:18:42.123456      14 main.go:425] Failed to wait for worker container", None),
        ("goroutine 1 [running]:", None),
    ],
)
def test_only_the_programs_lines_are_taken_from_the_collectors_log(line, text):
    assert copied_text(line) == text
