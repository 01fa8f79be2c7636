import base64
import random

import pytest

from tests.harness.archives import files_in, write_files

MODEL = {"a b.json": b"{}", "empty": b"", "sub/weights": random.Random(0).randbytes(17 << 20)}


@pytest.fixture(scope="module")
def model(azurite, tmp_path_factory):
    azurite.upload_folder(write_files(tmp_path_factory.mktemp("sibling"), {"other": b"x"}), "model-v2")
    return azurite.upload_folder(write_files(tmp_path_factory.mktemp("model"), MODEL), "model")


def test_a_folder_arrives_with_the_account_key(fetch, azurite, model):
    fetch.succeeds(model, env=azurite.env)
    assert files_in(fetch.dest) == MODEL


def test_a_signature_in_the_url_is_used_and_not_shown(fetch, azurite, model):
    url = f"{model}/a%20b.json?{azurite.signature('rl')}"
    assert "sig=" not in fetch.succeeds(url, env={"AZURE_SERVICE_URL": azurite.endpoint})
    assert files_in(fetch.dest) == {"a b.json": b"{}"}


def test_a_wrong_key_is_named(fetch, azurite, model):
    wrong = azurite.env | {"AZURE_STORAGE_ACCESS_KEY": base64.b64encode(bytes(32)).decode()}
    assert "refused the credentials" in fetch.fails(model, env=wrong)


def test_a_missing_container_is_named(fetch, azurite):
    assert "has no bucket 'models2'" in fetch.fails(f"{azurite.url}2/model", env=azurite.env)
