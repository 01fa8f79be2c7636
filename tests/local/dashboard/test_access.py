"""Who gets anything from `slipway ui`, tried on a folder that holds one run."""

import os
import shutil
import socket
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from slipway.ui.page_context import STATIC_PATH
from tests.harness import CHECKOUT
from tests.harness.commands import run
from tests.harness.dashboard import Dashboard, follow, visit_neighbour
from tests.harness.waiting import eventually

JOB = "/jobs/default/PyTorchJob/stored"
PAGES = ["/", "/models", "/runtimes", JOB, f"{JOB}/log.txt"]


@pytest.fixture(scope="module")
def dashboard(tmp_path_factory):
    folder = shutil.copytree(
        CHECKOUT / "tests/local/jobs/format-1", tmp_path_factory.mktemp("ui") / "project"
    )
    with Dashboard("--local", cwd=folder) as started:
        yield started


def gets_nothing(caller):
    with caller.open("GET", f"{JOB}/log") as log:
        # Before it is read, since a log that is let through has no end.
        assert log.status != 200
    answers = [caller.get(path) for path in (*PAGES, f"{JOB}/log", "/no-such-page")]
    answers.append(caller.post(f"{JOB}/delete"))
    assert not any(word in each.body for each in answers for word in ("stored", "kept", "project"))
    (status,) = {each.status for each in answers}
    return status


def test_another_server_on_loopback_gets_nothing_to_act_with(dashboard, page):
    page.goto(dashboard.link)
    follow(page, "stored")
    assert gets_nothing(visit_neighbour(page, dashboard.address)) == 401
    page.go_back()
    expect(page.get_by_role("region", name="Log lines")).to_contain_text("kept")


def test_addresses_reloads_new_tabs_and_downloads_work_once_the_link_is_opened(dashboard, page):
    page.goto(dashboard.url + JOB)
    expect(page.get_by_text("Open the link")).to_be_visible()
    other = page.context.new_page()
    other.goto(dashboard.link)
    assert (other.url, other.title()) == (f"{dashboard.url}/", "Jobs · Slipway")
    # The first tab has been trying meanwhile.
    expect(page.get_by_role("heading", level=1)).to_contain_text("stored")

    other.goto(dashboard.url + JOB)
    other.reload()
    assert other.evaluate("[document.compatMode, document.documentElement.lang]") == ["CSS1Compat", "en"]
    expect(other.get_by_role("region", name="Log lines")).to_contain_text("kept")
    with other.expect_download() as download:
        other.evaluate("url => location.assign(url)", f"{JOB}/log.txt")
    assert "kept" in download.value.path().read_text()
    assert dashboard.stranger.get(download.value.url.removeprefix(dashboard.url)).status == 401


def test_a_downloads_ticket_opens_one_path_once(dashboard):
    def ticket():
        return dashboard.holder().post(f"{JOB}/log.txt").body

    stranger, used = dashboard.stranger, ticket()
    assert [stranger.get(f"{JOB}/log.txt?ticket={used}").status for _ in range(2)] == [200, 401]
    assert stranger.get(f"{JOB}?ticket={ticket()}").status == 401
    assert stranger.post(f"{JOB}/log.txt?ticket={ticket()}").status == 401


def test_the_link_opens_every_page_and_none_is_cached(dashboard):
    for path in PAGES:
        answer = dashboard.holder().get(path)
        assert answer.status == 200
        assert "default-src 'none'" in answer.headers["Content-Security-Policy"]
        assert "unsafe" not in answer.headers["Content-Security-Policy"]
        assert answer.headers["Cache-Control"] == "no-store"


def test_without_the_link_there_is_nothing(dashboard):
    assert gets_nothing(dashboard.stranger) == 401
    assert gets_nothing(dashboard.stranger.adding(X_Slipway_Key="guess")) == 401
    for token in ("", "guess", "%C3%A9%FF"):
        answer = dashboard.stranger.get(f"/?token={token}")
        assert (answer.status, "data-key" in answer.body) == (401, False)
        assert "Open the link" in answer.text


@pytest.mark.parametrize(
    "headers",
    [
        {"Origin": "https://other.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec_Fetch_Site": "cross-site", "Sec_Fetch_Dest": "script"},
        {"Sec_Fetch_Site": "same-site", "Sec_Fetch_Dest": "iframe"},
        {"Host": "other.example"},
        {"Host": "localhost.other.example", "Sec_Fetch_Site": "same-origin"},
    ],
    ids=str,
)
def test_another_origin_or_host_gets_nothing_even_with_the_key(dashboard, headers):
    assert gets_nothing(dashboard.holder().adding(**headers)) == 403


def test_another_site_may_link_to_a_page_but_not_send_a_form(dashboard):
    visitor = dashboard.holder().adding(Sec_Fetch_Site="cross-site", Sec_Fetch_Dest="document")
    assert (visitor.get(JOB).status, visitor.post(f"{JOB}/delete").status) == (200, 403)


def test_it_listens_on_one_loopback_address_only(dashboard):
    with socket.socket() as other:
        # This would be refused if the dashboard had taken the port on every address.
        other.bind(("127.0.0.2", int(dashboard.address.rpartition(":")[2])))


@pytest.mark.parametrize("path", ["/deploy", "/submit", "/connections", "/connections/new", "/platform"])
def test_a_page_that_needs_a_cluster_says_so(dashboard, path):
    answer = dashboard.holder().get(path)
    assert (answer.status, "needs a cluster" in answer.text) == (404, True)


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/?namespace=..", 400),
        ("/?page=-1&state=%3Cx%3E&q=%22%3E%3Cx%3E%FF", 200),
        (f"/?page={'9' * 5000}", 200),
        ("/jobs/default/PyTorchJob/..", 404),
        ("/jobs/default/Secret/stored", 404),
        (f"{JOB}?run=other", 404),
        (f"{STATIC_PATH}/../server.py", 404),
    ],
    ids=lambda each: str(each)[:30],
)
def test_an_odd_address_gets_a_plain_answer(dashboard, path, status):
    answer = dashboard.holder().get(path)
    assert (answer.status, "<x>" in answer.body) == (status, False)


def test_the_link_that_starts_a_browser_works_once(tmp_path):
    opener = tmp_path / "opener"
    opener.write_text('#!/bin/sh\necho "$1" > opened.new; mv opened.new opened\n')
    opener.chmod(0o755)
    with Dashboard(
        "--local", opens=True, cwd=tmp_path, env=os.environ | {"BROWSER": str(opener)}
    ) as dashboard:
        eventually((tmp_path / "opened").exists)
        path = (tmp_path / "opened").read_text().strip().removeprefix(dashboard.url)
        assert [dashboard.stranger.get(path).status for _ in range(2)] == [200, 401]
        assert "No jobs have run in this folder" in dashboard.holder().get("/").text


def test_what_keeps_it_from_starting_is_said_in_a_line(dashboard, tmp_path):
    port = dashboard.address.rpartition(":")[2]
    for flags, words in ((["--local", "--port", port], "try another --port"), ([], "slipway ui --local")):
        result = run("slipway", "ui", "--no-browser", *flags, cwd=tmp_path, check=False, timeout=60)
        (line,) = result.stderr.splitlines()
        assert (result.returncode, words in line) == (2, True), line


def test_neither_help_nor_the_operator_loads_the_dashboard():
    script = "import sys, slipway.cli.main, slipway.cli.operator; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert "slipway.operator.controller" in loaded
    assert not {"slipway.ui", "jinja2"} & set(loaded)
