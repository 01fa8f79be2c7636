"""What Slipway adds to a pod, before the API server's own Pod Security, LimitRange and quota checks."""

import json

import pytest

from slipway.api.trainer import DATASET, MODEL
from slipway.serving.catalog import cluster_runtimes
from tests.builders import model, service
from tests.harness.waiting import eventually

SOURCES = ("s3://a/b", "oci://registry.test/weights:1")


def limit_range(kind="Container", **item):
    spec = {"limits": [{"type": kind, **item}]}
    return {"apiVersion": "v1", "kind": "LimitRange", "metadata": {"name": "limits"}, "spec": spec}


QUOTA = {
    "apiVersion": "v1",
    "kind": "ResourceQuota",
    "metadata": {"name": "quota"},
    "spec": {"hard": {"limits.cpu": "100", "limits.memory": "1Ti", "requests.memory": "1Ti"}},
}
RULES = {
    "a high minimum": limit_range(min={"cpu": "1500m", "memory": "3Gi"}),
    "a low maximum": limit_range(max={"cpu": "50m", "memory": "90Mi"}),
    "a ratio": limit_range(maxLimitRequestRatio={"cpu": "1.5", "memory": "1"}),
    "a low default": limit_range(default={"cpu": "200m", "memory": "256Mi"}),
    "bounds on the pod": limit_range("Pod", min={"cpu": "600m"}, max={"cpu": "700m", "memory": "900Mi"}),
    "a quota of limits": QUOTA,
}
TUNING = {
    "apiVersion": "trainer.kubeflow.org/v1alpha1",
    "kind": "TrainJob",
    "metadata": {"name": "tune"},
    "spec": {"runtimeRef": {"name": "torchtune-qwen2.5-1.5b"}},
}


@pytest.fixture
def strict(team):
    team.kubectl("label", "namespace", team.namespace, "pod-security.kubernetes.io/enforce=restricted")
    return team


def services_on(runtimes):
    for runtime in runtimes:
        name = runtime["metadata"]["name"]
        wanted = model(runtime["spec"]["supportedModelFormats"][0]["name"], runtime=name)
        for number, uri in enumerate(SOURCES):
            yield service(wanted | {"storageUri": uri}, name=f"{name}-{number}")


def assert_admitted(team, services):
    """Asks about the pods itself, which is quicker than the controller manager and gives the refusal."""
    team.apply(*services)
    deployments = eventually(lambda: len(found := team.all("deployments")) == len(services) and found, 120)
    pods = [
        {"apiVersion": "v1", "kind": "Pod", **each["spec"]["template"]} | {"metadata": {"name": name}}
        for name, each in deployments.items()
    ]
    team.kubectl("create", "--dry-run=server", "-f", "-", input="".join(map(json.dumps, pods)))
    team.kubectl("delete", "isvc", "--all", "--wait=false")


def test_every_built_in_runtime_is_admitted_at_the_restricted_level(strict, operator):
    assert_admitted(strict, list(services_on(cluster_runtimes({}))))


@pytest.mark.parametrize("rule", RULES.values(), ids=RULES)
def test_what_slipway_sizes_is_admitted_under(strict, start_operator, rule):
    strict.apply(rule)
    if rule is QUOTA:
        eventually(lambda: strict.status("resourcequota/quota").get("used"), 60)
    start_operator().ready()
    # One with both limits, one with requests alone, and one with only a request of CPU.
    names = ("kserve-sklearnserver", "slipway-transformers", "vllm-cpu-runtime")
    runtimes = [each for each in cluster_runtimes({}) if each["metadata"]["name"] in names]
    assert_admitted(strict, list(services_on(runtimes)))

    strict.apply(TUNING)

    def initializers():
        names = {pod["spec"]["containers"][0]["name"] for pod in strict.all("pods").values()}
        assert {DATASET, MODEL} <= names, strict.status("trainjob/tune")
        return True

    eventually(initializers, 60)
