"""The dashboard beside a real node: as a pod that holds no rights, and through a user's whole journey."""

import json
import os
import re

import pytest
from playwright.sync_api import expect

from slipway.serving.catalog import cluster_runtimes
from slipway.ui.page_context import STATIC_PATH
from tests.e2e.jobs import UNTIL_TOLD, shell_job
from tests.e2e.project import Project, stream
from tests.harness import services
from tests.harness.commands import run
from tests.harness.dashboard import Caller, Dashboard, follow, next_page
from tests.harness.installation import NAMESPACE
from tests.harness.waiting import eventually

NAME = "slipway-dashboard"
MARKUP = "<img src=x onerror=alert(1)>"

# The model server's routes and its key, with no model behind them: the operator's image has no PyTorch.
EMPTY_SERVER = (
    "exec python -c 'from aiohttp import web; from slipway.runtime.server import Server;"
    ' web.run_app(Server(["locked"], ["sesame"]).application(), port=8080)\''
)


@pytest.fixture
def in_pod(installed, operator_image):
    """The component's own objects, beside the operator that the other tests share."""
    printed = run("slipway", "manifests", "--dashboard", "--image", operator_image, "-o", "json").stdout
    objects = stream(*(each for each in json.loads(printed)["items"] if each["metadata"]["name"] == NAME))
    installed.kubectl("apply", "-f", "-", input=objects)
    yield Project(installed, NAMESPACE)
    installed.kubectl("delete", "-f", "-", "--wait=false", input=objects)


@pytest.mark.slow
def test_as_a_pod_it_has_no_token_and_streams_logs_with_its_callers(project, node, operator_image, in_pod):
    worker = f"echo one; {UNTIL_TOLD}; echo '{MARKUP}'; sleep 600"
    project.kubectl(
        "apply",
        "-f",
        "-",
        input=shell_job("job", operator_image, master="echo zero; sleep 600", worker=worker),
    )
    project.kubectl(
        "create", "rolebinding", "view", "--clusterrole=view", f"--serviceaccount={project.namespace}:default"
    )
    in_pod.kubectl("rollout", "status", f"deployment/{NAME}", "--timeout=120s")
    mounted = in_pod.kubectl(
        "exec", f"deployment/{NAME}", "--", "ls", "/var/run/secrets/kubernetes.io/serviceaccount"
    )
    assert mounted.stdout.split() == ["ca.crt"]

    stranger = Caller(in_pod.url(NAME).removeprefix("http://"))
    viewer = stranger.adding(
        Authorization=f"Bearer {project.kubectl('create', 'token', 'default').stdout.strip()}"
    )
    path = f"/jobs/{project.namespace}/PyTorchJob/job"
    assert (stranger.get(path).status, stranger.get(f"{STATIC_PATH}/app.js").status) == (401, 200)
    eventually(lambda: "Replicas 2/2" in viewer.get(path).text, 120, interval=0.5)

    with viewer.open("GET", f"{path}/log") as log:
        lines = (
            tuple(line)
            for batch in log
            for line in json.loads(batch)["lines"]
            if "/" not in line[0] or "/pytorch" in line[0]
        )
        assert {next(lines)[1], next(lines)[1]} == {"zero", "one"}
        project.tell_to_finish("job-worker-0")
        assert next(lines) == ("job-worker-0", MARKUP)
    assert viewer.get(f"{path}/log.txt?replica=job-master-0").body == "zero\n"
    assert f"one\n{MARKUP}\n" in viewer.get(f"{path}/log.txt").body


@pytest.mark.slow
def test_a_models_key_passes_the_api_servers_proxy(project, operator_image):
    def chat(key):
        env = os.environ | project.cluster.env | {"SLIPWAY_API_KEY": key}
        return run("slipway", "chat", "locked", "Hi", "-n", project.namespace, env=env, check=False).stderr

    server = services.container(EMPTY_SERVER, operator_image)
    project.apply(services.service("locked", predictor={"containers": [server]}))
    eventually(lambda: "SLIPWAY_API_KEY" in chat(""), 180, interval=2)
    assert "port-forward" in chat("wrong")
    assert "still loading" in chat("sesame")

    path = f"/models/{project.namespace}/InferenceService/locked"
    question = {"messages": [{"role": "user", "content": "Hi"}], "api_key": "sesame"}
    with Dashboard(env=project.cluster.env) as dashboard:
        assert "Bearer $API_KEY" in dashboard.holder().get(path).shown("curl")
        assert "still loading" in dashboard.holder().ask("POST", f"{path}/chat", json.dumps(question)).body


@pytest.mark.slow
def test_from_a_bucket_to_a_reply_and_from_a_failed_job_to_its_cause(
    project, operator_image, transformers_image, node_minio, gpt2_folder, page
):
    node_minio.upload_folder(gpt2_folder, "gpt2")
    failing = f"sleep 2; echo loading; echo '{MARKUP}'; echo the loss is NaN; exit 3"
    doomed = json.loads(shell_job("doomed", operator_image, master="echo waiting; sleep 600", worker=failing))
    doomed["metadata"]["annotations"] = {"slipway.dev/restart": "gang"}
    doomed["spec"]["runPolicy"] = {"backoffLimit": 1}
    project.apply(doomed)

    with Dashboard("-n", project.namespace, env=project.cluster.env) as dashboard:
        page.goto(dashboard.link)
        follow(page, "Runtimes")
        for each in cluster_runtimes({}):
            expect(
                page.get_by_role("link", name=f"Deploy with {each['metadata']['name']}", exact=True)
            ).to_be_visible()

        follow(page, "Connections")
        follow(page, "Add a connection")
        typed = {
            "Name": "minio",
            "Endpoint": node_minio.endpoint,
            "Bucket": node_minio.bucket,
            "Region": node_minio.region,
            "Access key": node_minio.access_key,
            "Secret key": node_minio.secret_key,
        }
        for label, text in typed.items():
            page.get_by_label(label, exact=True).fill(text)
        with next_page(page):
            page.get_by_role("button", name="Add").click()
        expect(page.get_by_role("cell", name=node_minio.endpoint)).to_be_visible()
        assert node_minio.secret_key not in page.content()

        follow(page, "Models")
        follow(page, "Deploy a model")
        page.get_by_label("Name", exact=True).fill("gpt2")
        page.get_by_label("Runtime").select_option("slipway-transformers")
        page.get_by_label("Storage").select_option("minio")
        page.get_by_label("Path").fill("gpt2")
        expect(page.locator("#manifest")).to_contain_text("path: gpt2")
        with next_page(page):
            page.get_by_role("button", name="Deploy").click()

        expect(page.locator("#state")).to_have_text(re.compile("New|Not ready"))
        page.evaluate("window.sameDocument = true")
        expect(page.locator("#state")).to_have_text("Ready", timeout=300_000)
        page.get_by_label("Tokens").fill("8")
        page.get_by_label("Temperature").fill("0")
        page.get_by_label("Message").fill("What is a slipway?")
        page.keyboard.press("Enter")
        expect(page.locator(".assistant")).not_to_be_empty()
        expect(page.get_by_role("button", name="Send")).to_be_visible()
        told = project.slipway(
            "chat", "gpt2", "What is a slipway?", "--max-tokens=8", "--temperature=0"
        ).stdout
        assert told.strip()
        assert page.locator(".assistant").text_content().strip() == told.strip()
        assert page.evaluate("window.sameDocument")

        follow(page, "Jobs")
        follow(page, "Failed 1")
        follow(page, "doomed")
        expect(page.locator(".verdict")).to_contain_text("doomed-worker-0 failed with exit code 3")
        # The first attempt's log went with its pod, and the second's must not pass for it.
        expect(page.locator("#why pre")).to_contain_text(["the loss is NaN"])
        expect(page.locator("#why pre")).to_have_count(1)
        expect(page.locator("#timeline")).to_contain_text("Attempt 1 began")
        log = page.get_by_role("region", name="Log lines")
        expect(log).to_contain_text("doomed-master-0 waiting")
        expect(log).to_contain_text(f"doomed-worker-0 {MARKUP}")
        page.get_by_role("link", name="doomed-worker-0").click()
        expect(log).not_to_contain_text("doomed-master-0 waiting")
        expect(log).to_contain_text("the loss is NaN")
        assert page.locator("main img").count() == 0
