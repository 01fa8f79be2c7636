"""Objects that were stored under another operator's schema, and that ours would have refused."""

import json
from contextlib import contextmanager

import pytest

from slipway.registry.kinds import KINDS
from tests.builders import job, role, service
from tests.harness.waiting import eventually
from tests.odd_objects import deep_quantity, with_deep_values


@contextmanager
def stored_unchecked(team, *manifests):
    resource = KINDS[manifests[0]["kind"]].resource
    crd = f"crd/{resource.plural}.{resource.group}"
    ours = team.get(crd)["spec"]["versions"]
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    lax = [each | {"schema": anything, "subresources": None} for each in ours]

    def accepted(*flags):
        text = "".join(map(json.dumps, manifests))
        return (
            team.kubectl("apply", "--server-side", "-f", "-", *flags, input=text, check=False).returncode == 0
        )

    team.patch(crd, {"spec": {"versions": lax}})
    try:
        eventually(accepted)
        yield
    finally:
        # Other tests share the cluster.
        team.kubectl("delete", resource.plural, "--all")
        team.patch(crd, {"spec": {"versions": ours}})
        eventually(lambda: not accepted("--dry-run=server"))


def test_a_job_that_cannot_be_read_says_so_and_spares_the_list(team, editor):
    oddities = {
        "role": {"spec": {"jaxReplicaSpecs": {"Worker": "two"}}},
        "count": {"spec": {"jaxReplicaSpecs": {"Worker": {"replicas": "two"}}}},
        "status": {"status": {"conditions": "none"}},
    }
    team.apply(job(name="sound", Master=role()))
    with stored_unchecked(team, *(job("JAXJob", name) | each for name, each in oddities.items())):
        listing = eventually(lambda: "Unreadable 3" in (text := editor.get("/").text) and text)
        assert "sound PyTorchJob New" in listing
        for name in oddities:
            page = editor.get(f"/jobs/{team.namespace}/JAXJob/{name}")
            assert f"JAXJob {name} is Unreadable: its fields cannot be read" in page.text


@pytest.mark.slow
def test_a_ready_model_whose_spec_cannot_be_read_still_has_a_page(team, editor):
    ready = {"conditions": [{"type": "Ready", "status": "True"}]}
    with stored_unchecked(team, service() | {"spec": {"predictor": {"model": "iris"}}, "status": ready}):
        assert (
            "Its spec cannot be read" in editor.get(f"/models/{team.namespace}/InferenceService/model").text
        )


def test_a_job_that_is_too_deep_to_decode_says_so_and_spares_the_list(team, editor):
    team.apply(job(name="sound", Master=role()))
    team.kubectl("create", "-f", "-", input=with_deep_values(json.dumps(deep_quantity())))
    try:
        listing = eventually(lambda: "deep JAXJob Unreadable" in (text := editor.get("/").text) and text)
        assert "sound PyTorchJob New" in listing
        assert "nested deeper than the limit" in editor.get(f"/jobs/{team.namespace}/JAXJob/deep").text
    finally:
        team.kubectl("delete", "jaxjob/deep")
