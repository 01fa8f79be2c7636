"""The dashboard can do what its caller can, and no more."""

import asyncio
import json
import time

import aiohttp
import pytest
import trustme

from slipway.client.client import ApiError, connect
from slipway.client.credentials import Login
from slipway.errors import UserError
from slipway.kube.objects import CONFIG_MAP
from slipway.ui.page_context import Preferences
from slipway.ui.server import ServerOptions, serve
from tests.api.operator import write_kubeconfig
from tests.builders import job, model, role, service
from tests.harness.waiting import eventually

CONNECTION = {"name": "bucket", "bucket": "b", "access_key": "the-id", "secret_key": "the-secret"}
MODEL = {"name": "new", "format": "sklearn", "location": "s3://b/iris", "replicas": 1}


def test_a_viewer_sees_everything_of_the_team_and_changes_nothing(dashboard, team, token_of, editor):
    team.apply(job(Master=role()), service(model()))
    home = {"namespace": team.namespace}
    assert editor.post("/connections/new", **CONNECTION, **home).status == 303
    viewer = dashboard.stranger.adding(X_Forwarded_Access_Token=token_of("view"))
    before = team.get("pytorchjobs,inferenceservices,secrets")["items"]
    uid = {each["kind"]: each["metadata"]["uid"] for each in before}

    for kind, name, section in (("PyTorchJob", "job", "jobs"), ("InferenceService", "model", "models")):
        path = f"/{section}/{team.namespace}/{kind}/{name}"
        assert path in viewer.get("/" if section == "jobs" else "/models").body
        assert ('method="post"' in editor.get(path).body, 'method="post"' in viewer.get(path).body) == (
            True,
            False,
        )
        for action in ("suspend", "resume", "delete"):
            assert viewer.post(f"{path}/{action}", uid=uid[kind]).status == 403
    refusals = [
        viewer.post("/submit", yaml=json.dumps(job(name="new", Master=role())), **home),
        viewer.post("/deploy", **MODEL, **home),
        viewer.post("/connections/new", **CONNECTION | {"name": "new"}, **home),
        viewer.post(f"/connections/{team.namespace}/bucket/delete", uid=uid["Secret"]),
    ]
    assert ["is forbidden" in each.text for each in refusals] == [True] * 4
    assert team.get("pytorchjobs,inferenceservices,secrets")["items"] == before

    assert viewer.get("/connections").status == 403
    assert "You may not list ClusterServingRuntimes" in viewer.get("/runtimes").text
    assert "Not known" in viewer.get("/platform").text


def test_one_callers_watch_is_never_shown_to_another(team, make_team, admin, editor):
    other = make_team()
    other.apply(job(name="theirs", Master=role()))
    for query in ("?namespace=&q=theirs", f"?namespace={other.namespace}"):
        eventually(lambda: "PyTorchJob/theirs" in admin.get(f"/{query}").body)  # noqa: B023
        answer = editor.get(f"/{query}")
        assert (answer.status, "PyTorchJob/theirs" in answer.body) == (403, False)
    for more in ("", "/log", "/log.txt"):
        assert editor.get(f"/jobs/{other.namespace}/PyTorchJob/theirs{more}").status == 403


def test_a_right_that_is_taken_away_takes_the_list_with_it(team, editor):
    team.apply(job(Master=role()))
    assert "PyTorchJob/job" in editor.get("/").body
    team.kubectl("delete", "rolebinding", "edit")
    eventually(lambda: editor.get("/").status == 403, interval=0.5)


async def test_a_right_that_is_taken_away_ends_an_open_log(team, token_of, monkeypatch):
    # In this process, so that the half minute until it asks again can pass sooner.
    for module in ("ttl_cache", "pages.logs"):
        monkeypatch.setattr(f"slipway.ui.{module}.monotonic", lambda: 100 * time.monotonic())
    team.apply(job(Master=role()))
    viewer = {"Authorization": f"Bearer {token_of('view')}"}
    options = ServerOptions(Login(str(team.plane.kubeconfig)), Preferences(), shared=True)
    async with asyncio.timeout(30), serve(options) as links:
        url = f"{links.to_print}jobs/{team.namespace}/PyTorchJob/job/log"
        async with aiohttp.request("GET", url, headers=viewer) as log:
            assert json.loads(await log.content.readline()) == {"lines": []}
            team.kubectl("delete", "rolebinding", "view")
            rest = await log.read()
    assert json.loads(rest.splitlines()[-1]) == {"error": "you may not read these logs"}


@pytest.mark.parametrize("ending", ["/sign-out", "/sign-in"])
def test_the_end_of_a_session_ends_its_open_log_and_no_other(dashboard, team, token_of, ending):
    def signed_in():
        welcome = dashboard.stranger.post("/sign-in", token=token)
        return dashboard.stranger.adding(Cookie=welcome.headers["Set-Cookie"].partition(";")[0])

    team.apply(job(Master=role()))
    token, path = token_of("view"), f"/jobs/{team.namespace}/PyTorchJob/job/log"
    leaving, staying = signed_in(), signed_in()
    with leaving.open("GET", path) as log:
        assert json.loads(log.readline()) == {"lines": []}
        leaving.post(ending, token=token)
        assert json.loads(log.readline()) == {"error": "you have signed out"}
        assert log.read() == b""
    assert "PyTorchJob/job" in staying.get("/").body


def test_with_no_token_or_a_bad_one_there_is_only_the_form_to_sign_in(dashboard, team, token_of):
    stranger, token = dashboard.stranger, token_of("view")
    for caller in (
        stranger,
        stranger.adding(Cookie=f"slipway-{dashboard.address.rpartition(':')[2]}={token}"),
    ):
        answer = caller.get("/models")
        assert (answer.status, answer.value("next"), team.namespace in answer.body) == (401, "/models", False)
    assert stranger.adding(Authorization="Bearer wrong").get("/").status == 401
    for typed in ("", "wrong", "two\nlines", "x" * 20_000):
        answer = stranger.post("/sign-in", token=typed, next="/models")
        assert (answer.status, answer.marked, answer.headers["Set-Cookie"]) == (422, ["token"], None)
    assert stranger.post("/sign-in", token=token, padding="x" * 100_000).status == 422
    assert stranger.adding(Origin="https://other.example").post("/sign-in", token=token).status == 403

    for asked, led_to in {"/models": "/models", "//other.example": "/", "/\\other.example": "/"}.items():
        assert stranger.post("/sign-in", token=token, next=asked).headers["Location"] == led_to
    behind_tls = stranger.adding(Origin=f"https://{dashboard.address}")
    cookie, *attributes = behind_tls.post("/sign-in", token=token).headers["Set-Cookie"].split("; ")
    assert {"HttpOnly", "Secure", "SameSite=Lax"} <= set(attributes)
    page = stranger.adding(Cookie=cookie).get("/")
    assert (f"No jobs in {team.namespace}" in page.text, token in page.body + cookie) == (True, False)
    stranger.adding(Cookie=cookie).post("/sign-out")
    assert stranger.adding(Cookie=cookie).get("/").status == 401


async def test_a_shared_dashboard_loads_no_identity_from_its_kubeconfig(plane, tmp_path):
    # A certificate outranks a token. This one's key is another's, so that loading it would fail.
    authority = trustme.CA()
    authority.issue_cert("admin").cert_chain_pems[0].write_to_path(tmp_path / "certificate")
    authority.issue_cert("other").private_key_pem.write_to_path(tmp_path / "key")
    user = {
        "token": plane.token,
        "client-certificate": str(tmp_path / "certificate"),
        "client-key": str(tmp_path / "key"),
    }
    kubeconfig = str(write_kubeconfig(tmp_path / "config", {"server": plane.url}, user))
    with pytest.raises(UserError, match="KEY_VALUES_MISMATCH"):
        await Login(kubeconfig).load()
    assert (await Login(kubeconfig, anonymous=True).load()).authorization == ""


async def test_credentials_follow_no_redirect(plane):
    async with connect(Login(str(plane.kubeconfig))) as client:
        with pytest.raises(ApiError) as refusal:
            # The server answers a stale hash with the address of the current one.
            await client.request("GET", "/openapi/v3/api/v1", dict, params={"hash": "stale"})
    assert refusal.value.status == 301


async def test_a_refusal_which_may_be_a_models_is_read_only_up_to_a_limit(team):
    # The server quotes a bad name in full.
    manifest = {"metadata": {"name": "x" * 2**20, "namespace": team.namespace}}
    async with connect(Login(str(team.plane.kubeconfig))) as client:
        with pytest.raises(ApiError) as refusal:
            await client.create(CONFIG_MAP, manifest, dict)
    assert (refusal.value.status, len(str(refusal.value)) < 1000) == (422, True)
