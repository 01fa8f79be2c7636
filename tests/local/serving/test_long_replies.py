"""A model's server may be anyone's, so only so much of its reply is read."""

import json
from functools import partial

import aiohttp
import pytest

from slipway.backends.chat import discover, open_direct
from slipway.client.client import ApiError
from slipway.errors import UserError
from tests.harness.web_server import CannedReply, WebServer

LIMIT = 2**20


async def discover_from(answer, size, status=200):
    with WebServer() as server:
        server.serve("/v1/models", CannedReply(json.dumps(answer).rjust(size).encode(), status))
        async with aiohttp.ClientSession() as session:
            return await discover(partial(open_direct, session, server.url), "model")


async def test_a_list_of_models_is_read_up_to_the_limit():
    models = {"data": [{"id": "theirs"}]}
    assert await discover_from(models, LIMIT) == ("/v1", "theirs")
    with pytest.raises(UserError, match="nothing to chat with"):
        await discover_from(models, LIMIT + 1)


@pytest.mark.parametrize(("size", "said"), [(LIMIT, "out of memory"), (LIMIT + 1, "HTTP 500")])
async def test_an_error_is_read_up_to_the_limit(size, said):
    with pytest.raises(ApiError, match=f"^{said}"):
        await discover_from({"error": "out of memory"}, size, 500)
