import asyncio
import functools
import inspect

import pytest
import uvloop

from tests.harness.gateway_rig import PATIENCE_SECONDS, running_gateway


def pytest_asyncio_loop_factories(config, item):
    """The loop that `slipway gateway` runs on."""
    return {"uvloop": uvloop.new_event_loop}


@pytest.fixture
async def gateway():
    async with running_gateway() as rig:
        yield rig


def pytest_itemcollected(item):
    """These tests read from sockets, so each gets a limit on its time."""
    test = item.obj

    @functools.wraps(test)
    async def limited(**arguments):
        async with asyncio.timeout(3 * PATIENCE_SECONDS):
            await test(**arguments)

    if inspect.iscoroutinefunction(test):
        item.obj = limited
