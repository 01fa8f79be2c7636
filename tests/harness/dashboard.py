"""The real `slipway ui` as a process, a plain HTTP client for it, and Debian's Chromium."""

import contextlib
import http.client
import http.server
import json
import re
import shlex
import subprocess
import tempfile
import threading
import urllib.request
from collections.abc import Iterator
from html import unescape
from typing import Any, NamedTuple, Self
from urllib.parse import urlencode, urlsplit

from tests.harness.commands import tied_to_this_process
from tests.harness.downloads import chromium_program

_QUIET = [
    "--disable-background-networking",
    "--disable-breakpad",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
    "--no-pings",
    # Where tests share the host's network, too, no name leads out of the machine.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1, EXCLUDE 10.96.*",
]


class PageResponse(NamedTuple):
    """One of the dashboard's HTTP responses, with ways to read its HTML."""

    status: int
    headers: http.client.HTTPMessage
    body: str

    @property
    def text(self) -> str:
        """What a reader sees."""
        return " ".join(unescape(re.sub(r"<[^>]*>", " ", self.body)).split())

    @property
    def marked(self) -> list[str]:
        return re.findall(r'name="(\w+)"[^>]* aria-invalid', self.body)

    def shown(self, block: str) -> str:
        return unescape(re.search(rf'(?s)<pre id="{block}"[^>]*>(.*?)</pre>', self.body)[1])

    def value(self, field: str) -> str:
        return unescape(re.search(rf'name="{field}"[^>]*\svalue="([^"]*)"', self.body)[1])


class Caller:
    """Follows no redirect, and sends only the headers that it is given."""

    def __init__(self, address: str, **headers: str) -> None:
        self.address = address
        self.headers = headers

    def adding(self, **headers: str) -> "Caller":
        named = {name.replace("_", "-"): value for name, value in headers.items()}
        return Caller(self.address, **self.headers | named)

    @contextlib.contextmanager
    def open(self, method: str, path: str, body: str | None = None) -> Iterator[http.client.HTTPResponse]:
        with contextlib.closing(http.client.HTTPConnection(self.address, timeout=120)) as connection:
            headers = {"Content-Type": "application/x-www-form-urlencoded"} | self.headers
            connection.request(method, path, body, headers)
            yield connection.getresponse()

    def ask(self, method: str, path: str, body: str | None = None) -> PageResponse:
        with self.open(method, path, body) as response:
            return PageResponse(response.status, response.headers, response.read().decode())

    def get(self, path: str) -> PageResponse:
        return self.ask("GET", path)

    def post(self, path: str, /, **fields: object) -> PageResponse:
        return self.ask("POST", path, urlencode(fields))


class Dashboard:
    """Runs for the length of a `with` block, and must not complain of anything in that time."""

    def __init__(self, *flags: object, opens: bool = False, **options: Any) -> None:
        command = ["slipway", "ui", *map(str, flags)]
        if not opens:
            command.append("--no-browser")
        self._command = tied_to_this_process(command)
        self._options = options

    def __enter__(self) -> Self:
        self._notes = tempfile.TemporaryFile("w+")
        self.process = subprocess.Popen(
            self._command, stdout=subprocess.PIPE, stderr=self._notes, text=True, **self._options
        )
        self.link = self.process.stdout.readline().strip()
        assert self.link, self._said()
        self.address = urlsplit(self.link).netloc
        self.url = f"http://{self.address}"
        self.stranger = Caller(self.address)
        return self

    def __exit__(self, *_: object) -> None:
        with self.process, self._notes:
            self.process.terminate()
            assert (self.process.wait(30), self._said()[1:]) == (0, []), "\n".join(self._said())

    def holder(self) -> Caller:
        """Someone who has opened the link."""
        welcome = self.stranger.get(self.link.removeprefix(self.url))
        return self.stranger.adding(X_Slipway_Key=re.search(r'data-key="(.+?)"', welcome.body)[1])

    def _said(self) -> list[str]:
        self._notes.seek(0)
        return self._notes.read().splitlines()


@contextlib.contextmanager
def neighbour() -> Iterator[tuple[str, list[dict[str, str]]]]:
    """Another server on 127.0.0.1. Gives its address, and the headers of each request that it has had."""
    received = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            received.append(dict(self.headers))
            self.send_response(200)
            self.send_header("Content-Type", "text/html")
            self.end_headers()

        def log_message(self, *_: object) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/", received
        finally:
            server.shutdown()


def visit_neighbour(page: Any, address: str) -> Caller:
    """Leaves the dashboard for another port. Returns a caller with all that the server there was told."""
    with neighbour() as (url, received):
        with next_page(page):
            page.evaluate("url => location.assign(url)", url)
        assert page.evaluate("localStorage.length + sessionStorage.length + document.referrer") == "0"
    # Any program can claim to be the dashboard's own page.
    return Caller(address, **received[0] | {"Host": address, "Sec-Fetch-Site": "same-origin"})


def send_as_curl(command: str, **changes: object) -> Any:
    """Sends the request that a model's page offers to copy. curl itself may not be installed."""
    program, url, _, header, _, body = (word for word in shlex.split(command) if word.strip())
    assert program == "curl"
    request = urllib.request.Request(
        url, json.dumps(json.loads(body) | changes).encode(), dict([header.split(": ")])
    )
    with urllib.request.urlopen(request, timeout=60) as reply:
        return json.load(reply)


@contextlib.contextmanager
def chromium() -> Iterator[Any]:
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium_program(), args=_QUIET)
        with contextlib.closing(browser):
            yield browser


@contextlib.contextmanager
def tab(browser: Any, **options: Any) -> Iterator[Any]:
    """Fails if a script throws, or the page breaks its own content security policy."""
    faults = []
    with contextlib.closing(browser.new_context(**options)) as context:
        context.set_default_timeout(60_000)
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        try:
            yield page
            assert faults == []
        finally:
            for open_page in context.pages:
                _bring_to_rest(open_page)


def _bring_to_rest(page: Any) -> None:
    """Chromium never finishes closing a context in which a page is just arriving, and nothing times out."""
    from playwright.sync_api import Error

    for _ in range(3):
        # The navigation that was under way can interrupt this one.
        with contextlib.suppress(Error):
            page.goto("about:blank")
            return


def next_page(page: Any) -> contextlib.AbstractContextManager[Any]:
    """Around what leads to another page. That shows before its script has run, and would miss input."""
    return page.expect_event("load")


def follow(page: Any, link: str) -> None:
    with next_page(page):
        page.get_by_role("link", name=link).click()
