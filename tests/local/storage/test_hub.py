"""The real client library against a stand-in for two routes of the Hub, which the tests cannot reach."""

import json

from tests.harness.archives import files_in
from tests.harness.web_server import Reply

COMMIT = "c" * 40
FILES = {"config.json": b"{}", "model.safetensors": b"weights", "pytorch_model.bin": b"the same weights"}


def publish(web, route):
    siblings = [{"rfilename": name} for name in FILES]
    siblings[0]["size"] = 2
    web.serve(route, json.dumps({"id": "owner/model", "sha": COMMIT, "siblings": siblings}).encode())


def test_a_revision_is_fetched_by_commit_with_the_token_and_one_copy_of_the_weights(fetch, web):
    publish(web, "/api/models/owner/model/revision/v1")
    for name, content in FILES.items():
        web.serve(f"/owner/model/resolve/{COMMIT}/{name}", content)
    fetch.succeeds("hf://owner/model:v1", env={"HF_ENDPOINT": web.url, "HF_TOKEN": "hf_example"})
    assert files_in(fetch.dest) == {"config.json": b"{}", "model.safetensors": b"weights"}
    assert {request.headers["Authorization"] for request in web.requests} == {"Bearer hf_example"}


def test_a_gated_model_asks_for_a_token(fetch, web):
    publish(web, "/api/models/owner/model")
    for name in FILES:
        web.serve(f"/owner/model/resolve/{COMMIT}/{name}", Reply(status=401))
    assert "set HF_TOKEN" in fetch.fails("hf://owner/model", env={"HF_ENDPOINT": web.url})


def test_a_missing_model_is_named(fetch, web):
    assert "no such model (HTTP 404)" in fetch.fails("hf://owner/absent", env={"HF_ENDPOINT": web.url})
