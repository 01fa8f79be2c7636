"""A pod as Katib's webhook leaves it, with a stand-in for the collector. tests/peers runs the real one."""

import csv

import pytest

from slipway.kube.katib import COPYING_COLLECTOR
from tests.builders import job, role

PROGRAM = "python -c \"print('step=1 loss=0.5', flush=True); int('many')\" >/shared/output 2>&1"
# The program ends only once its output has been copied, which the real collector does at once.
MAIN = f"{PROGRAM}; touch /shared/ended; until [ -e /shared/copied ]; do sleep 0.1; done; sleep 1; exit 1"
COLLECTOR = """
heading='I0101 12:00:00.000000      14 main.go:143]'
echo "$heading Trial Name: job"
until [ -e /shared/ended ]; do sleep 0.1; done
sed "s/^/$heading /" /shared/output
touch /shared/copied
"""
FATAL = "echo 'F0101 12:00:01.000000      14 main.go:425] Failed to wait for worker container'; exit 255"


@pytest.mark.parametrize(
    ("policy", "ending"),
    [("Never", f"sleep 2; {FATAL}"), ("OnFailure", "exec sleep 600")],
    ids=["ends", "lags"],
)
def test_a_failure_and_its_metrics_are_read_from_the_collector(project, operator_image, policy, ending):
    shared = {"image": operator_image, "volumeMounts": [{"name": "shared", "mountPath": "/shared"}]}
    pod = {"volumes": [{"name": "shared", "emptyDir": {}}], "terminationGracePeriodSeconds": 1}
    master = role(1, policy, script=MAIN, pod=pod, **shared)
    collector = {"name": COPYING_COLLECTOR, "command": ["sh", "-c", COLLECTOR + ending], **shared}
    master["template"]["spec"]["containers"].append(collector)
    project.apply(job(Master=master, run_policy={"backoffLimit": 1}))
    assert project.outcome("job") == "Failed"

    explanation = project.slipway("why", "job", check=False).stdout
    assert "ValueError: invalid literal for int()" in explanation.splitlines()[0]
    assert "main.go" not in explanation

    rows = csv.DictReader(project.slipway("metrics", "job", "--output=csv").stdout.splitlines())
    assert [(row["metric"], float(row["value"])) for row in rows] == [("loss", 0.5)]
