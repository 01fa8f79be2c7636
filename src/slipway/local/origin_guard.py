"""Runs llama-server behind a relay that turns other sites' web pages away.

    python -m slipway.local.origin_guard SOCKET_FOLDER llama-server ARGUMENT ...

Builds without `--cors-origins` let any page that the user has open ask the model, and read its answer. So the
server listens on a Unix socket, which no browser can reach, and this program takes its port.
"""

import argparse
import asyncio
import os
import re
import signal
import sys
from collections.abc import Mapping
from functools import partial

import aiohttp
from aiohttp import web

from slipway.local.ports import LOOPBACK

_LOCAL_ORIGIN = re.compile(r"https?://(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?")
_OWN_PROTECTION = {"--api-key", "--api-key-file", "--ssl-key-file"}
_LONGEST_SOCKET_PATH = 103
# These describe one connection, and the relay has two.
_NOT_PASSED_ON = {"connection", "keep-alive", "transfer-encoding", "expect"}


def main(socket_folder: str, program: str, *arguments: str) -> int:
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--host", default=LOOPBACK)
    parser.add_argument("--port", type=int, default=8080)
    address, others = parser.parse_known_args(arguments)
    # Whoever chose another address, a key or TLS has clients that the relay would not serve.
    if address.host not in (LOOPBACK, "localhost") or _OWN_PROTECTION.intersection(others):
        os.execvp(program, [program, *arguments])
    socket = os.path.join(socket_folder, f"{os.getpid()}.sock")
    if len(os.fsencode(socket)) > _LONGEST_SOCKET_PATH:
        sys.exit(f"ERROR: {socket_folder} is too long a path for a socket: set TMPDIR to a shorter one")
    return asyncio.run(_serve([program, *others, "--host", socket], socket, address.port))


async def _serve(command: list[str], socket: str, port: int) -> int:
    # The server gets the signal too. Its last answers must still be passed on.
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, lambda: None)
    async with aiohttp.ClientSession(
        connector=aiohttp.UnixConnector(socket, force_close=True, limit=0),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        skip_auto_headers=["Accept-Encoding", "Content-Type"],
        auto_decompress=False,
    ) as session:
        # The server stops generating when its client leaves, so a handler must leave with its own.
        relay = web.Server(partial(_relay, session), handler_cancellation=True, auto_decompress=False)
        runner = web.ServerRunner(relay, shutdown_timeout=1)
        await runner.setup()
        try:
            await web.TCPSite(runner, LOOPBACK, port).start()
        except OSError as error:
            sys.exit(f"ERROR: cannot listen on port {port}: {error.strerror}")
        server = await asyncio.create_subprocess_exec(*command)
        code = await server.wait()
        await runner.cleanup()
    return code if code >= 0 else 128 - code


async def _relay(session: aiohttp.ClientSession, request: web.BaseRequest) -> web.StreamResponse:
    # A browser names the page in every POST, and in every request whose answer another site could read.
    origin = request.headers.get("Origin")
    if origin is not None and not _LOCAL_ORIGIN.fullmatch(origin):
        return _error(403, "Only web pages on localhost may call this model, unless it has an API key.")
    if request.headers.get("Expect", "").lower() == "100-continue":
        await request.writer.write(b"HTTP/1.1 100 Continue\r\n\r\n")
    response = web.StreamResponse()
    try:
        async with session.request(
            request.method,
            f"http://{LOOPBACK}{request.rel_url}",
            headers=_passed_on(request.headers),
            data=request.content if request.body_exists else None,
            allow_redirects=False,
        ) as reply:
            response.set_status(reply.status)
            response.headers.extend(_passed_on(reply.headers))
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await response.write(chunk)
    except aiohttp.ClientError:
        if not response.prepared:
            return _error(503, "The model's server does not answer.")
        # An answer that was cut short must not look whole.
        if request.transport:
            request.transport.abort()
    return response


def _passed_on(headers: Mapping[str, str]) -> list[tuple[str, str]]:
    return [(name, value) for name, value in headers.items() if name.lower() not in _NOT_PASSED_ON]


def _error(status: int, message: str) -> web.Response:
    return web.json_response({"error": {"code": status, "message": message}}, status=status)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
