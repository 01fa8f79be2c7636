import ssl
from datetime import UTC, datetime

import pytest

from slipway.storage import azure, errors, initializer, schemes, sources, transfer, web_client
from slipway.storage.names import Patterns
from slipway.storage.settings import private_authorities

NOON = datetime(2026, 1, 5, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("headers", "seconds"),
    [
        ({"Retry-After": "20"}, 20),
        ({"Retry-After": "Mon, 05 Jan 2026 12:01:30 GMT"}, 90),
        ({"Retry-After": "Mon, 05 Jan 2026 11:00:00 GMT"}, 0),
        ({"Retry-After": "soon"}, 0),
        ({"RateLimit": '"resolvers";r=0;t=284'}, 284),
        ({"RateLimit": '"api";r=410;t=284'}, 0),
        ({}, 0),
    ],
)
def test_a_pause_is_read_in_each_of_its_forms(headers, seconds):
    assert web_client.retry_after(headers, NOON) == seconds


def test_no_pause_is_endless():
    @errors.retried
    def refused():
        raise errors.TransientError("busy", retry_after=86_400)

    pauses = []
    with pytest.raises(errors.TransientError):
        refused.retry_with(sleep=pauses.append)()
    assert pauses == [errors.MAX_WAIT_SECONDS] * 5


def test_certificates_are_checked_alike_on_every_python(monkeypatch):
    strict = ssl.create_default_context()
    strict.verify_flags |= ssl.VERIFY_X509_STRICT
    monkeypatch.setattr(ssl, "create_default_context", lambda: strict)
    trust = web_client.trusted({})
    assert not trust.verify_flags & ssl.VERIFY_X509_STRICT
    assert (trust.verify_mode, trust.check_hostname) == (ssl.CERT_REQUIRED, True)


def test_a_bundle_that_a_secret_places_elsewhere_is_found_in_the_config_map(tmp_path):
    (tmp_path / "ours.pem").write_text(ssl.PEM_HEADER)
    env = {
        "AWS_CA_BUNDLE": "/no/such/folder/ours.pem",
        "CA_BUNDLE_CONFIGMAP_NAME": "ca",
        "CA_BUNDLE_VOLUME_MOUNT_POINT": str(tmp_path),
    }
    assert private_authorities(env) == ssl.PEM_HEADER


def test_the_largest_file_is_asked_for_in_ranges_that_a_cdn_serves():
    size = 500 * 10**9
    ranges = transfer.ranges_of(size)
    assert max(map(len, ranges)) < 20 * 10**9
    assert [each.start for each in ranges] + [size] == [0] + [each.stop for each in ranges]


def test_an_azure_account_in_a_dns_zone_is_a_bucket():
    uri = "https://team.z17.blob.storage.azure.net/models/bert"
    location = azure.from_uri(uri, {})
    assert sources.kind_of(uri) == "azure"
    assert (location.endpoint, location.bucket) == ("https://team.z17.blob.storage.azure.net", "models")


def test_the_model_initializer_takes_gguf_files():
    env = {"STORAGE_URI": "hf://owner/model"}
    initializer.pairs(["model", "/workspace/model"], env)
    assert Patterns.from_env(env).select(["model-q4.gguf", "model.onnx"]) == ["model-q4.gguf"]


@pytest.mark.parametrize(("scheme", "kind"), schemes.SCHEMES.items())
def test_the_fetcher_reads_every_scheme_that_the_planner_accepts(scheme, kind):
    uri = f"{scheme}://models.test/bert"
    assert schemes.can_fetch(uri)
    assert sources.kind_of(uri) is kind


@pytest.mark.parametrize(
    "uri", ["hdfs://node/model", "https://team.file.core.windows.net/share/m", "https://a.test/model.git"]
)
def test_the_planner_knows_what_the_fetcher_refuses(uri):
    assert not schemes.can_fetch(uri)
    with pytest.raises(errors.FetchError):
        sources.kind_of(uri)
