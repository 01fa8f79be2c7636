"""Reads one file or archive from an http:// or https:// URL."""

from yarl import URL

from slipway.storage.errors import FetchError
from slipway.storage.names import safe_name
from slipway.storage.settings import Env, json_object
from slipway.storage.snapshot import Snapshot
from slipway.storage.transfer import snapshot_of
from slipway.storage.web_client import WebClient, parse_url


async def locate(uri: str, env: Env, client: WebClient) -> Snapshot:
    url = parse_url(uri)
    if not (name := safe_name(url.name)):
        raise FetchError("the URL names no file; give the address of one file or archive")
    return snapshot_of(uri, [await client.describe(name, url, headers_for(url, env))])


def headers_for(url: URL, env: Env) -> dict[str, str]:
    """The headers that the user's Secret holds for this URL's host, and for no other."""
    host = (url.host or "").lower()
    headers = json_object(env, f"{host}-headers")
    if env.get("SLIPWAY_HTTPS_HOST", "").lower() in {host, f"{host}:{url.port}"}:
        headers |= json_object(env, "SLIPWAY_HTTPS_HEADERS")
    if not all((name + value).isprintable() for name, value in headers.items()):
        raise FetchError(f"a header for {host} has a line break in it; correct the Secret")
    return headers
