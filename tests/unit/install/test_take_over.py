import pytest

from slipway.install import model, stored
from slipway.install.predecessors import PREDECESSORS
from slipway.registry.kinds import DEFINITIONS
from tests.builders import job, role


def test_every_predecessor_names_definitions_of_ours():
    ours = {model.definition(kind)["metadata"]["name"] for kind in DEFINITIONS}
    assert {name for each in PREDECESSORS for name in each.definitions} <= ours


@pytest.mark.parametrize(
    ("image", "name"),
    [
        ("ghcr.io/kubeflow/training-v1/training-operator:v1-93c5489", "Kubeflow's training operator"),
        ("mirror:5000/odh-training-operator-rhel9@sha256:00", "Kubeflow's training operator"),
        ("mpioperator/mpi-operator", "mpi-operator"),
        ("kserve/kserve-controller:v0.20.0", "KServe"),
        ("kserve/kserve-localmodel-controller:v0.20.0", None),
        ("training-operator/dashboard:1", None),
    ],
)
def test_a_controller_is_known_by_its_image(image, name):
    deployment = {"spec": {"template": {"metadata": {}, "spec": {"containers": [{"image": image}]}}}}
    assert next((each.name for each in PREDECESSORS if each.runs_as(deployment)), None) == name


@pytest.mark.parametrize(
    ("name", "removed"),
    [
        ("inferenceservice.kserve-webhook-server.pod-mutator", True),
        ("validating.isvc.odh-model-controller.opendatahub.io", True),
        ("defaulter.trainjob.trainer.kubeflow.org", True),
        ("llminferenceservice.kserve-webhook-server.v1alpha2.validator", True),
        ("localmodelcache.kserve-webhook-server.validator", False),
        ("mpytorchjob.kb.io", False),
    ],
)
def test_only_the_old_controllers_webhooks_are_removed(name, removed):
    assert any(each.owns_webhook({"name": name, "clientConfig": {}}) for each in PREDECESSORS) == removed


def test_a_hidden_field_is_found_at_any_depth():
    manifest = job(Master=role(forkOnly=1, resources={"limits": {"cpu": 1}}), spec={"unset": None})
    manifest["status"] = {"forkOnly": 1}
    assert stored.hidden_fields(manifest, model.definition("PyTorchJob")) == [
        "spec.pytorchReplicaSpecs.Master.template.spec.containers[0].forkOnly"
    ]


@pytest.mark.parametrize(("strategy", "refused"), [("Webhook", True), ("None", False)])
def test_two_stored_versions_are_refused_only_if_a_webhook_converted_them(strategy, refused):
    wanted = model.definition("MPIJob")
    live = wanted | {"spec": wanted["spec"] | {"conversion": {"strategy": strategy}}}
    live["status"] = {"storedVersions": ["v1", "v2beta1"]}
    assert ("conversion webhook" in stored.version_obstacle(live, wanted)) == refused
