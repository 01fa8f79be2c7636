"""What is wrong with a URL that the gateway is to call."""

import re
from collections.abc import Iterator

from yarl import URL

from slipway.errors import FieldPath, Problem

_MAX_URL_LENGTH = 2_000
_HOST = re.compile(r"[\w.:-]+")
_REMEDY = "write one such as http://NAME.NAMESPACE/PATH"


def check_http_url(text: str, path: FieldPath) -> Iterator[Problem]:
    """The URL is never quoted, since it may hold a password. Spaces round it do not count."""
    if len(text) > _MAX_URL_LENGTH:
        yield Problem(path, f"has more than {_MAX_URL_LENGTH} characters", "shorten it")
        return
    try:
        url = URL(text.strip())
    except ValueError:
        yield Problem(path, "is not a URL", _REMEDY)
        return
    if url.scheme not in ("http", "https"):
        yield Problem(path, "does not begin with http:// or https://", _REMEDY)
    elif not _HOST.fullmatch(url.raw_host or ""):
        yield Problem(path, "has no valid host name", _REMEDY)
    elif url.raw_user or url.raw_password:
        cause = "has a user or password, which anyone who reads this object would see"
        yield Problem(path, cause, "remove that")
