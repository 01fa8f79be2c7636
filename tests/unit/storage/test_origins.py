"""An error names the Secret to mend: the planner tells the fetcher, which tells the user."""

import json

import pytest

from slipway.serving.model_sources.credentials import FetcherAccess
from slipway.storage import azure, gcs, s3
from slipway.storage.schemes import ORIGINS

KEYS = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key"}
ENTRY = {"type": "s3", "bucket": "b", "access_key_id": "id", "secret_access_key": "key"}
CASES = {
    "a connection": (s3.from_connection, "m", KEYS | {"AWS_S3_BUCKET": "b"}, "of the data connection mine"),
    "an entry": (s3.from_connection, "m", {"STORAGE_CONFIG": json.dumps(ENTRY)}, "entry in the Secret mine"),
    "S3": (s3.from_uri, "s3://b/m", KEYS, "AWS_SECRET_ACCESS_KEY in the Secret mine"),
    "Azure": (
        azure.from_uri,
        "https://a.blob.core.windows.net/c/m",
        {"AZURE_STORAGE_ACCESS_KEY": "key"},
        "in the Secret mine",
    ),
}


@pytest.mark.parametrize(("locate", "source", "env", "ending"), CASES.values(), ids=CASES)
def test_the_remedy_names_the_secret(locate, source, env, ending):
    access = FetcherAccess()
    for name in env:
        access.refer(name, "mine", name)
    assert locate(source, env | {ORIGINS: json.dumps(access.origins())}).credentials.endswith(ending)
    assert "mine" not in locate(source, env).credentials


def test_googles_key_is_a_file_of_its_secret(tmp_path):
    access = FetcherAccess(volumes={"/var/secrets": ("key", {"secret": {"secretName": "mine"}})})
    (tmp_path / "key.json").write_text("{}")
    env = {
        "GOOGLE_APPLICATION_CREDENTIALS": str(tmp_path / "key.json"),
        ORIGINS: json.dumps(access.origins()),
    }
    assert gcs.from_uri("gs://b/m", env).credentials.endswith("in the Secret mine")
