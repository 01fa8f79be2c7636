"""Lets obstore reach a server whose certificate OpenSSL trusts and obstore's own TLS library does not.

That library refuses a certificate which is its own CA, as `openssl req -x509` makes them. So obstore speaks
plain HTTP to a proxy in this process, on loopback, and the proxy speaks HTTPS to that one server, checking
its certificate and name in full. The proxy holds no credentials: requests reach it already signed.
"""

import socket
from contextlib import AsyncExitStack
from http import HTTPStatus

import aiohttp
from aiohttp import web
from yarl import URL

from slipway.storage.errors import UntrustedError
from slipway.storage.settings import Env
from slipway.storage.transfer import CHUNK
from slipway.storage.web_client import open_session, proxy_for

_HOP_BY_HOP = {"connection", "keep-alive", "proxy-connection", "transfer-encoding"}


async def start(endpoint: str, env: Env, connections: AsyncExitStack) -> str:
    """Returns the proxy's URL. Raises UntrustedError if OpenSSL does not trust the server either."""
    server = URL(endpoint).origin()
    session = open_session(env, connections)
    try:
        async with session.head(server, allow_redirects=False, proxy=proxy_for(server)):
            pass
    except aiohttp.ClientConnectorCertificateError as error:
        raise UntrustedError.from_openssl(endpoint, error.certificate_error) from error
    except (aiohttp.ClientError, TimeoutError):
        # The requests that follow will say what is wrong, and are tried again.
        pass

    async def forward(request: web.BaseRequest) -> web.StreamResponse:
        if request.method not in ("GET", "HEAD") or request.url.host != server.host:
            return web.Response(status=HTTPStatus.FORBIDDEN)
        # The signature covers the path as it was written.
        target = URL(f"{server}{request.rel_url.raw_path_qs}", encoded=True)
        async with session.request(
            request.method,
            target,
            headers=request.headers,
            allow_redirects=False,
            auto_decompress=False,
            proxy=proxy_for(server),
        ) as answer:
            headers = {key: value for key, value in answer.headers.items() if key.lower() not in _HOP_BY_HOP}
            response = web.StreamResponse(status=answer.status, headers=headers)
            await response.prepare(request)
            async for chunk in answer.content.iter_chunked(CHUNK):
                await response.write(chunk)
            return response

    runner = web.ServerRunner(web.Server(forward), shutdown_timeout=1)
    await runner.setup()
    connections.push_async_callback(runner.cleanup)
    listener = socket.create_server(("127.0.0.1", 0))
    await web.SockSite(runner, listener).start()
    return f"http://127.0.0.1:{listener.getsockname()[1]}"
