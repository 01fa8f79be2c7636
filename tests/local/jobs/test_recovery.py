import json
import os
import re
import signal

from tests import examples
from tests.builders import job, role


def test_a_killed_worker_restarts_the_gang_once_and_the_weights_come_out_the_same(folder):
    documents = examples.manifests("pytorch-recovery")
    flags = examples.workdir("pytorch-recovery")
    (undisturbed,) = re.findall(r"weights: (\w+)", folder.run(*documents, flags=flags).stdout)

    process = folder.start(*documents, flags=flags)
    before = ""
    while "checkpoint at step 10" not in before or "[recovery-worker-1]" not in before:
        before += next(process.stdout)
    os.kill(int(re.findall(r"worker-1\] attempt 0: process (\d+)", before)[0]), signal.SIGKILL)
    after = process.stdout.read()

    assert (process.wait(), re.findall(r"weights: (\w+)", after)) == (0, [undisturbed])
    resumed = re.findall(r"attempt (\d+): process \d+ starts at step (\d+)", after)
    assert (len(resumed), {attempt for attempt, _ in resumed}) == (3, {"1"})
    assert int(resumed[0][1]) >= 10


def test_a_silent_gang_is_restarted_on_fresh_ports_and_a_talkative_one_is_not(folder):
    script = 'echo $MASTER_PORT; [ "$SLIPWAY_ATTEMPT" = 1 ] || exec sleep 600; '
    script += "for n in $(seq 25); do echo .; sleep 0.2; done"
    annotations = {"slipway.dev/restart": "gang", "slipway.dev/stall-timeout": "3s"}
    result = folder.run(
        job(Master=role(script=script), annotations=annotations, run_policy={"backoffLimit": 1})
    )
    assert (result.returncode, len(set(re.findall(r"\] (\d+)", result.stdout)))) == (0, 2)
    assert "no replica has logged for 3 s" in result.stderr


def test_why_names_the_first_to_fail_and_its_last_lines(folder):
    folder.run(
        job(
            Master=role(1, "Never", script="exec sleep 600"),
            Worker=role(1, "Never", script="echo bad shape; exit 5"),
        )
    )
    assert folder.slipway("why", "job", "--local").stdout.splitlines() == [
        "PyTorchJob job is Failed: job-worker-0 failed with exit code 5: bad shape",
        "The first replica to fail was job-worker-0, which failed with exit code 5. Its last lines:",
        "  bad shape",
    ]
    assert json.loads(folder.slipway("why", "job", "--local", "-o", "json").stdout)["lastLines"] == [
        "bad shape"
    ]
