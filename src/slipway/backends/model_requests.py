"""Sends a served model one request that a user has written."""

import re
from typing import Any

import aiohttp
import msgspec

from slipway.backends.base import Opener
from slipway.backends.chat import checked_key
from slipway.client.client import ApiError
from slipway.errors import UserError, quoted
from slipway.kube.objects import Json

# On a cluster the path is added to that of the service's proxy, and with `..` it would lead out of that.
_PATH = re.compile(r"(/[\w~-][\w.:~-]*)+/?|/", re.ASCII)


async def ask_once(opener: Opener, path: str, body: Json | None, api_key: str) -> Any:
    """Return the JSON of the answer, or None if it is empty."""
    if not _PATH.fullmatch(path):
        raise UserError(f"{quoted(path)} is not a plain path; write one such as /v1/chat/completions")
    try:
        async with opener(path, body, checked_key(api_key)) as response:
            answer = await response.read()
        return msgspec.json.decode(answer) if answer else None
    except (ApiError, aiohttp.ClientError) as error:
        raise UserError(f"{path}: {error}") from None
    except msgspec.DecodeError:
        raise UserError(f"{path}: the answer is not JSON") from None
