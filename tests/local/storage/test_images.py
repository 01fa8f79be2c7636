import hashlib
import json

import pytest

from tests.harness.archives import ArchiveLink, files_in, tar_of, write_files
from tests.harness.web_server import CannedReply


@pytest.fixture
def logged_in(image_registry, tmp_path):
    saved = {"auths": {image_registry.host: {"auth": image_registry.auth}}}
    return {"DOCKER_CONFIG": write_files(tmp_path / "docker", {"config.json": json.dumps(saved).encode()})}


def test_an_image_gives_its_models_folder_by_tag_or_digest(fetch, image_registry, logged_in):
    layers = [
        tar_of({"bin/sh": ArchiveLink("/bin/busybox"), "etc/passwd": b"root"}),
        tar_of({"models/config.json": b"old", "models/stale": b"x"}),
        tar_of({"models/config.json": b"new", "models/.wh.stale": b""}),
    ]
    digest = image_registry.push("team/model", "v1", layers)
    image = f"oci://{image_registry.host}/team/model"
    fetch.succeeds(f"{image}:v1", f"{image}@{digest}", fetch.dest / "pinned", env=logged_in)
    assert files_in(fetch.dest) == {"config.json": b"new", "pinned/config.json": b"new"}


def test_a_private_image_asks_for_a_login(fetch, image_registry):
    assert "(HTTP 401)" in fetch.fails(f"oci://{image_registry.host}/team/model:v1")


def test_a_damaged_layer_is_refused(fetch, image_registry, logged_in):
    layer = tar_of({"models/a": b"to be damaged"})
    image_registry.push("damaged", "latest", [layer])
    stored = next(image_registry.storage.glob(f"**/blobs/sha256/*/{hashlib.sha256(layer).hexdigest()}/data"))
    stored.write_bytes(tar_of({"models/a": b"something else"}))
    assert "does not match its digest" in fetch.fails(f"oci://{image_registry.host}/damaged", env=logged_in)


def test_a_bearer_challenge_is_answered_with_a_token(fetch, web):
    layer = tar_of({"models/a": b"a"})
    digest = f"sha256:{hashlib.sha256(layer).hexdigest()}"
    manifest = {"layers": [{"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": digest}]}
    challenge = CannedReply(
        status=401, headers={"WWW-Authenticate": f'Bearer realm="{web.url}/token",service="s"'}
    )

    def guarded(body):
        return lambda request: (
            CannedReply(body) if request.headers["Authorization"] == "Bearer t" else challenge
        )

    web.serve("/token", b'{"token": "t"}')
    web.serve("/v2/model/manifests/latest", guarded(json.dumps(manifest).encode()))
    web.serve(f"/v2/model/blobs/{digest}", guarded(layer))
    fetch.succeeds(f"oci://127.0.0.1:{web.port}/model")
    assert files_in(fetch.dest) == {"a": b"a"}
    assert "/token?service=s&scope=repository:model:pull" in [request.target for request in web.requests]
