"""`slipway schema`, as a real validator reads it."""

import json

import pytest
from jsonschema import Draft7Validator

from slipway.manifests.reader import read_documents
from slipway.registry.bundle import load
from tests.builders import job, model, role, service, train_job
from tests.harness import CHECKOUT
from tests.harness.commands import run
from tests.harness.corpus import ABSENT, corpus_files


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(run("slipway", "schema").stdout)
    Draft7Validator.check_schema(schema)
    return Draft7Validator(schema)


def faults_in(files, validator):
    return [
        (file.name, error.json_path, error.message[:200])
        for file in files
        for document in read_documents(str(file), file.read_bytes(), nulls=True)[0]
        for error in validator.iter_errors(document.value)
    ]


def test_the_examples_pass(validator):
    examples = list((CHECKOUT / "examples").rglob("*.yaml"))
    assert examples
    assert faults_in(examples, validator) == []


@pytest.mark.skipif(not corpus_files(), reason=ABSENT)
def test_every_real_manifest_that_check_accepts_passes(validator):
    accepted = [file for file in corpus_files() if load([str(file)], None, together=False).valid]
    assert len(accepted) > len(corpus_files()) / 2
    assert faults_in(accepted, validator) == []


MASTER = "$.spec.pytorchReplicaSpecs.Master"
CONTAINER = f"{MASTER}.template.spec.containers[0]"
MISTAKES = {
    "a misplaced field": (job(Master=role(), spec={"backoffLimit": 1}), "$.spec"),
    "a misspelled field": (job(Master=role(pod={"nodeSelecter": {}})), f"{MASTER}.template.spec"),
    "no such choice": (job(Master=role(1, "Sometimes")), f"{MASTER}.restartPolicy"),
    "a number for text": (job(Master=role(env=[{"name": "LR", "value": 0.1}])), f"{CONTAINER}.env[0].value"),
    "another version": (train_job() | {"apiVersion": "kubeflow.org/v1"}, "$.apiVersion"),
    "text for a number": (train_job(numNodes="two"), "$.spec.trainer.numNodes"),
    "a service's field": (service(model(storageURL="s3://a/b")), "$.spec.predictor.model"),
    "within a list": (
        {"apiVersion": "v1", "kind": "List", "items": [train_job(nodes=2)]},
        "$.items[0].spec.trainer",
    ),
}


@pytest.mark.parametrize(("manifest", "path"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_marked_at_its_place(validator, manifest, path):
    assert [error.json_path for error in validator.iter_errors(manifest)] == [path]


@pytest.mark.parametrize(
    "document",
    [
        None,
        {"apiVersion": "argoproj.io/v1alpha1", "kind": "Application", "spec": {"project": "default"}},
        job(Master=role(resources={"limits": {"cpu": 0.5}, "requests": None})) | {"status": {"any": 1}},
    ],
)
def test_what_slipway_takes_is_not_marked(validator, document):
    assert list(validator.iter_errors(document)) == []
