"""Which proxy leads to the API server, by kubectl's rules, and the connections that go through it."""

import ipaddress
from collections.abc import Mapping
from typing import Any

import aiohttp
from yarl import URL

from slipway.errors import UserError

_HTTP_SCHEMES = ("http", "https")
_SOCKS_SCHEMES = ("socks5", "socks5h")
_SOCKS_PORT = 1080


def choose_proxy(server: str, configured: str, environment: Mapping[str, str]) -> URL | None:
    """A kubeconfig's `proxy-url` wins over the environment, and NO_PROXY does not apply to it."""
    if configured:
        return _parse(configured, "the kubeconfig's proxy-url")
    target = URL(server)
    name = f"{target.scheme.upper()}_PROXY"
    written = _variable(environment, name)
    if not written or _is_exempt(target, _variable(environment, "NO_PROXY")):
        return None
    return _parse(written if "://" in written else f"http://{written}", name)


def is_socks(proxy: URL) -> bool:
    return proxy.scheme in _SOCKS_SCHEMES


def connector_for(proxy: URL | None) -> aiohttp.TCPConnector:
    """An HTTP proxy is named in each request. A SOCKS proxy lies below HTTP, and so in the connector."""
    # Watches and log streams each hold a connection; writes are bounded elsewhere.
    if proxy is None or not is_socks(proxy):
        return aiohttp.TCPConnector(limit=0)
    # Imported late: few users need it, and an operator in a pod never does.
    import aiohttp_socks as socks

    class Connector(socks.ProxyConnector):
        """A SOCKS connector that fails with aiohttp's errors, which are the only ones that callers know."""

        async def connect(self, *args: Any, **options: Any) -> aiohttp.connector.Connection:
            try:
                return await super().connect(*args, **options)
            except (socks.ProxyError, socks.ProxyConnectionError, socks.ProxyTimeoutError, EOFError) as error:
                raise aiohttp.ClientConnectionError(str(error)) from None

    return Connector(
        proxy.host or "",
        proxy.explicit_port or _SOCKS_PORT,
        username=proxy.user,
        password=proxy.password,
        # A private cluster's name may resolve only on the proxy's side.
        rdns=True,
        limit=0,
    )


def _variable(environment: Mapping[str, str], name: str) -> str:
    return environment.get(name) or environment.get(name.lower(), "")


def _parse(written: str, source: str) -> URL:
    # The address is never quoted, since it may hold a password.
    unusable = UserError(f"{source} is no proxy's address; write http://, https:// or socks5://HOST:PORT")
    try:
        proxy = URL(written)
    except ValueError:
        raise unusable from None
    if proxy.scheme not in (*_HTTP_SCHEMES, *_SOCKS_SCHEMES) or not proxy.host:
        raise unusable
    return proxy


def _is_exempt(target: URL, no_proxy: str) -> bool:
    host = (target.host or "").lower()
    address = _address(host)
    if host == "localhost" or (address and address.is_loopback):
        return True
    entries = (entry.strip().lower() for entry in no_proxy.split(","))
    return any(_covers(entry, host, target.port) for entry in entries if entry)


def _covers(entry: str, host: str, port: int | None) -> bool:
    """An entry is `*`, a range of addresses, or an address or a domain with an optional port."""
    if entry == "*":
        return True
    address = _address(host)
    name, colon, wanted_port = entry.rpartition(":")
    if not colon or "/" in entry or _address(entry):
        name = entry
    elif wanted_port != str(port):
        return False
    if address:
        try:
            return address in ipaddress.ip_network(name.strip("[]"), strict=False)
        except ValueError:
            return False
    domain = name.removeprefix("*")
    if domain.startswith("."):
        return host.endswith(domain)
    return host == domain or host.endswith(f".{domain}")


def _address(host: str) -> ipaddress.IPv4Address | ipaddress.IPv6Address | None:
    try:
        return ipaddress.ip_address(host)
    except ValueError:
        return None
