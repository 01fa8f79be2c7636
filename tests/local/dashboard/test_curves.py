"""Curves of local runs: on the pages, in the terminal and from Python."""

import csv
import json
import sys

from playwright.sync_api import expect

import slipway
from tests.harness.dashboard import Dashboard, follow, next_page
from tests.harness.waiting import eventually

# The first attempt fails after step 3. The second waits at step 5, and shows its accuracy only in a bar.
PROGRAM = """
import os, sys, time
scale = float(sys.argv[2])
first = os.environ.get("SLIPWAY_ATTEMPT") == "0"
for step in range(1, 4) if first else range(3, 11):
    print(f"step {step}/10 loss={scale / step} <img src=x>=1.5 huge={(-1) ** step}e308 flat=1e9", flush=True)
    while step == 5 and not os.path.exists("go"):
        time.sleep(0.05)
if first:
    sys.exit(1)
print("step 10 grad_norm=nan")
for done in (1, 2, 3):
    print(f"\\r {done}0%|#| {done}/10 [00:01<00:02, 1.0it/s, acc=0.{done}]", end="", flush=True)
    time.sleep(0.3)
"""


def test_a_run_is_watched_compared_and_exported(folder, page, monkeypatch):
    (folder.path / "train.py").write_text(PROGRAM)
    monkeypatch.chdir(folder.path)
    with (
        slipway.run([sys.executable, "train.py", "--scale", "10"], name="low", retries=1) as low,
        slipway.run([sys.executable, "train.py", "--scale", "20"], name="high", retries=1) as high,
        Dashboard("--local", cwd=folder.path) as dashboard,
    ):
        page.goto(dashboard.link)
        follow(page, "low")
        loss = page.locator(".chart").first
        expect(loss).to_have_attribute("data-points", "6")
        expect(page.locator("#progress")).to_contain_text("Step 5/10 (50%)")
        eventually(lambda: "It is at step 5/10 (50%)" in low.why())
        assert low.progress()["fraction"] == 0.5
        (folder.path / "go").touch()
        expect(loss).to_have_attribute("data-points", "11")
        expect(page.locator(".curve-notes")).to_contain_text("grad_norm was NaN or infinite once, at step 10")
        expect(page.locator("#state")).to_have_text("Succeeded")
        expect(page.locator("#progress")).to_be_hidden()
        page.get_by_label("Log scale").check()
        expect(page.locator(".chart h3")).to_have_text(["loss", "acc", "flat", "huge"])
        assert page.locator("main img").count() == 0

        page.get_by_label("Filter the log").fill("STEP 3/")
        expect(page.locator(".log p:visible")).to_have_count(2)
        page.get_by_label("Replica", exact=True).select_option("low-node-0-0")
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        assert download.value.suggested_filename == "low-node-0-0.log"

        high.wait(60)
        follow(page, "Slipway")
        expect(page.locator(".values")).to_have_text(["loss=2acc=0.3", "loss=1acc=0.3"])
        page.get_by_label("Compare low").check()
        page.get_by_label("Compare high").check()
        with next_page(page):
            page.get_by_role("button", name="Compare").click()
        expect(page.locator("#runs .tags")).to_have_text(["--scale=20", "--scale=10"])
        expect(loss).to_have_attribute("data-points", "22")
        page.get_by_label("Filter metrics").fill("ACC")
        expect(page.locator(".chart h3")).to_have_text(["acc"])

    drawn = folder.slipway("metrics", "low", "high", "--local").stdout
    assert "attempt 1 at step 3" in drawn
    assert ["loss", "1", "2"] in [line.split() for line in drawn.splitlines()]
    rows = list(
        csv.DictReader(folder.slipway("metrics", "low", "-m=loss", "-o=csv", "--local").stdout.splitlines())
    )
    assert [float(row["value"]) for row in rows] == [row["value"] for row in low.curves("loss")]
    assert [(row["attempt"], row["position"]) for row in rows[2:4]] == [("0", "3.0"), ("1", "3.0")]
    (described,) = json.loads(folder.slipway("metrics", "low", "-o=json", "--local").stdout)
    assert (described["metrics"]["grad_norm"], low.metrics()["acc"]) == ("nan", 0.3)
