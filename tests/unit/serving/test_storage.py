import json

import pytest

from slipway.api.objects import DEPLOYMENT
from tests.builders import model, secret, service
from tests.unit.serving.planning import planned, template

S3 = ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
ACCOUNT = {
    "apiVersion": "v1",
    "kind": "ServiceAccount",
    "metadata": {"name": "default"},
    "secrets": [{"name": "s"}],
}
ENDPOINT = {"serving.kserve.io/s3-endpoint": "minio:9000", "serving.kserve.io/s3-usehttps": "0"}
IN_BUCKET = model(storage={"key": "s", "path": "/a/b"})
CREDENTIALS = {
    "an account's S3 Secret": (
        service(model(storageUri="s3://a/b")),
        secret("s", *S3, annotations=ENDPOINT),
        "s3://a/b",
        S3,
    ),
    "Azure's old names": (
        service(model(storageUri="https://a/b")),
        secret("s", "AZ_CLIENT_ID"),
        "https://a/b",
        ["AZURE_CLIENT_ID"],
    ),
    "headers": (
        service(model(storageUri="https://a/b")),
        secret("s", "https-host", "headers"),
        "https://a/b",
        ["SLIPWAY_HTTPS_HOST", "SLIPWAY_HTTPS_HEADERS"],
    ),
    "a hub token": (service(model(storageUri="hf://a/b")), secret("s", "HF_TOKEN"), "hf://a/b", ["HF_TOKEN"]),
    "storage-config": (
        service(IN_BUCKET),
        secret("storage-config", "s"),
        "<scheme-placeholder>://a/b",
        ["STORAGE_CONFIG"],
    ),
    "a data connection": (
        service(IN_BUCKET),
        secret("s", *S3, "AWS_S3_BUCKET"),
        "<scheme-placeholder>://a/b",
        [*S3, "AWS_S3_BUCKET"],
    ),
    "a connection by annotation": (
        service(
            model(), annotations={"opendatahub.io/connections": "s", "opendatahub.io/connection-path": "a/b"}
        ),
        secret("s", *S3),
        "<scheme-placeholder>://a/b",
        S3,
    ),
    "a connection that holds the URI": (
        service(model(), annotations={"opendatahub.io/connections": "s"}),
        secret("s", "URI"),
        "$(SLIPWAY_SOURCE)",
        ["SLIPWAY_SOURCE"],
    ),
}


@pytest.mark.parametrize(("manifest", "held", "source", "variables"), CREDENTIALS.values(), ids=CREDENTIALS)
def test_credentials_reach_only_the_fetcher_and_only_by_reference(manifest, held, source, variables):
    pod = template(manifest, ACCOUNT, held)["spec"]
    (fetcher,) = pod["initContainers"]
    assert fetcher["args"] == [source, "/mnt/models"]
    assert {each["name"] for each in fetcher["env"] if "valueFrom" in each} == set(variables)
    assert "hunter2" not in json.dumps(pod)
    assert "secretKeyRef" not in json.dumps(pod["containers"])


def test_several_sources_each_get_their_own_mount():
    sources = [
        {"uri": "hf://a/b"},
        {"uri": "s3://c/d", "mountPath": "/mnt/lora"},
        {"uri": "pvc://e/f", "mountPath": "/mnt/more"},
    ]
    pod = template(service(model(), storageUris=sources))["spec"]
    assert pod["initContainers"][0]["args"] == ["hf://a/b", "/mnt/models", "s3://c/d", "/mnt/lora"]
    mounts = {each["mountPath"]: each for each in pod["containers"][0]["volumeMounts"]}
    assert (len({each["name"] for each in mounts.values()}), mounts["/mnt/more"]["subPath"]) == (3, "f")


@pytest.mark.parametrize("disabled", [False, True])
def test_a_storage_container_brings_its_own_scheme(disabled):
    spec = {
        "container": {"name": "x", "image": "fetcher:1"},
        "supportedUriFormats": [{"regex": "^lake(fs)?://"}],
    }
    custom = {
        "apiVersion": "serving.kserve.io/v1alpha1",
        "kind": "ClusterStorageContainer",
        "metadata": {"name": "lake"},
    }
    world = planned(service(model(storageUri="lakefs://a")), custom | {"spec": spec, "disabled": disabled})
    if disabled:
        assert "'lakefs' is not supported" in world.message
    else:
        (fetcher,) = world.children[DEPLOYMENT]["model-predictor"]["spec"]["template"]["spec"][
            "initContainers"
        ]
        assert (fetcher["name"], fetcher["image"], "command" in fetcher) == (
            "storage-initializer",
            "fetcher:1",
            False,
        )


def test_a_source_cannot_spell_out_a_credential():
    (fetcher,) = template(service(model(storageUri="https://a/$(HF_TOKEN)")))["spec"]["initContainers"]
    assert fetcher["args"][0] == "https://a/$$(HF_TOKEN)"
