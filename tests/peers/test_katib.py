"""Katib tunes real PyTorch jobs on a real node, with its webhooks, its database and its collector."""

import csv
import json
import secrets
import sys

import pytest

from tests.builders import job, replicated, role, train_job, training_runtime
from tests.e2e.project import Project, stream
from tests.harness import images
from tests.harness.installation import operator_log, slipway, wait_for_operator
from tests.harness.katib import INJECTION_LABEL, Katib
from tests.harness.node_cluster import NodeCluster
from tests.harness.waiting import eventually

IMAGE = "localhost/debian:test"
# Descends on (weight - 3) squared, so that each step multiplies the error by 1 - 2 * rate.
PROGRAM = """\
import sys

import torch
import torch.distributed as dist

rate = float(sys.argv[1])
dist.init_process_group("gloo")
model = torch.nn.Linear(1, 1, bias=False)
torch.nn.init.zeros_(model.weight)
if dist.get_rank() == 0 and rate < 0:
    raise ValueError(f"the rate {rate} is negative")
model = torch.nn.parallel.DistributedDataParallel(model)
optimizer = torch.optim.SGD(model.parameters(), lr=abs(rate))
for step in range(4):
    optimizer.zero_grad()
    loss = (model(torch.ones(1, 1)) - 3).square().mean()
    loss.backward()
    optimizer.step()
    if dist.get_rank() == 0:
        print(f"step={step} loss={loss.item():.6f}", flush=True)
dist.barrier()
dist.destroy_process_group()
"""
FILES = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "program"},
    "data": {"train.py": PROGRAM},
}
# The tests' own environment has PyTorch, which saves building and unpacking an image of gigabytes.
POD = {
    "volumes": [
        {"name": "program", "configMap": {"name": "program"}},
        {"name": "python", "hostPath": {"path": sys.prefix}},
    ]
}
CONTAINER = {
    "image": IMAGE,
    "command": [f"{sys.prefix}/bin/python", "/program/train.py", "${trialParameters.rate}"],
    "env": [{"name": "OMP_NUM_THREADS", "value": "1"}],
    "volumeMounts": [
        {"name": "program", "mountPath": "/program"},
        {"name": "python", "mountPath": sys.prefix, "readOnly": True},
    ],
}


def last_loss(rate):
    return 9 * (1 - 2 * rate) ** 6


def experiment(trial, container, lowest, count, **template):
    space = {"min": lowest, "max": "0.5"}
    spec = {
        "objective": {"type": "minimize", "objectiveMetricName": "loss"},
        "algorithm": {"algorithmName": "sobol"},
        "parallelTrialCount": 1,
        "maxTrialCount": count,
        "maxFailedTrialCount": count,
        "parameters": [{"name": "rate", "parameterType": "double", "feasibleSpace": space}],
        "trialTemplate": {
            "primaryContainerName": container,
            "trialParameters": [{"name": "rate", "reference": "rate"}],
            "trialSpec": {key: value for key, value in trial.items() if key != "metadata"},
            **template,
        },
    }
    # Katib mixes up the trials of experiments that share a name, even in different namespaces.
    metadata = {"name": f"tune-{secrets.token_hex(3)}"}
    return {"apiVersion": "kubeflow.org/v1beta1", "kind": "Experiment", "metadata": metadata, "spec": spec}


@pytest.fixture(scope="module")
def spare_node():
    with NodeCluster() as node:
        archive = node.folder / "debian.tar"
        images.write_archive(archive, IMAGE, [images.debian_layer()], path=images.DEBIAN_PATH, command=["sh"])
        node.import_image(archive)
        # Neither of these defaults may cost Katib a trial or a metric.
        values = node.folder / "values.json"
        defaults = ["--job-default=ttl=0s", "--job-default=judge-by=main-container"]
        values.write_text(json.dumps({"extraArgs": defaults}))
        slipway(node, "install", "--no-wait", f"--image={node.import_operator_image()}", "--values", values)
        wait_for_operator(node)
        yield node


@pytest.fixture(scope="module")
def katib(spare_node):
    with Katib(spare_node) as running:
        yield running


@pytest.fixture
def project(spare_node, katib):
    project = Project(spare_node, f"team-{secrets.token_hex(3)}")
    spare_node.kubectl("create", "namespace", project.namespace)
    spare_node.kubectl("label", "namespace", project.namespace, INJECTION_LABEL)
    project.kubectl("wait", "--for=create", "serviceaccount/default", "--timeout=60s")
    yield project
    # pytest shows this only for a test that failed.
    listed = project.kubectl("get", "trials,pytorchjobs,trainjobs,pods,events", "--output=wide").stdout
    print(listed, katib.report(), operator_log(spare_node))


def items(project, plural):
    return project.cluster.get(plural, "-n", project.namespace)["items"]


def run_to_its_end(project, *manifests):
    """Returns the experiment's status, and the trials by their rates."""
    said = project.slipway("run", "-", "--cluster", input=stream(FILES, *manifests)).stderr
    assert "Katib creates the" in said
    assert "warning" not in said

    def status_at_the_end():
        status = items(project, "experiments")[0].get("status", {})
        return status if status.get("completionTime") else None

    status = eventually(status_at_the_end, 900, interval=3, what="the experiment to end")
    assert status["conditions"][-1]["reason"] == "ExperimentMaxTrialsReached"
    return status, {rate_of(trial["spec"]): trial for trial in items(project, "trials")}


def rate_of(trial):
    return float(trial["parameterAssignments"][0]["value"])


def observed_loss(trial):
    return float(trial["observation"]["metrics"][0]["min"])


def test_it_finds_the_best_pytorchjob_and_slipway_explains_the_one_that_fails(project):
    trial = job(Master=role(1, "Never", pod=POD, **CONTAINER), Worker=role(1, "Never", pod=POD, **CONTAINER))
    status, trials = run_to_its_end(project, experiment(trial, "pytorch", "-0.2", 4, retain=True))
    good = {rate: trial for rate, trial in trials.items() if rate >= 0}
    bad = {rate: trial for rate, trial in trials.items() if rate < 0}
    assert (status["trialsSucceeded"], status["trialsFailed"]) == (len(good), len(bad))
    assert len(good) >= 2
    for rate, trial in good.items():
        assert observed_loss(trial["status"]) == pytest.approx(last_loss(rate), abs=1e-4)
    best = status["currentOptimalTrial"]
    assert rate_of(best) == max(good)

    # The collector has taken the master's output, and has failed along with it.
    rate, failed = min(bad.items())
    name = failed["metadata"]["name"]
    message = failed["status"]["conditions"][-1]["message"]
    assert f"{name}-master-0" in message
    assert f"ValueError: the rate {rate} is negative" in message
    assert "collector" not in message
    assert "raise ValueError" in project.slipway("why", name, check=False).stdout

    name = best["bestTrialName"]
    assert "step=3 loss=" in project.slipway("logs", name).stdout
    curves = project.slipway("metrics", name, "--output=csv").stdout
    points = [(row["metric"], float(row["position"])) for row in csv.DictReader(curves.splitlines())]
    assert points == [("loss", step) for step in range(4)]
    kept = project.cluster.get(f"pytorchjob/{name}", "-n", project.namespace)["status"]["slipway"]
    assert "loss" in str(kept["finalMetrics"])
    assert "keeps the pod running" not in project.kubectl("get", "events").stdout

    assert len(items(project, "pytorchjobs")) == len(trials)
    project.kubectl("delete", "experiments", "--all", "--wait=false")
    eventually(lambda: not items(project, "pytorchjobs,pods,services"), 120, interval=1)


def test_trainjob_trials_need_no_settings_and_go_when_katib_deletes_them(project):
    runtime = training_runtime(replicated(pod=POD, **CONTAINER | {"command": ["false"]}))
    trial = train_job(numNodes=2, command=CONTAINER["command"])
    _, trials = run_to_its_end(project, runtime, experiment(trial, "node", "0.1", 1))
    ((rate, trial),) = trials.items()
    assert observed_loss(trial["status"]) == pytest.approx(last_loss(rate), abs=1e-4)
    eventually(lambda: not items(project, "trainjobs,pods"), 120, interval=1)


def test_a_trial_that_is_deleted_while_it_runs_leaves_nothing_behind(project):
    waiting = {"image": IMAGE, "command": ["sleep", "600", "${trialParameters.rate}"]}
    quick = {"terminationGracePeriodSeconds": 1}
    trial = job(Master=role(pod=quick, **waiting), Worker=role(pod=quick, **waiting))
    project.apply(experiment(trial, "pytorch", "0.1", 1))
    (running,) = eventually(lambda: items(project, "pytorchjobs"), 240, interval=1)
    name = running["metadata"]["name"]
    eventually(lambda: "Running" in project.conditions(name), 240, interval=1)
    project.kubectl("delete", "experiments", "--all", "--wait=false")
    eventually(lambda: not items(project, "experiments,trials,pytorchjobs,pods,services"), 120, interval=1)
