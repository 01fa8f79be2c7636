import json
import subprocess
import sys

import pytest
from yarl import URL

from slipway.storage import azure, hub, report, s3, sources, web_client
from slipway.storage.errors import FetchError
from slipway.storage.names import Patterns
from slipway.storage.registry import ImageReference, saved_login

KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "secret"}

UNSUPPORTED = {
    "hdfs://name/model": "HDFS is not supported",
    "nosuch://host/model": "the scheme nosuch:// is unknown",
    "https://account.file.core.windows.net/share/model": "Azure Files is not supported",
    "https://example.com/team/model.git": "git repositories are not supported",
    "https://example.com:port/model": "not a valid URL",
}


@pytest.mark.parametrize(("uri", "expected"), UNSUPPORTED.items())
def test_what_is_not_supported_is_refused_by_name(uri, expected):
    with pytest.raises(FetchError, match=expected):
        sources.kind_of(uri)


@pytest.mark.parametrize(
    "uri", ["https://a.blob.core.windows.net.example.com/c/m", "https://team.github.example/model.zip"]
)
def test_look_alikes_are_plain_urls(uri):
    assert sources.kind_of(uri) == "web"


ENDPOINTS = [
    ({"AWS_DEFAULT_REGION": "eu-west-1"}, "https://s3.eu-west-1.amazonaws.com"),
    ({"S3_ENDPOINT": "s3.amazonaws.com", "AWS_REGION": "us-east-2"}, "https://s3.us-east-2.amazonaws.com"),
    ({"S3_ENDPOINT": "minio:9000"}, "https://minio:9000"),
    ({"S3_ENDPOINT": "minio:9000", "S3_USE_HTTPS": "0"}, "http://minio:9000"),
    ({"AWS_ENDPOINT_URL": "https://minio/", "S3_USE_HTTPS": "0"}, "https://minio"),
    ({"S3_ENDPOINT": "store.example", "S3_USER_VIRTUAL_BUCKET": "true"}, "https://b.store.example"),
    ({"S3_USE_ACCELERATE": "True"}, "https://b.s3-accelerate.amazonaws.com"),
]


@pytest.mark.parametrize(("env", "expected"), ENDPOINTS)
def test_the_s3_endpoint_follows_the_settings(env, expected):
    assert s3.from_uri("s3://b/model", env).endpoint == expected


@pytest.mark.parametrize(
    ("env", "signed"),
    [
        ({}, None),
        (KEYS, True),
        ({"AWS_WEB_IDENTITY_TOKEN_FILE": "token"}, True),
        (KEYS | {"awsAnonymousCredential": "True"}, False),
    ],
)
def test_s3_requests_are_signed_when_there_are_credentials(env, signed):
    assert s3.from_uri("s3://b/model", env).signed is signed


def test_azure_workload_identity_counts_as_credentials():
    uri = "https://account.blob.core.windows.net/container/model"
    assert azure.from_uri(uri, {}).signed is None
    assert azure.from_uri(uri, {"AZURE_FEDERATED_TOKEN_FILE": "token"}).signed


def test_the_override_wins_over_a_data_connection():
    env = {"AWS_S3_BUCKET": "b", "AWS_S3_ENDPOINT": "http://s", "STORAGE_OVERRIDE_CONFIG": '{"bucket": "c"}'}
    location = s3.from_connection("model", env)
    assert (location.endpoint, location.bucket, location.key) == ("http://s", "c", "model")


BAD_CONNECTIONS = [
    ({}, "has no type"),
    ({"STORAGE_CONFIG": "{"}, "STORAGE_CONFIG is not a JSON object"),
    ({"STORAGE_CONFIG": '{"type": "hdfs"}'}, "'hdfs' is not supported"),
    ({"AWS_S3_ENDPOINT": "http://s"}, "has no bucket"),
    ({"AWS_S3_BUCKET": "b", "AWS_ACCESS_KEY_ID": "id"}, "set AWS_SECRET_ACCESS_KEY too"),
    ({"AWS_S3_BUCKET": "b", "AWS_S3_ENDPOINT": "http://a b"}, "is not valid"),
    ({"AWS_S3_BUCKET": "b", "AWS_DEFAULT_REGION": "US East"}, "write it like us-east-1"),
]


@pytest.mark.parametrize(("env", "expected"), BAD_CONNECTIONS)
def test_an_incomplete_connection_says_what_it_lacks(env, expected):
    with pytest.raises(FetchError, match=expected):
        s3.from_connection("model", env)


@pytest.mark.parametrize("allow", ['["*.json", "vocab.txt"]', "*.json, vocab.txt"])
def test_patterns_match_whole_paths_and_ignoring_wins(allow):
    patterns = Patterns.from_env({"STORAGE_ALLOW_PATTERNS": allow, "STORAGE_IGNORE_PATTERNS": "onnx/*"})
    names = ["t/a.json", "a.bin", "vocab.txt", "t/vocab.txt", "onnx/b.json"]
    assert patterns.select(names) == ["t/a.json", "vocab.txt"]
    with pytest.raises(FetchError, match="leave none of its 1 files"):
        patterns.select(["a.bin"])


def test_a_pattern_that_ends_in_a_slash_means_all_below_it():
    names = ["onnx/a", "onnx/sub/b", "onnx.txt"]
    assert Patterns.from_env({"STORAGE_IGNORE_PATTERNS": "onnx/"}).select(names) == names[2:]
    assert Patterns.from_env({"STORAGE_ALLOW_PATTERNS": '["onnx/"]'}).select(names) == names[:2]


WEIGHTS = {
    "other frameworks' copies go": (["model.safetensors"], ["pytorch_model.bin", "tf_model.h5"]),
    "shards too": (["model.safetensors.index.json"], ["pytorch_model-00001-of-00002.bin"]),
    "the only weights stay": (["pytorch_model.bin", "adapter_model.safetensors"], []),
    "other parts stay": (["model.safetensors", "2_Dense/pytorch_model.bin", "onnx/model.onnx"], []),
}


@pytest.mark.parametrize(("kept", "skipped"), WEIGHTS.values(), ids=WEIGHTS)
def test_only_certain_duplicates_are_left_out(kept, skipped):
    assert hub.duplicate_weights(["config.json", *kept, *skipped]) == skipped


@pytest.mark.parametrize("uri", ["hf://gpt2", "hf://owner/model/file", "hf://../model", "hf://owner/model:"])
def test_a_hub_name_has_two_parts(uri):
    with pytest.raises(FetchError, match="hf://OWNER/MODEL"):
        hub.parse(uri)


def test_an_image_names_its_registry():
    assert ImageReference.parse("r.example:5000/a/b") == ImageReference("r.example:5000", "a/b", "latest")
    with pytest.raises(FetchError, match="oci://REGISTRY/NAME"):
        ImageReference.parse("team/model:v1")


@pytest.mark.parametrize("host", ["docker.io", "index.docker.io", "registry-1.docker.io"])
@pytest.mark.parametrize(("name", "repository"), [("team/model", "team/model"), ("model", "library/model")])
def test_docker_hubs_names_lead_to_its_registry(host, name, repository):
    url = ImageReference.parse(f"{host}/{name}").url("manifests", "v1")
    assert str(url) == f"https://registry-1.docker.io/v2/{repository}/manifests/v1"


@pytest.mark.parametrize(
    ("image", "keys", "used"),
    [
        ("docker.io/team/model", ["https://index.docker.io/v1/"], "https://index.docker.io/v1/"),
        ("registry-1.docker.io/team/model", ["docker.io"], "docker.io"),
        ("r.example/team/model", ["https://r.example"], "https://r.example"),
        ("r.example/team/model", ["r.example", "r.example/team", "r.example/other"], "r.example/team"),
        ("r.example/team/model", ["docker.io", "r.example:5000", "r.example/te"], None),
    ],
)
def test_the_login_that_fits_an_image_best_is_used(tmp_path, image, keys, used):
    (tmp_path / "config.json").write_text(json.dumps({"auths": {key: {"auth": key} for key in keys}}))
    login = saved_login(ImageReference.parse(image), {"DOCKER_CONFIG": str(tmp_path)})
    assert login == ({"Authorization": f"Basic {used}"} if used else {})


@pytest.mark.parametrize(
    ("asked", "redirected", "carried"),
    [
        ("http://a/x", "https://a/x", True),
        ("https://a/x", "https://a:443/y", True),
        ("https://a/x", "http://a/x", False),
        ("https://a/x", "https://a:8443/x", False),
        ("https://a/x", "https://cdn.a/x", False),
    ],
)
def test_headers_stay_with_their_server(asked, redirected, carried):
    assert web_client.may_carry_headers(URL(asked), URL(redirected)) is carried


def test_quoted_text_loses_its_secrets():
    env = {
        "HF_TOKEN": "first-secret",
        "STORAGE_CONFIG": json.dumps({"secret_access_key": "second-secret", "bucket": "long-bucket"}),
        "host-headers": json.dumps({"X-Anything": "third-secret"}),
    }
    text = "first-secret second-secret third-secret long-bucket https://u:p@host/x?sig=s"
    assert report.redact(text, env) == "*** *** *** long-bucket https://host/x"


@pytest.mark.parametrize(
    ("uri", "shown"),
    [
        ("https://user:pa/ss?word@host/x", "https://host/x"),
        ("https://host:8443/x?mail=a@b", "https://host:8443/x"),
        ("oci://host:5000/model@sha256:0", "oci://host:5000/model@sha256:0"),
    ],
)
def test_a_uri_is_shown_without_its_login_and_query(uri, shown):
    assert report.without_credentials(uri) == shown


def test_progress_is_reported_every_few_seconds_and_no_more(monkeypatch, capsys):
    with monkeypatch.context() as patch:
        patch.setattr(report.time, "monotonic", iter(range(8)).__next__)
        progress = report.DownloadProgress(10 << 20)
        for _ in range(7):
            progress.add(1 << 20)
    lines = ["  3 MiB of 10 MiB (30%), 1 MiB/s", "  6 MiB of 10 MiB (60%), 1 MiB/s"]
    assert capsys.readouterr().err.splitlines() == lines


def test_no_client_library_is_loaded_before_its_scheme_is_used():
    script = "import sys, slipway.storage.__main__; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"obstore", "huggingface_hub", "aiohttp"}.isdisjoint(loaded)
