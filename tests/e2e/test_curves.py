"""Curves in a real browser, for a user with the role `edit`, of jobs on a real node."""

import json
import shutil

import pytest
from playwright.sync_api import expect

import slipway
from tests.e2e.jobs import UNTIL_TOLD, shell_job
from tests.harness.dashboard import Dashboard, follow, next_page
from tests.harness.users import editor_of
from tests.harness.waiting import eventually

TRAINING_MS = 400_000
TRAIN = """
import os, sys, time
import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

class Regression(torch.nn.Linear):
    def forward(self, features, labels):
        return {"loss": (super().forward(features).squeeze(1) - labels).square().mean()}

class WaitHalfway(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        while state.global_step == 10 and "--wait" in sys.argv and not os.path.exists("/tmp/finish"):
            time.sleep(0.1)

samples = [{"features": row, "labels": row.sum()} for row in torch.randn(160, 4)]
arguments = TrainingArguments(
    "/tmp/out", use_cpu=True, report_to=[], max_steps=20, logging_steps=1, learning_rate=float(sys.argv[2])
)
Trainer(Regression(4, 1), arguments, train_dataset=samples, callbacks=[WaitHalfway()]).train()
"""


@pytest.fixture
def editor(project, node, tmp_path, monkeypatch):
    """Works in an empty folder, as that user."""
    monkeypatch.setenv("KUBECONFIG", editor_of(node, project.namespace, tmp_path)["KUBECONFIG"])
    (tmp_path / "work").mkdir()
    monkeypatch.chdir(tmp_path / "work")
    return tmp_path / "work"


@pytest.mark.slow
@pytest.mark.usefixtures("pytorch_image")
def test_a_trainers_curve_grows_and_two_runs_are_compared(project, editor, accelerate_folder, page):
    shutil.copytree(accelerate_folder, editor, dirs_exist_ok=True, ignore=shutil.ignore_patterns("*.pyc"))
    (editor / "train.py").write_text(TRAIN)
    slow = slipway.run("python train.py --lr 0.01 --wait", name="slow", cluster=True)
    fast = slipway.run("python train.py --lr 0.2", name="fast", cluster=True)

    with Dashboard() as dashboard:
        page.goto(dashboard.link)
        follow(page, "slow")
        page.evaluate("window.sameDocument = true")
        loss = page.locator(".chart").first
        expect(loss).to_have_attribute("data-points", "10", timeout=TRAINING_MS)
        project.kubectl("exec", "slow-node-0-0", "-c", "node", "--", "touch", "/tmp/finish", check=False)
        expect(loss).to_have_attribute("data-points", "20")
        expect(page.locator(".chart h3")).to_have_text(["loss", "grad_norm", "learning_rate"])
        expect(page.locator("#state")).to_have_text("Succeeded")
        assert page.evaluate("window.sameDocument")

        fast.wait(TRAINING_MS / 1000)
        follow(page, "Slipway")
        page.get_by_label("Compare slow").check()
        page.get_by_label("Compare fast").check()
        with next_page(page):
            page.get_by_role("button", name="Compare").click()
        expect(loss).to_have_attribute("data-points", "40")
        expect(page.locator("#runs")).to_contain_text("--lr=0.01")
        expect(page.locator("#runs")).to_contain_text("--lr=0.2")

        last_loss = fast.curves("loss")[-1]["value"]
        project.kubectl("delete", "pod", "fast-node-0-0")
        assert f"loss={last_loss:.4g}" in project.slipway("list").stdout
        assert (fast.curves(), fast.metrics()["loss"]) == ([], last_loss)

        # The copy must keep the folder, which would otherwise go with the jobs that were sent with it.
        follow(page, "slow")
        page.get_by_role("button", name="Run again").click()
        with next_page(page):
            page.get_by_role("button", name="Start a copy").click()
        expect(page.locator("h1")).to_contain_text("slow-run2")
        (secret,) = json.loads(project.kubectl("get", "secrets", "-o=json").stdout)["items"]
        assert {owner["name"] for owner in secret["metadata"]["ownerReferences"]} == {
            "slow",
            "fast",
            "slow-run2",
        }
        slow.delete()
        expect(page.locator("#state")).to_have_text("Running")


@pytest.mark.slow
def test_an_open_page_keeps_an_attempt_whose_pods_have_gone(project, operator_image, editor, page):
    steps = "for n in 1 2 3; do echo step $((3 * SLIPWAY_ATTEMPT + n))/10 loss=0.$n; done"
    bar = r"printf '\r 10%%|#| 1/10 [00:01<00:09, 1.0it/s, acc=0.%s]' 1 2 3; echo"
    script = f"{bar}; {steps}; {UNTIL_TOLD}; exit 1"
    manifest = json.loads(shell_job("job", operator_image, master=script, worker="sleep 600"))
    manifest["metadata"]["annotations"] = {"slipway.dev/restart": "gang"}
    manifest["spec"]["runPolicy"] = {"backoffLimit": 2}
    project.apply(manifest)

    with Dashboard() as dashboard:
        page.goto(dashboard.link)
        with next_page(page):
            page.get_by_role("link", name="job", exact=True).click()
        loss = page.locator(".chart").first
        expect(page.locator(".chart h3")).to_have_text(["loss", "acc"], timeout=180_000)
        expect(page.locator("#progress")).to_contain_text("Step 3/10 (30%)")
        project.tell_to_finish("job-master-0")
        expect(page.locator("#progress")).to_contain_text("Step 6/10 (60%)", timeout=180_000)
        expect(loss).to_have_attribute("data-points", "6")
        eventually(lambda: "It is at step 6/10 (60%)" in project.slipway("why", "job").stdout)
        drawn = project.slipway("metrics", "job")
        assert "attempt 1 at step 4" in drawn.stdout
        assert "earlier attempts went with their pods" in drawn.stderr

        page.get_by_role("button", name="Suspend").click()
        expect(page.locator("#replicas")).to_contain_text("It has no pods now")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        assert "job-master-0 step 6/10 loss=0.3\n" in download.value.path().read_text()
