"""Which headers pass through the gateway."""

import random

from aiohttp import hdrs
from multidict import CIMultiDict, CIMultiDictProxy, istr

REQUEST_ID = istr("X-Request-Id")

_HOP_BY_HOP = (
    hdrs.KEEP_ALIVE,
    hdrs.PROXY_AUTHENTICATE,
    hdrs.PROXY_AUTHORIZATION,
    istr("Proxy-Connection"),
    hdrs.TE,
    hdrs.TRAILER,
    hdrs.TRANSFER_ENCODING,
    hdrs.UPGRADE,
)


def end_to_end(received: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    """Copy the headers, without those that concern only one connection."""
    headers = received.copy()
    for value in headers.popall(hdrs.CONNECTION, ()):
        for name in value.split(","):
            headers.popall(name.strip(), None)
    for name in _HOP_BY_HOP:
        if name in headers:
            del headers[name]
    return headers


def forwarded(received: CIMultiDictProxy[str], caller_address: str) -> CIMultiDict[str]:
    """The headers that a pod gets for a caller's request."""
    headers = end_to_end(received)
    # The gateway answers an Expect itself.
    headers.popall(hdrs.EXPECT, None)
    headers[hdrs.X_FORWARDED_FOR] = ", ".join([*headers.getall(hdrs.X_FORWARDED_FOR, ()), caller_address])
    if REQUEST_ID not in headers:
        headers[REQUEST_ID] = random.randbytes(16).hex()
    return headers
