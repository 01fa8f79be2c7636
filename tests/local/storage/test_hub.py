"""The real client library against a stand-in for three routes of the Hub, which the tests cannot reach."""

import json
import os
import ssl
import sys

import pytest
import trustme

from tests.harness.archives import files_in
from tests.harness.commands import run
from tests.harness.web_server import CannedReply, WebServer

COMMIT = "c" * 40
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"the same weights"}


def publish(web, route, files=FILES):
    """As for a large repository: the summary names only some files, and the tree comes in pages."""
    summary = {"id": "owner/model", "sha": COMMIT, "siblings": [{"rfilename": "config.json"}]}
    web.serve(route, json.dumps(summary).encode())
    first, *rest = ({"type": "file", "path": name, "size": len(files[name])} for name in files)
    second = web.serve("/second-page", json.dumps(rest).encode())
    page = json.dumps([{"type": "directory", "path": "onnx", "size": 0}, first]).encode()
    tree = f"{route.partition('/revision')[0]}/tree/{COMMIT}"
    web.serve(tree, CannedReply(page, headers={"Link": f'<{second}>; rel="next"'}))


def test_a_revision_is_fetched_by_commit_with_the_token_and_one_copy_of_the_weights(fetch, web):
    publish(web, "/api/models/owner/model/revision/v1")
    for name, content in FILES.items():
        web.serve(f"/owner/model/resolve/{COMMIT}/{name}", content)
    fetch.succeeds("hf://owner/model:v1", env={"HF_ENDPOINT": web.url, "HF_TOKEN": "hf_example"})
    assert files_in(fetch.dest) == {"config.json": b"{}", "model.safetensors": b"weights"}
    assert f"/api/models/owner/model/tree/{COMMIT}?recursive=true" in [each.target for each in web.requests]
    assert {request.headers["Authorization"] for request in web.requests} == {"Bearer hf_example"}


def test_a_gated_model_asks_for_a_token(fetch, web):
    publish(web, "/api/models/owner/model")
    for name in FILES:
        web.serve(f"/owner/model/resolve/{COMMIT}/{name}", CannedReply(status=401))
    assert "set HF_TOKEN" in fetch.fails("hf://owner/model", env={"HF_ENDPOINT": web.url})


def test_a_private_hub_that_limits_requests_is_waited_for(fetch, tmp_path):
    authority = trustme.CA()
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    with WebServer(tls) as hub:
        publish(hub, "/api/models/owner/model")
        for name, content in FILES.items():
            hub.serve(f"/owner/model/resolve/{COMMIT}/{name}", content)
        limited = CannedReply(status=429, headers={"RateLimit": '"api";r=0;t=1'})
        replies = iter([limited, hub.routes["/api/models/owner/model"]])
        hub.serve("/api/models/owner/model", lambda _: next(replies))
        env = {"HF_ENDPOINT": hub.url, "AWS_CA_BUNDLE": tmp_path / "ca.pem"}
        assert "Waiting 1 s, as the server asks" in fetch.succeeds("hf://owner/model", env=env)
    assert "config.json" in files_in(fetch.dest)


def test_a_missing_revision_is_named(fetch, web):
    missing = CannedReply(status=404, headers={"X-Error-Code": "RevisionNotFound"})
    web.serve("/api/models/owner/model/revision/refs%2Fpr%2F1", missing)
    assert "no revision 'refs/pr/1'" in fetch.fails(
        "hf://owner/model:refs/pr/1", env={"HF_ENDPOINT": web.url}
    )


def test_a_missing_model_is_named(fetch, web):
    assert "no such model (HTTP 404)" in fetch.fails("hf://owner/absent", env={"HF_ENDPOINT": web.url})


@pytest.mark.parametrize(
    ("what", "uri", "prefix"),
    [
        ("dataset", "hf://owner/model/data/train", "datasets/"),
        ("model", "hf://owner/model", ""),
    ],
)
def test_an_initializer_goes_by_kubeflows_variables(web, tmp_path, what, uri, prefix):
    publish(web, f"/api/{what}s/owner/model")
    for name, content in FILES.items():
        web.serve(f"/{prefix}owner/model/resolve/{COMMIT}/{name}", content)
    env = {
        "STORAGE_URI": uri,
        "HF_ENDPOINT": web.url,
        "ACCESS_TOKEN": "hf_example",
        "IGNORE_PATTERNS": "*.bin,*.pt",
    }
    run(
        sys.executable,
        "-m",
        "slipway.storage.initializer",
        what,
        tmp_path / what,
        env=os.environ | env | {"HF_HUB_OFFLINE": ""},
    )
    assert sorted(files_in(tmp_path / what)) == ["config.json", "model.safetensors"]
    assert {request.headers["Authorization"] for request in web.requests} == {"Bearer hf_example"}


@pytest.mark.parametrize("weights", [["pytorch_model.bin"], ["model.safetensors", "pytorch_model.bin"]])
def test_a_model_initializer_gets_one_copy_of_the_weights_whichever_the_repository_has(
    web, tmp_path, weights
):
    files = {name: FILES[name] for name in ("config.json", *weights)}
    publish(web, "/api/models/owner/model", files)
    for name, content in files.items():
        web.serve(f"/owner/model/resolve/{COMMIT}/{name}", content)
    env = {"STORAGE_URI": "hf://owner/model", "HF_ENDPOINT": web.url, "HF_HUB_OFFLINE": ""}
    run(
        sys.executable, "-m", "slipway.storage.initializer", "model", tmp_path / "model", env=os.environ | env
    )
    assert sorted(files_in(tmp_path / "model")) == ["config.json", weights[0]]
