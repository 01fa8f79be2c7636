"""`slipway serve --auth`, and the tokens that `chat` asks for."""

import asyncio
import base64
import json

import pytest

from slipway.backends.callers import NoTokenError
from slipway.backends.cluster import ClusterBackend
from slipway.client.client import connect
from slipway.client.credentials import Login
from tests.api.operator import write_kubeconfig
from tests.harness.waiting import eventually

SERVE = ("serve", "hf://owner/chat", "--cluster", "--detach")
MADE = ("serviceaccount/chat-sa", "role/chat-view-role", "rolebinding/chat-view")


def caller_token(team, kubeconfig):
    async def ask():
        async with connect(Login(str(kubeconfig), None)) as client:
            backend = ClusterBackend(client, team.namespace)
            return await backend.caller_token(await backend.get("InferenceService", team.namespace, "chat"))

    return asyncio.run(ask())


def kubeconfig_with(team, token, file):
    server = {"server": team.plane.url, "certificate-authority": str(team.plane.ca_file)}
    return write_kubeconfig(file, server, {"token": token}, team.namespace)


def owners(team, target):
    return [owner["uid"] for owner in team.get(target)["metadata"].get("ownerReferences", ())]


def test_the_callers_account_opens_one_service_for_ten_minutes_and_goes_with_it(team, tmp_path):
    said = team.slipway(*SERVE, "--auth").stderr
    assert f"$(kubectl create token chat-sa -n {team.namespace})" in said
    token = caller_token(team, team.plane.kubeconfig)
    claims = json.loads(base64.urlsafe_b64decode(token.split(".")[1] + "=="))
    assert claims["exp"] - claims["iat"] == 600

    def may(verb, target):
        return team.kubectl(
            "auth", "can-i", verb, target, f"--as={claims['sub']}", check=False
        ).stdout.strip()

    eventually(lambda: may("get", "inferenceservices/chat") == "yes")
    assert (may("get", "inferenceservices/other"), may("delete", "inferenceservices/chat")) == ("no", "no")
    with pytest.raises(NoTokenError, match="you may not create one"):
        caller_token(team, kubeconfig_with(team, token, tmp_path / "kubeconfig"))

    forgetful = team.slipway(*SERVE)
    assert (forgetful.returncode, "add --auth" in forgetful.stderr) == (2, True)

    team.slipway(*SERVE, "--auth", "--replace")
    uid = team.get("inferenceservice/chat")["metadata"]["uid"]
    assert [owners(team, target) for target in MADE] == [[uid]] * 3


def test_a_user_who_may_create_no_role_is_left_no_account_that_opens_nothing(team, tmp_path):
    resources = "--resource=serviceaccounts,inferenceservices.serving.kserve.io"
    team.kubectl("create", "serviceaccount", "editor")
    team.kubectl("create", "role", "editor", "--verb=get,list,watch,create,patch", resources)
    team.kubectl(
        "create", "rolebinding", "editor", "--role=editor", f"--serviceaccount={team.namespace}:editor"
    )
    account = f"--as=system:serviceaccount:{team.namespace}:editor"
    eventually(lambda: team.kubectl("auth", "can-i", "create", "serviceaccounts", account))
    token = team.kubectl("create", "token", "editor").stdout.strip()

    said = team.slipway(
        *SERVE, "--auth", "--kubeconfig", kubeconfig_with(team, token, tmp_path / "editor")
    ).stderr
    assert "callers need the token of someone who may `get`" in said
    assert not team.kubectl("get", MADE[0], "--ignore-not-found").stdout


def test_an_account_of_that_name_is_not_taken_over(team):
    team.kubectl("create", "serviceaccount", "chat-sa")
    team.slipway(*SERVE, "--auth")
    assert [len(owners(team, target)) for target in MADE] == [0, 1, 1]
    team.kubectl("delete", "serviceaccount", "chat-sa")
    with pytest.raises(NoTokenError) as refusal:
        caller_token(team, team.plane.kubeconfig)
    assert refusal.value.lacks_account
