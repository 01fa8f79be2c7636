"""A folder goes up to a real bucket, and comes down as it would in a pod."""

import base64
import os
import random
import sys

import pytest

from slipway.backends.staging import bucket_settings, stage
from slipway.errors import UserError
from slipway.submission.prepare import prepare
from slipway.submission.request import RunRequest
from tests.harness.commands import run
from tests.harness.object_stores import MinIO


@pytest.mark.slow
@pytest.mark.usefixtures("minio")
async def test_a_pod_needs_neither_the_keys_nor_the_private_ca(tmp_path):
    for name in ("project", "link", "downloads", "copy"):
        (tmp_path / name).mkdir()
    noise = random.Random(0).randbytes(9_000_000)
    (tmp_path / "project/big.bin").write_bytes(noise)

    def upload(env):
        flags = {"cluster": True, "stage": f"s3://{MinIO.bucket}/code", "env": env}
        return prepare(RunRequest(folder=tmp_path / "project", command=["ls"], **flags)).upload

    with MinIO(tls=True) as server:
        env = server.env | {"AWS_CA_BUNDLE": str(server.ca_bundle)}
        with pytest.raises(UserError, match="AWS_SECRET_ACCESS_KEY") as refusal:
            await stage(upload(env | {"AWS_SECRET_ACCESS_KEY": "not-the-key"}), print)
        assert "not-the-key" not in str(refusal.value)

        staged = upload(env)
        secret = await stage(staged, print)
        for key, value in secret["data"].items():
            (tmp_path / "link" / key).write_bytes(base64.b64decode(value))
        arguments = [staged.reference.uri, "downloads", "link", staged.reference.digest, "copy"]
        # If the link failed, the fetcher would turn to this server, and not to Amazon's.
        in_pod = os.environ | {"AWS_ENDPOINT_URL": server.endpoint, "AWS_EC2_METADATA_DISABLED": "true"}
        run(sys.executable, "-m", "slipway.storage.staged", *arguments, cwd=tmp_path, env=in_pod)

    assert (tmp_path / "copy/big.bin").read_bytes() == noise
    assert list((tmp_path / "downloads").iterdir()) == []


def test_the_jobs_keys_are_used_whole_and_at_the_users_own_address():
    own = {"AWS_ACCESS_KEY_ID": "mine", "AWS_SESSION_TOKEN": "mine", "AWS_ENDPOINT_URL": "http://localhost"}
    settings = bucket_settings(own, {"AWS_ACCESS_KEY_ID": "job", "AWS_ENDPOINT_URL": "http://minio"})
    assert (settings["AWS_ACCESS_KEY_ID"], "AWS_SESSION_TOKEN" in settings) == ("job", False)
    assert settings["AWS_ENDPOINT_URL_S3"] == "http://localhost"
