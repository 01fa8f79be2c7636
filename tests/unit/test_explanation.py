"""The words for a job's failures."""

import msgspec

from slipway.backends.explanation import explain
from slipway.kube.objects import Workload
from slipway.output.watcher import Outcome
from tests.builders import job, role, running, waiting
from tests.unit.training.gang.test_blame import traceback
from tests.unit.world import started


def test_a_crash_loop_is_told_once_though_its_temporary_files_differ():
    world = started(job(Master=role(1, "OnFailure")))
    world.set_all(running()).step()
    for restarts in range(4):
        end = {"exitCode": 1, "finishedAt": world.wait(30).now.isoformat()}
        crashed = waiting("CrashLoopBackOff", "") | {"phase": "Running"}
        crashed["containerStatuses"][0] |= {"lastState": {"terminated": end}, "restartCount": restarts}
        world.logs = {"master-0": traceback(f"OSError: cannot write /tmp/tmpabcdefg{restarts}")}
        world.set_all(crashed).settle()
    outcome = Outcome(msgspec.convert(world.manifest, Workload), ["its lines"])
    assert [paragraph.text for paragraph in explain(outcome, world.summary)] == [
        "The first replica to fail was job-master-0, which failed with exit code 1. Its last lines:",
        "Later, job-master-0 failed with exit code 1. The error was the same.",
    ]
