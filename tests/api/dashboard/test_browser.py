"""What only a browser shows: forms that keep what was typed, and pages that outlast an outage."""

import re

import msgspec
import pytest
import yaml
from playwright.sync_api import expect

from slipway.kube.objects import POD, Workload
from tests.api.operator import write_kubeconfig
from tests.api.proxy import Proxy
from tests.builders import job, model, role, running, service
from tests.harness.dashboard import Dashboard, follow, next_page, visit_neighbour


@pytest.mark.slow
def test_a_lost_connection_and_an_expired_login_are_told_and_recovered_from(plane, team, page, tmp_path):
    banner = page.get_by_role("alert")
    team.apply(job(name="first", Master=role()))
    with Proxy(plane) as proxy:

        def log_in(token):
            return write_kubeconfig(tmp_path / "config", proxy.cluster, {"token": token}, team.namespace)

        def cut(off):
            proxy.weather = lambda: "lose the reply" if off else None
            proxy.drop_watches()

        with Dashboard("--kubeconfig", log_in("expired"), "-n", team.namespace) as dashboard:
            page.goto(dashboard.link)
            expect(page.locator("main")).to_contain_text("log in again")
            log_in(plane.token)
            expect(page.get_by_role("link", name="first")).to_be_visible()

            cut(True)
            expect(banner).to_contain_text("No answer from http://127.0.0.1")
            expect(page.get_by_role("link", name="first")).to_be_visible()
            team.apply(job(name="second", Master=role()))
            cut(False)
            expect(page.get_by_role("link", name="second")).to_be_visible()
            expect(banner).to_be_hidden()

            follow(page, "Submit YAML")
            text = yaml.safe_dump(job(name="third", Master=role()))
            page.get_by_label("YAML").fill(text)
            expect(page.locator("#verdict")).to_have_text("Valid")
            cut(True)
            page.get_by_role("button", name="Submit").click()
            expect(banner).to_contain_text("o answer from")
            expect(page.get_by_label("YAML")).to_have_value(text)
            cut(False)
            page.get_by_role("button", name="Submit").click()
            expect(page.get_by_role("heading", level=1)).to_contain_text("third")


def test_the_forms_work_by_keyboard_and_keep_what_was_typed(dashboard, team, token_of, page):
    def type_into_fields(*texts):
        for text in texts:
            page.keyboard.insert_text(text)
            page.keyboard.press("Tab")

    page.goto(f"{dashboard.url}/connections/new")
    expect(page.get_by_label("Bearer token")).to_be_focused()
    page.keyboard.insert_text(token_of("edit"))
    with next_page(page):
        page.keyboard.press("Enter")

    expect(page.get_by_label("Name", exact=True)).to_be_focused()
    type_into_fields("bucket", team.namespace, "minio:9000", "models", "us-east-1", "the-id", "the-secret")
    page.keyboard.press("Enter")
    endpoint = page.get_by_label("Endpoint")
    expect(endpoint).to_be_focused()
    expect(endpoint).to_have_accessible_description(
        "Write it as https://HOST or http://HOST:PORT, with no password and no query."
    )
    expect(page.get_by_label("Secret key")).to_have_value("the-secret")
    endpoint.fill("http://minio:9000")
    with next_page(page):
        page.keyboard.press("Enter")
    expect(page.get_by_role("cell", name="http://minio:9000")).to_be_visible()

    page.goto(f"{dashboard.url}/deploy")
    page.get_by_label("Name", exact=True).fill("gpt2")
    page.get_by_label("Runtime").select_option("vllm-cuda-runtime")
    expect(page.get_by_label("Format")).to_have_value("vLLM")
    page.get_by_label("Storage").select_option("bucket")
    page.get_by_label("Path").fill("models/gpt2")
    expect(page.locator("#manifest")).to_contain_text("path: models/gpt2")
    expect(page.get_by_label("Path")).to_be_focused()
    with next_page(page):
        page.keyboard.press("Enter")
    page.get_by_role("button", name="Stop").press("Enter")
    expect(page.get_by_role("button", name="Start")).to_be_focused()
    for key in ("Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("button", name="Keep it")).to_be_focused()
    assert team.all("inferenceservices").keys() == {"gpt2"}
    page.keyboard.press("Tab")
    with next_page(page):
        page.keyboard.press("Enter")
    expect(page.get_by_text(f"No models in {team.namespace}")).to_be_visible()

    page.goto(f"{dashboard.url}/submit")
    lines = yaml.safe_dump(job(Master=role(comand=["x"]))).splitlines()
    page.get_by_label("YAML").fill("\n".join(lines))
    finding = page.get_by_role("listitem").filter(has_text="did you mean 'command'?")
    finding.get_by_role("button").click()
    assert finding.bounding_box()["y"] == page.locator("#gutter mark").bounding_box()["y"]
    assert "comand" in page.evaluate("yaml.value.slice(yaml.selectionStart, yaml.selectionEnd)")

    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Bearer token")).to_be_visible()
    assert page.context.cookies() == []


def test_a_sign_in_is_of_no_use_to_another_port_and_signing_out_ends_another_tabs_log(
    dashboard, team, token_of, page
):
    team.apply(job(Master=role()))
    path = f"/jobs/{team.namespace}/PyTorchJob/job"
    page.goto(dashboard.url + path)
    page.get_by_label("Bearer token").fill(token_of("edit"))
    with next_page(page):
        page.keyboard.press("Enter")

    thief = visit_neighbour(page, dashboard.address)
    assert "slipway" in thief.headers["Cookie"]
    for caller in (thief, thief.adding(X_Slipway_Key="guess")):
        for more in ("", "/log", "/log.txt"):
            assert caller.get(path + more).status == 401
        assert caller.post(f"{path}/delete").status == 401
        caller.post("/sign-out")

    with page.expect_response(lambda response: "/log?" in response.url):
        page.goto(dashboard.url + path)
    page.get_by_role("button", name="Download").click()
    expect(page.get_by_role("alert")).to_contain_text("There is no log to download")
    # No kubelet answers for this pod, so the file only says that.
    owner = msgspec.convert(team.get("pytorchjob/job"), Workload)
    spec = {"nodeName": "absent", "containers": [{"name": "pytorch", "image": "none"}]}
    team.apply(owner.child(POD, "job-master-0", {"training.kubeflow.org/job-name": "job"}, spec))
    team.report(running(), "job-master-0")
    with page.expect_download():
        page.get_by_role("button", name="Download").click()
    other = page.context.new_page()
    other.goto(dashboard.url)
    other.get_by_role("button", name="Sign out").click()
    expect(page.locator("#log-state")).to_contain_text(re.compile("You have signed out|Sign in"))


def test_a_form_that_leads_to_a_refusal_shows_that_page(dashboard, team, page):
    page.goto(f"{dashboard.url}/models")
    page.get_by_label("Bearer token").fill(team.kubectl("create", "token", "default").stdout.strip())
    page.keyboard.press("Enter")
    expect(page.get_by_role("heading", name="Not allowed")).to_be_visible()
    expect(page.get_by_role("alert")).to_be_hidden()


@pytest.mark.slow
def test_the_filter_fits_a_phone(dashboard, team, token_of, page):
    team.apply(service(model()))
    page.set_viewport_size({"width": 390, "height": 800})
    # Whoever may list namespaces chooses one, and the others type it.
    for token in (team.plane.token, token_of("view")):
        page.set_extra_http_headers({"Authorization": f"Bearer {token}"})
        page.goto(f"{dashboard.url}/models?namespace={team.namespace}")
        boxes = [page.locator(each).bounding_box() for each in ("#search", "#scope-namespace")]
        assert all(box["width"] > 100 and box["x"] + box["width"] <= 390 for box in boxes), boxes
        assert page.evaluate("document.documentElement.scrollWidth") == 390
