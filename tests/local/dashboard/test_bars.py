"""A progress bar in the dashboard's log panel."""

from playwright.sync_api import expect

from tests.builders import job, role
from tests.harness.dashboard import Dashboard, follow


def test_a_bar_is_one_line_that_moves(folder, page):
    steps = "".join(f"printf '\\r{n}/2'; until [ -e go-{n} ]; do sleep 0.05; done; " for n in (1, 2))
    folder.start(
        job(name="train", Master=role(script=f"echo early; {steps}echo; echo late"))
    ).stdout.readline()
    with Dashboard("--local", cwd=folder.path) as dashboard:
        page.goto(dashboard.link)
        follow(page, "train")
        lines = page.get_by_role("region", name="Log lines").locator("p")
        expect(lines).to_have_text(["train-master-0 early", "train-master-0 1/2"])
        (folder.path / "go-1").touch()
        expect(lines).to_have_text(["train-master-0 early", "train-master-0 2/2"])
        (folder.path / "go-2").touch()
        expect(lines).to_have_text(["train-master-0 early", "train-master-0 2/2", "train-master-0 late"])
