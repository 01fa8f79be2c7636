"""A model's page in Chromium, used with Kubernetes's own `admin` role in one namespace."""

import json
import re
import urllib.error
import urllib.request

import pytest
from playwright.sync_api import expect

from tests.harness import services
from tests.harness.dashboard import Dashboard, follow, next_page, tab
from tests.harness.waiting import eventually

pytestmark = pytest.mark.slow

LOADING = 300_000
# OpenAI's two routes with no model behind them, so that it wakes at once.
ECHO_SERVER = """
import json
from aiohttp import web

async def models(request):
    return web.json_response({"data": [{"id": "echo"}]})

async def chat(request):
    piece = {"choices": [{"delta": {"content": str((await request.json())["temperature"])}}]}
    return web.Response(text=f"data: {json.dumps(piece)}\\n\\n", content_type="text/event-stream")

app = web.Application()
app.add_routes([web.get("/v1/models", models), web.post("/v1/chat/completions", chat)])
web.run_app(app, port=8080)
"""


@pytest.fixture
def owner(project, browser):
    """A page of the shared dashboard, which holds no rights of its own."""
    subject = f"--serviceaccount={project.namespace}:owner"
    project.kubectl("create", "serviceaccount", "owner")
    project.kubectl("create", "rolebinding", "owner", "--clusterrole=admin", subject)
    headers = {"Authorization": f"Bearer {project.kubectl('create', 'token', 'owner').stdout.strip()}"}
    with (
        Dashboard("--shared", env=project.cluster.env) as dashboard,
        tab(browser, base_url=dashboard.url, extra_http_headers=headers) as page,
    ):
        yield page


def press(page, button):
    with next_page(page):
        page.get_by_role("button", name=button, exact=True).click()


def ask(page, temperature):
    page.get_by_label("Tokens").fill("4")
    page.get_by_label("Temperature").fill(temperature)
    page.get_by_label("Message").fill("What is a slipway?")
    page.keyboard.press("Enter")


def call(project, service, token=""):
    """Returns the status of a request at the model's Service, and the revision that answered."""
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    request = urllib.request.Request(f"{project.url(service)}/v1/models", headers=headers)
    try:
        with urllib.request.urlopen(request, timeout=120) as response:
            return response.status, response.headers["X-Slipway-Revision"]
    except urllib.error.HTTPError as refusal:
        with refusal:
            return refusal.status, None


def test_a_model_is_mended_from_its_page_and_its_canary_is_promoted(
    project, transformers_image, node_minio, gpt2_folder, owner
):
    def revisions():
        return [call(project, "gpt2-predictor")[1] for _ in range(20)]

    page = owner
    for folder in ("gpt2", "gpt2-tuned"):
        node_minio.upload_folder(gpt2_folder, folder)
    project.apply(services.data_connection(node_minio, "minio", AWS_SECRET_ACCESS_KEY="mistyped"))
    page.goto("/deploy")
    page.get_by_label("Name", exact=True).fill("gpt2")
    page.get_by_label("Runtime").select_option("slipway-transformers")
    page.get_by_label("Storage").select_option("minio")
    page.get_by_label("Path").fill("gtp2")
    expect(page.locator("#manifest")).to_contain_text("path: gtp2")
    press(page, "Deploy")
    model_page = page.url

    expect(page.locator(".verdict")).to_contain_text("the keys of the data connection minio", timeout=LOADING)
    first_pod = page.locator("#replicas .name a").text_content()
    follow(page, "minio")
    expect(page.locator("#users")).to_contain_text("Used by gpt2")
    page.get_by_label("Secret key").fill(node_minio.secret_key)
    press(page, "Save")
    expect(page.get_by_role("row", name="minio")).to_contain_text("gpt2")
    page.goto(model_page)
    expect(page.locator("#replicas")).not_to_contain_text(first_pod)
    expect(page.locator(".verdict")).to_contain_text("has nothing at 'gtp2'", timeout=LOADING)

    follow(page, "Edit")
    expect(page.get_by_label("Path")).to_have_value("gtp2")
    page.get_by_label("Path").fill("gpt2")
    expect(page.locator("ins")).to_have_text("+ path: gpt2")
    press(page, "Save")
    expect(page.locator("#state")).to_have_text("Ready", timeout=LOADING)
    ask(page, "0.25")
    expect(page.locator(".assistant")).not_to_be_empty()
    expect(page.get_by_role("button", name="Send")).to_be_visible()

    follow(page, "Edit")
    page.get_by_label("Path").fill("gpt2-tuned")
    page.get_by_label("share, in percent").fill("25")
    expect(page.locator("ins")).to_have_count(2)
    press(page, "Save")
    canary = page.get_by_role("row", name="gpt2-predictor-00002")
    expect(canary).to_contain_text(re.compile(r"Ready\s+25%"), timeout=LOADING)
    eventually(lambda: revisions().count("gpt2-predictor-00002") == 5, 60)
    expect(canary.locator("[data-label=Requests]")).to_have_text(re.compile("^[1-9]"))
    expect(page.locator("#figure-latency b")).to_contain_text("ms")

    pods = page.locator("#replicas .name a").all_text_contents()
    page.get_by_role("button", name="Promote").click()
    expect(canary).to_contain_text("100%")
    eventually(lambda: set(revisions()) == {"gpt2-predictor-00002"}, 60)
    assert set(page.locator("#replicas .name a").all_text_contents()) <= set(pods)
    page.get_by_role("button", name="Roll back").click()
    eventually(lambda: set(revisions()) == {"gpt2-predictor-00001"}, 300, interval=1)
    expect(page.get_by_role("row", name="gpt2-predictor-00001")).to_contain_text("100%")


def test_a_protected_model_sleeps_with_its_page_open_and_wakes_for_a_chat(project, operator_image, owner):
    page = owner
    server = services.container('exec python -c "$SERVER"', operator_image, SERVER=ECHO_SERVER)
    annotations = {"autoscaling.knative.dev/window": "6s"}
    project.apply(services.service("echo", annotations=annotations, predictor={"containers": [server]}))
    page.goto(f"/models/{project.namespace}/InferenceService/echo/edit")
    page.get_by_label("Scale to zero").check()
    page.get_by_label("Require a token").check()
    expect(page.locator("#manifest")).to_contain_text("enable-auth")
    press(page, "Save")
    expect(page.locator("#state")).to_have_text("Asleep", timeout=LOADING)
    expect(page.locator("#curl")).to_contain_text("kubectl create token echo-sa")

    ask(page, "0.25")
    expect(page.locator(".assistant")).to_have_text("0.25", timeout=LOADING)
    expect(page.locator("#period")).to_contain_text(re.compile("[1-9] requests in the last"))

    follow(page, "Create or revoke tokens")
    page.get_by_role("button", name="Create a token").click()
    token = page.locator("#token").text_content()
    assert [call(project, "echo-predictor", each)[0] for each in ("", token)] == [401, 200]
    assert token not in json.dumps(project.cluster.get("secrets,events", "-n", project.namespace))
