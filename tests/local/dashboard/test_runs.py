"""`slipway ui --local` in a real browser, beside real runs."""

import re

from playwright.sync_api import expect

from tests.builders import job, role
from tests.harness.daemons import free_port
from tests.harness.dashboard import Dashboard, next_page

WIDTH = "document.documentElement.scrollWidth"
MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>"


def test_a_run_appears_streams_and_fails_with_no_reload_and_its_markup_stays_text(folder, page):
    script = f"echo early; until [ -e go ]; do sleep 0.1; done; echo '{MARKUP}'; exit 3"
    master = role(script="echo from the master; exec sleep 600")
    with Dashboard("--local", cwd=folder.path) as dashboard:
        page.goto(dashboard.link)
        expect(page.get_by_text("No jobs have run in this folder")).to_be_visible()
        folder.start(job(name="train", Master=master, Worker=role(policy="Never", script=script)))
        link = page.get_by_role("link", name="train")
        link.focus()
        age = page.locator("#rows time").inner_text()
        expect(page.locator("#rows time")).not_to_have_text(age)
        # The focus has outlasted an update.
        with next_page(page):
            page.keyboard.press("Enter")

        log = page.get_by_role("region", name="Log lines")
        expect(log).to_contain_text("train-worker-0 early")
        expect(log).to_contain_text("train-master-0 from the master")
        page.evaluate("window.sameDocument = true")
        (folder.path / "go").touch()
        expect(page.locator("#state")).to_have_text("Failed")
        expect(page.locator(".verdict")).to_have_text(
            folder.slipway("why", "--local", "train").stdout.splitlines()[0]
        )
        expect(page.locator("#why pre")).to_contain_text(MARKUP)
        expect(log).to_contain_text(MARKUP)
        assert page.locator("main img, main script").count() == 0
        assert page.locator("#timeline b").all_inner_texts() == [
            "Created",
            "Started",
            "First failure",
            "Failed",
        ]

        page.get_by_label("Replica", exact=True).select_option("train-worker-0")
        expect(log.locator("p")).to_have_text(["early", MARKUP])
        with page.expect_download() as download:
            page.get_by_role("button", name="Download").click()
        assert download.value.path().read_text() == f"early\n{MARKUP}\n"
        assert page.evaluate("window.sameDocument")
        assert page.get_by_role("button", name=re.compile("Delete|Suspend")).count() == 0


def test_a_long_log_shows_its_end_and_the_page_outlives_its_server(folder, page):
    assert folder.run(job(Master=role(script="seq 20000"))).returncode == 0
    flags = ("--local", "--port", free_port())
    banner, lines = page.get_by_role("alert"), page.locator(".log p")
    with Dashboard(*flags, cwd=folder.path) as dashboard:
        page.set_viewport_size({"width": 360, "height": 700})
        page.goto(dashboard.link)
        assert page.evaluate(WIDTH) == 360
        with next_page(page):
            page.get_by_role("link", name="job", exact=True).click()
        expect(lines.last).to_have_text("job-master-0 20000")
        assert page.evaluate(WIDTH) == 360
        page.locator(".log").scroll_into_view_if_needed()
        expect(lines.last).to_be_in_viewport()
        assert (lines.count(), "Only the last 1000" in lines.first.inner_text()) == (1001, True)
    expect(banner).to_contain_text("is `slipway ui` still running?")
    with Dashboard(*flags, cwd=folder.path) as dashboard:
        expect(banner).to_contain_text("Open the link")
        page.context.new_page().goto(dashboard.link)
        expect(banner).to_be_hidden()
        expect(page.locator("#log-state")).to_be_empty()
        expect(lines).to_have_count(1001)
