import gzip
import itertools
import json
import random
import ssl
import time

import pytest
import trustme

from tests.harness.archives import files_in, tar_of, zip_of
from tests.harness.web_server import CannedReply, WebServer

WEIGHTS = random.Random(0).randbytes(3 << 20)


def test_files_and_archives_arrive_whatever_their_content_type(fetch, web):
    html = {"Content-Type": "text/html"}
    urls = {
        "zip": web.serve("/model.zip", CannedReply(zip_of({"a": b"a"}), headers=html)),
        "tar": web.serve("/download", CannedReply(tar_of({"b": b"b"}), ranges=False)),
        "empty": web.serve("/an%20empty.bin", b""),
        "encoded": web.serve(
            "/c.json", CannedReply(gzip.compress(b"c"), headers={"Content-Encoding": "gzip"})
        ),
    }
    more = itertools.chain.from_iterable((url, fetch.dest / name) for name, url in urls.items())
    fetch.succeeds(web.serve("/model.bin", WEIGHTS), *more)
    assert files_in(fetch.dest) == {
        "model.bin": WEIGHTS,
        "zip/a": b"a",
        "tar/b": b"b",
        "empty/an empty.bin": b"",
        "encoded/c.json": b"c",
    }


def test_a_download_resumes_for_as_long_as_it_gets_further(fetch, web):
    fetch.succeeds(web.serve("/model.bin", CannedReply(WEIGHTS, cut_after=300_000)))
    assert files_in(fetch.dest) == {"model.bin": WEIGHTS}


def test_a_server_without_ranges_is_asked_again_from_the_start(fetch, web):
    whole = CannedReply(WEIGHTS, ranges=False)
    replies = iter(
        [CannedReply(status=503), whole, CannedReply(WEIGHTS, ranges=False, cut_after=2 << 20), whole]
    )
    fetch.succeeds(web.serve("/model.bin", lambda _: next(replies)))
    assert files_in(fetch.dest) == {"model.bin": WEIGHTS}


def test_two_versions_are_never_joined(fetch, web):
    replies = iter(
        [CannedReply(WEIGHTS), CannedReply(WEIGHTS, cut_after=2 << 20), CannedReply(WEIGHTS[::-1])]
    )
    assert "changed during the download" in fetch.fails(web.serve("/model.bin", lambda _: next(replies)))
    assert list(fetch.dest.iterdir()) == []


def test_headers_go_to_their_host_and_no_further(fetch, web):
    env = {
        "SLIPWAY_HTTPS_HOST": "127.0.0.1",
        "SLIPWAY_HTTPS_HEADERS": json.dumps({"X-Key": "ours"}),
        "127.0.0.1-headers": json.dumps({"X-Old": "upstream's"}),
    }
    with WebServer() as other:
        other.serve("/blob", b"m")
        elsewhere = f"http://localhost:{other.port}/blob"
        web.serve("/moved", CannedReply(status=302, headers={"Location": elsewhere}))
        url = web.serve("/model.bin", CannedReply(status=307, headers={"Location": "/moved"}))
        fetch.succeeds(url, elsewhere, fetch.dest, env=env)
    assert files_in(fetch.dest) == {"model.bin": b"m", "blob": b"m"}
    assert {(r.headers["X-Key"], r.headers["X-Old"]) for r in web.requests} == {("ours", "upstream's")}
    assert {(r.headers["X-Key"], r.headers["X-Old"]) for r in other.requests} == {(None, None)}


def test_a_signed_url_is_sent_as_it_is_and_never_shown(fetch, web):
    target = "/model.bin?scope=a%2Fb%7E&signature=hush"
    web.serve("/model.bin", CannedReply(status=403))
    output = fetch.fails(f"http://user:whisper@127.0.0.1:{web.port}{target}")
    assert "answered HTTP 403; check the credentials or signature" in output
    assert "hush" not in output
    assert "whisper" not in output
    assert [request.target for request in web.requests] == [target]
    assert web.requests[0].headers["Authorization"] == "Basic dXNlcjp3aGlzcGVy"


def test_a_login_page_is_not_taken_for_the_archive(fetch, web):
    assert "not a whole tar or zip archive" in fetch.fails(web.serve("/model.zip", b"<html>Sign in</html>"))
    assert list(fetch.dest.iterdir()) == []


def test_a_private_ca_is_trusted_only_when_named(fetch, tmp_path):
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with WebServer(tls) as server:
        url = server.serve("/model.bin", b"m")
        assert "not trusted" in fetch.fails(url)
        fetch.succeeds(url, env={"AWS_CA_BUNDLE": tmp_path / "ca.pem"})
    assert files_in(fetch.dest) == {"model.bin": b"m"}


def test_a_server_that_asks_for_a_pause_gets_it(fetch, web):
    arrivals = []

    def limited(_):
        arrivals.append(time.monotonic())
        if arrivals[-1] - arrivals[0] < 2:
            return CannedReply(status=429, headers={"Retry-After": "2"})
        return CannedReply(b"m")

    fetch.succeeds(web.serve("/model.bin", limited))
    # The refusal, the question of its size, and the download.
    assert len(arrivals) == 3


@pytest.mark.parametrize(
    ("given", "placed"), [("model.onnx", "3/model.onnx"), ("7/model.onnx", "7/model.onnx")]
)
def test_a_model_with_no_numbered_folder_can_be_given_one(fetch, web, given, placed):
    fetch.succeeds(web.serve("/model.zip", zip_of({given: b"m"})), env={"SLIPWAY_MODEL_VERSION": "3"})
    assert files_in(fetch.dest) == {placed: b"m"}
