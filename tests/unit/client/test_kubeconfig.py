"""The ways in which a kubeconfig names a user. The api tier tries them on a real server."""

import base64
import json
import os

import pytest

from slipway.client.kubeconfig import read_kubeconfig
from slipway.errors import UserError

# A JSON Web Token that never expires.
ID_TOKEN = f"e30.{base64.b64encode(b'{}').decode().rstrip('=')}.signature"


def write(path, user, **changes):
    config = {
        "current-context": "work",
        "contexts": [{"name": "work", "context": {"cluster": "work", "user": "me", "namespace": "team"}}],
        "clusters": [{"name": "work", "cluster": {"server": "https://cluster.example/"}}],
        "users": [{"name": "me", "user": user}],
    }
    path.write_text(json.dumps(config | changes))
    return str(path)


@pytest.mark.parametrize(
    ("user", "authorization"),
    [
        ({"token": "abc"}, "Bearer abc"),
        ({"tokenFile": "token.txt"}, "Bearer from-a-file"),
        ({"username": "me", "password": 1234}, "Basic bWU6MTIzNA=="),
        ({"auth-provider": {"name": "oidc", "config": {"id-token": ID_TOKEN}}}, f"Bearer {ID_TOKEN}"),
        (None, ""),
    ],
)
async def test_each_kind_of_user(tmp_path, user, authorization):
    (tmp_path / "token.txt").write_text("from-a-file\n")
    credentials = await read_kubeconfig(write(tmp_path / "config", user), None, anonymous=False)
    assert credentials.authorization == authorization
    assert (credentials.server, credentials.namespace) == ("https://cluster.example", "team")


async def test_the_first_file_to_name_something_wins(tmp_path):
    first = write(tmp_path / "first", {"token": "first"}, clusters=None)
    second = write(tmp_path / "second", {"token": "second"}, **{"current-context": "other"})
    credentials = await read_kubeconfig(os.pathsep.join([first, second]), None, anonymous=False)
    assert (credentials.authorization, credentials.server) == ("Bearer first", "https://cluster.example")


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"current-context": ""}, "no current-context"),
        ({"contexts": []}, "no context named 'work'"),
        ({"clusters": []}, "no server for the cluster 'work'"),
        ({"users": [{"name": "me", "user": {"client-certificate": "gone.pem"}}]}, "gone.pem"),
    ],
)
async def test_what_is_missing_is_named(tmp_path, changes, cause):
    with pytest.raises(UserError, match=cause):
        await read_kubeconfig(write(tmp_path / "config", {}, **changes), None, anonymous=False)
