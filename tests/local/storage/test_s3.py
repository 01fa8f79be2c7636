import itertools
import json
import random
import sys
from contextlib import AsyncExitStack
from dataclasses import replace

import pytest

from slipway.storage import buckets, s3
from tests.harness.archives import files_in, tar_of, write_files
from tests.harness.certificates import write_self_signed
from tests.harness.daemons import free_port
from tests.harness.object_stores import MinIO
from tests.harness.web_server import CannedReply

MODEL = {
    "config.json": b"{}",
    "empty": b"",
    "nested/deep/a b%20#?+é.txt": b"odd name",
    "weights.bin": random.Random(0).randbytes((33 << 20) + 17),
}
SMALL = {"config.json": b"{}", "sub/vocab.txt": b"a"}
# Runs the rest of its arguments, and prints their peak memory in KiB.
MEASURE = (
    "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
)


@pytest.fixture(scope="module")
def small(minio, tmp_path_factory):
    return minio.upload_folder(write_files(tmp_path_factory.mktemp("small"), SMALL), "small")


def test_a_prefix_arrives_whole_without_its_siblings_or_folder_markers(fetch, minio, tmp_path):
    uri = minio.upload_folder(write_files(tmp_path / "model", MODEL), "whole")
    minio.store().put("whole-v2/other.txt", b"a sibling")
    for marker in ("whole/", "whole/nested/", "whole/logs/"):
        minio.put(f"{minio.bucket}/{marker}")
    fetch.succeeds(uri, env=minio.env)
    assert files_in(fetch.dest) == MODEL


def test_a_key_fetches_one_file_and_a_lone_archive_is_unpacked(fetch, minio, small):
    minio.store().put("packed/v1/model.tar.gz", tar_of({"model.joblib": b"m"}))
    more = ("s3://models/packed/", fetch.dest / "second")
    fetch.succeeds(f"{small}/sub/vocab.txt", *more, env=minio.env)
    assert files_in(fetch.dest) == {"vocab.txt": b"a", "second/model.joblib": b"m"}


def test_patterns_filter_the_listing(fetch, minio, small):
    fetch.succeeds(small, env=minio.env | {"STORAGE_IGNORE_PATTERNS": "*/vocab.*"})
    assert files_in(fetch.dest) == {"config.json": b"{}"}


def test_memory_does_not_grow_with_the_model(fetch, minio, tmp_path):
    with (tmp_path / "large").open("wb") as large:
        large.truncate(320 << 20)
    minio.store().put("large/weights", tmp_path / "large")
    output = fetch.succeeds("s3://models/large", env=minio.env, under=(sys.executable, "-c", MEASURE))
    assert (fetch.dest / "weights").stat().st_size == 320 << 20
    assert int(output.split()[-1]) < 200 << 10
    (fetch.dest / "weights").unlink()
    minio.store().delete("large/weights")


def test_a_data_connection_may_have_empty_keys_and_trailing_newlines(fetch, minio, small):
    env = {name: f"{value}\n" for name, value in minio.data_connection.items()} | {"AWS_DEFAULT_REGION": ""}
    fetch.succeeds("<scheme-placeholder>://small", env=env)
    assert files_in(fetch.dest) == SMALL


def test_a_storage_config_entry_outranks_the_environment_and_yields_to_the_override(fetch, minio, small, web):
    entry = {
        "type": "s3",
        "bucket": "elsewhere",
        "endpoint_url": minio.endpoint,
        "access_key_id": minio.access_key,
        "secret_access_key": minio.secret_key,
    }
    env = {"STORAGE_CONFIG": json.dumps(entry), "STORAGE_OVERRIDE_CONFIG": '{"bucket": "models"}'}
    stray = {"AWS_ENDPOINT_URL_S3": web.url, "AWS_ACCESS_KEY_ID": "other", "AWS_SESSION_TOKEN": "other"}
    fetch.succeeds("<scheme-placeholder>://small", env=env | stray)
    assert files_in(fetch.dest) == SMALL


def test_without_credentials_it_is_anonymous_and_leaves_the_metadata_service_alone(fetch, minio, small, web):
    minio.make_bucket("public", public=True)
    minio.store("public").put("model/a", b"a")
    env = {"AWS_ENDPOINT_URL": minio.endpoint, "AWS_METADATA_ENDPOINT": web.url}
    output = fetch.fails("s3://public/model", small, fetch.dest / "private", env=env)
    assert files_in(fetch.dest) == {"a": b"a"}
    assert "refused anonymous access for bucket 'models' (AccessDenied); set AWS_ACCESS_KEY_ID" in output
    assert web.requests == []


async def test_a_refused_anonymous_request_is_repeated_with_the_machines_identity(minio, small):
    # A store with keys stands for one that would get them from a metadata service.
    anonymous = s3.from_uri(small, {"AWS_ENDPOINT_URL": minio.endpoint})
    location = replace(anonymous, open=lambda signed: minio.store() if signed else anonymous.open(False))
    assert sorted((await buckets.locate(location, {}, AsyncExitStack())).sizes) == sorted(SMALL)


def test_gs_reads_the_xml_api_that_minio_shares(fetch, minio):
    minio.make_bucket("google", public=True)
    minio.store("google").put("iris/model.joblib", b"m")
    fetch.succeeds("gs://google/iris", env={"GOOGLE_BASE_URL": minio.endpoint})
    assert files_in(fetch.dest) == {"model.joblib": b"m"}


def test_a_private_ca_is_trusted_only_when_named(fetch, minio, tmp_path):
    with MinIO(tls=True) as secure:
        secure.store().put("model/a", b"a")
        assert "not trusted; name its CA's bundle" in fetch.fails("s3://models/model", env=secure.env)
        write_files(tmp_path, {"cabundle.crt": secure.ca_bundle.read_bytes()})
        mounted = {"CA_BUNDLE_CONFIGMAP_NAME": "ca", "CA_BUNDLE_VOLUME_MOUNT_POINT": tmp_path}
        fetch.succeeds("s3://models/model", env=secure.env | mounted)
        fetch.succeeds("s3://models/model", env=secure.env | {"S3_VERIFY_SSL": "0"}, dest=fetch.dest / "b")
    assert files_in(fetch.dest) == {"a": b"a", "b/a": b"a"}


def test_a_certificate_that_is_its_own_ca_is_trusted_only_when_named(fetch, minio, tmp_path):
    files = {"a b+c%d~é.txt": b"a", "deep/weights": bytes(range(256)) * 70_000}
    write_self_signed("127.0.0.1", tmp_path / "other.crt", tmp_path / "other.key")
    with MinIO(tls=True, self_signed=True) as secure:
        for name, content in files.items():
            secure.put(f"models/model/{name}", content)
        wrong = secure.env | {"AWS_CA_BUNDLE": tmp_path / "other.crt"}
        assert "not trusted" in fetch.fails("s3://models/model", env=wrong)
        right = secure.env | {"AWS_CA_BUNDLE": secure.ca_bundle, "NO_PROXY": "*", "AWS_PROXY_EXCLUDES": "*"}
        by_name = right | {"AWS_ENDPOINT_URL": f"https://localhost:{secure.port}"}
        assert "not valid (Hostname mismatch" in fetch.fails("s3://models/model", env=by_name)
        fetch.succeeds("s3://models/model", env=right)
    assert files_in(fetch.dest) == files


REFUSALS = {
    "an empty prefix": ("s3://models/smal", {}, "has nothing at 'smal'; check the path"),
    "a missing bucket": ("s3://absent/small", {}, "has no bucket 'absent'"),
    "a wrong secret": (
        "s3://models/small",
        {"AWS_SECRET_ACCESS_KEY": "not-the-secret"},
        "refused the credentials for bucket 'models' (SignatureDoesNotMatch); check AWS_ACCESS_KEY_ID",
    ),
}


@pytest.mark.parametrize(("uri", "env", "expected"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_is_one_line_without_secrets(fetch, minio, small, uri, env, expected):
    env = minio.env | env
    output = fetch.fails(uri, env=env)
    assert expected in output
    assert env["AWS_SECRET_ACCESS_KEY"] not in output
    assert list(fetch.dest.iterdir()) == []


MISTAKES = {
    "AWS_SECRET_ACCESS_KEY": "check the keys of the data connection minio",
    "AWS_S3_BUCKET": "check its name and the endpoint in the data connection minio",
}


@pytest.mark.parametrize(("variable", "expected"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_in_a_data_connection_names_that_connection(fetch, minio, small, variable, expected):
    origins = {"SLIPWAY_ORIGINS": '{"AWS_SECRET_ACCESS_KEY": "minio"}'}
    env = minio.data_connection | origins | {variable: "mistaken"}
    output = fetch.fails("<scheme-placeholder>://small", env=env)
    assert expected in output
    assert "AWS_" not in output


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere the system's CAs are not in files")
def test_a_machine_with_no_ca_certificates_is_not_blamed_on_the_keys(fetch, minio, small):
    env = minio.env | {"SSL_CERT_FILE": "/nonexistent", "SSL_CERT_DIR": "/nonexistent"}
    assert "there are no CA certificates here; install" in fetch.fails(small, env=env)


def test_an_object_that_is_replaced_between_two_ranges_is_refused(fetch, minio, web):
    versions = itertools.count()
    dated = {"Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
    web.serve("/models/weights", lambda _: CannedReply(bytes([next(versions)]) * (17 << 20), headers=dated))
    output = fetch.fails("s3://models/weights", env=minio.env | {"AWS_ENDPOINT_URL": web.url})
    assert "weights changed during the download" in output


def test_an_endpoint_that_is_down_is_named(fetch, minio):
    endpoint = f"http://127.0.0.1:{free_port()}"
    output = fetch.fails("s3://models/small", env=minio.env | {"AWS_ENDPOINT_URL": endpoint})
    assert f"{endpoint} cannot be reached" in output


def test_a_broken_stream_is_resumed(fetch, minio, web):
    weights = MODEL["weights.bin"][: 8 << 20]
    dated = {"Last-Modified": "Wed, 01 Jan 2020 00:00:00 GMT"}
    web.serve("/models/weights", CannedReply(weights, headers=dated, cut_after=3 << 20))
    fetch.succeeds("s3://models/weights", env=minio.env | {"AWS_ENDPOINT_URL": web.url})
    assert files_in(fetch.dest) == {"weights": weights}


def test_a_key_that_climbs_out_is_refused(fetch, minio, web, tmp_path):
    # MinIO does not store such keys. Amazon's S3 does.
    listing = """<ListBucketResult><Contents><Key>model/../../escaped</Key><Size>1</Size>
        <LastModified>2020-01-01T00:00:00Z</LastModified></Contents></ListBucketResult>"""
    web.serve("/models", listing.encode())
    assert "is unsafe" in fetch.fails("s3://models/model/", env=minio.env | {"AWS_ENDPOINT_URL": web.url})
    assert files_in(tmp_path) == {}
