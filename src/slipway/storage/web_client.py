"""HTTP for web servers, the Hugging Face Hub and registries: redirects, ranges and plain errors."""

import re
import ssl
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from http import HTTPStatus
from urllib.parse import quote

import aiohttp
from yarl import URL

from slipway import __version__
from slipway.storage.errors import CHANGED, FetchError, TransientError, UntrustedError, retried
from slipway.storage.settings import Env, private_authorities
from slipway.storage.transfer import CHUNK, STREAMS, RemoteFile

Headers = Mapping[str, str]

_MAX_REDIRECTS = 10


class StatusError(FetchError):
    """A server answered with an HTTP error that asking again will not change."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status = response.status
        self.headers = response.headers
        self.challenge = response.headers.get("WWW-Authenticate", "")
        remedy = "check the credentials or signature" if self.status in {401, 403} else "check the address"
        super().__init__(f"{response.url.origin()} answered HTTP {self.status}; {remedy}")


def parse_url(text: str) -> URL:
    # Marked as encoded because normalizing the escapes would break a signature.
    return URL(quote(text, safe="%/:?#[]@!$&'()*+,;="), encoded=True)


def may_carry_headers(asked: URL, redirected: URL) -> bool:
    """Whether credentials may follow a redirect: to the same origin, or to the same host over HTTPS."""
    if asked.origin() == redirected.origin():
        return True
    upgraded = redirected.scheme == "https" and asked.is_default_port() and redirected.is_default_port()
    return upgraded and asked.host == redirected.host


class WebClient:
    """Makes GET requests, and turns aiohttp's failures into FetchErrors."""

    def __init__(self, session: aiohttp.ClientSession) -> None:
        self._session = session

    @asynccontextmanager
    async def get(
        self, url: URL, headers: Headers, span: range | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Follows redirects itself, because aiohttp would carry all but Authorization to other hosts."""
        ranged = {"Range": f"bytes={span.start}-{span.stop - 1}"} if span else {}
        asked = url
        try:
            for _ in range(_MAX_REDIRECTS):
                sent = {**headers, **ranged} if may_carry_headers(asked, url) else ranged
                request = self._session.get(url, headers=sent, allow_redirects=False, proxy=proxy_for(url))
                async with request as response:
                    if 300 <= response.status < 400 and "Location" in response.headers:
                        url = url.join(parse_url(response.headers["Location"]))
                        if url.scheme not in {"http", "https"}:
                            raise FetchError(f"it redirects to {url.scheme}:, which is not followed")
                        continue
                    if response.status >= 500 or response.status in {408, 429}:
                        raise TransientError(
                            f"{url.origin()} keeps answering HTTP {response.status}; try later",
                            retry_after=retry_after(response.headers, datetime.now(UTC)),
                        )
                    if response.status >= 300:
                        raise StatusError(response)
                    yield response
                    return
        except aiohttp.ClientConnectorCertificateError as error:
            raise UntrustedError.from_openssl(str(url.origin()), error.certificate_error) from error
        except aiohttp.ClientSSLError as error:
            raise FetchError(f"{url.origin()} does not speak TLS; check the scheme and port") from error
        except aiohttp.ClientPayloadError as error:
            raise TransientError(f"{url.origin()} keeps breaking off the download; try later") from error
        except (aiohttp.ClientError, TimeoutError) as error:
            raise TransientError(
                f"{url.origin()} cannot be reached; check the address and the network"
            ) from error
        raise FetchError(f"{asked.origin()} redirects without end; check the address")

    @retried
    async def describe(self, name: str, url: URL, headers: Headers) -> RemoteFile:
        """Find a file's size and version. It asks for the first byte, since a signed URL allows no HEAD."""
        try:
            async with self.get(url, headers, range(1)) as response:
                partial = response.status == HTTPStatus.PARTIAL_CONTENT
                size = _size(response)
                version = _version(response)
        except StatusError as error:
            if error.status != HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:
                raise
            return self.file(name, url, headers, size=None, version=None, serves_ranges=False)
        return self.file(
            name, url, headers, size=size, version=version, serves_ranges=partial, check_version=True
        )

    def file(
        self,
        name: str,
        url: URL,
        headers: Headers,
        *,
        size: int | None,
        version: str | None,
        serves_ranges: bool,
        check_version: bool = False,
    ) -> RemoteFile:
        """With `check_version`, each range must be of `version`, so that two versions are never mixed."""

        async def read(span: range | None) -> AsyncGenerator[memoryview, None]:
            async with self.get(url, headers, span) as response:
                if span and check_version and (_version(response), _size(response)) != (version, size):
                    raise FetchError(f"{name} {CHANGED}")
                if span and not response.headers.get("Content-Range", "").startswith(f"bytes {span.start}-"):
                    raise TransientError(f"{url.origin()} keeps sending the wrong range; check the server")
                async for chunk in response.content.iter_chunked(CHUNK):
                    yield memoryview(chunk)

        return RemoteFile(name, size, version, read, serves_ranges)


def retry_after(headers: Headers, now: datetime) -> float:
    """The seconds for which a response asks us to wait, or 0."""
    asked = headers.get("Retry-After", "").strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", asked):
        return float(asked)
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(asked)
        return max(0, (moment.replace(tzinfo=moment.tzinfo or UTC) - now).total_seconds())
    # The Hub writes `RateLimit: "api";r=0;t=55`: no request remains, for 55 more seconds.
    resets = re.findall(r"\br\s*=\s*0\s*;\s*t\s*=\s*([0-9]+)", headers.get("RateLimit", ""))
    return max(map(float, resets), default=0)


def trusted(env: Env) -> ssl.SSLContext:
    trust = ssl.create_default_context()
    # On by default from Python 3.13. It refuses many a private CA that curl and browsers accept.
    trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if bundle := private_authorities(env):
        trust.load_verify_locations(cadata=bundle)
    return trust


def connect(env: Env, connections: AsyncExitStack) -> WebClient:
    return WebClient(open_session(env, connections))


def open_session(env: Env, connections: AsyncExitStack) -> aiohttp.ClientSession:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(ssl=trusted(env), limit=STREAMS),
        timeout=aiohttp.ClientTimeout(sock_connect=10, sock_read=60),
        headers={"Accept-Encoding": "identity", "User-Agent": f"slipway/{__version__}"},
        read_bufsize=CHUNK,
    )
    connections.push_async_callback(session.close)
    return session


def proxy_for(url: URL) -> str | None:
    # aiohttp's trust_env would read ~/.netrc as well.
    if urllib.request.proxy_bypass(url.host or ""):
        return None
    return urllib.request.getproxies().get(url.scheme)


def _size(response: aiohttp.ClientResponse) -> int | None:
    # If the server compresses the body although we asked it not to, it gives only the compressed length.
    if response.headers.get("Content-Encoding", "identity") != "identity":
        return None
    if response.status != HTTPStatus.PARTIAL_CONTENT:
        return response.content_length
    total = re.search(r"/(\d+)$", response.headers.get("Content-Range", ""))
    return int(total[1]) if total else None


def _version(response: aiohttp.ClientResponse) -> str | None:
    return response.headers.get("ETag") or response.headers.get("Last-Modified")
