"""A web server on loopback that serves bytes from memory, and misbehaves when told to."""

import contextlib
import hashlib
import re
import ssl
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Self


@dataclass
class CannedReply:
    """What the server sends for a route, and which features of HTTP it supports there."""

    body: bytes = b""
    status: int = 200
    headers: dict[str, str] = field(default_factory=dict)
    ranges: bool = True
    etag: bool = True
    # Promise the whole body, and hang up after this many bytes.
    cut_after: int | None = None


@dataclass
class ReceivedRequest:
    """A request that the server has received."""

    target: str
    headers: Message
    body: bytes = b""


class HeldReply:
    """Tells the body's size at once, and holds the download until it is released."""

    def __init__(self, body: bytes) -> None:
        self._body = body
        self.started = threading.Event()
        self.released = threading.Event()

    def __call__(self, request: ReceivedRequest) -> CannedReply:
        if request.headers["Range"] != "bytes=0-0":
            self.started.set()
            self.released.wait(60)
        return CannedReply(self._body)


class WebServer:
    """A server on loopback that answers from `routes`, and records each request in `requests`."""

    def __init__(self, tls: ssl.SSLContext | None = None) -> None:
        self.routes: dict[str, CannedReply | Callable[[ReceivedRequest], CannedReply]] = {}
        self.requests: list[ReceivedRequest] = []
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.site = self
        if tls:
            self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        self.port = self._server.server_port
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self.port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._server.shutdown()
        self._server.server_close()

    def serve(self, path: str, reply: bytes | CannedReply | Callable[[ReceivedRequest], CannedReply]) -> str:
        """Returns the URL."""
        self.routes[path] = CannedReply(reply) if isinstance(reply, bytes) else reply
        return self.url + path


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        site = self.server.site
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0))) if self.command == "POST" else b""
        request = ReceivedRequest(self.path, self.headers, sent)
        site.requests.append(request)
        reply = site.routes.get(self.path.partition("?")[0], CannedReply(status=404))
        reply = reply(request) if callable(reply) else reply
        status = reply.status
        body = reply.body
        headers = dict(reply.headers)
        if reply.etag:
            headers["ETag"] = f'"{hashlib.sha256(body).hexdigest()}"'
        asked = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked and reply.ranges and status == 200:
            start = int(asked[1])
            part = body[int(asked[1]) : int(asked[2]) + 1]
            headers["Content-Range"] = f"bytes {start}-{start + len(part) - 1}/{len(body)}"
            status = 206 if part else 416
            body = part
        with contextlib.suppress(OSError):
            self.send_response(status)
            for name, value in (headers | {"Content-Length": str(len(body))}).items():
                self.send_header(name, value)
            self.end_headers()
            if self.command in ("GET", "POST"):
                self.wfile.write(body[: reply.cut_after])

    do_HEAD = do_POST = do_PUT = do_GET  # noqa: N815

    def log_message(self, *_: object) -> None:
        pass
