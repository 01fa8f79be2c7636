import asyncio
import json

import msgspec
import pytest

from slipway.client.client import error_from
from slipway.kube.objects import Workload
from slipway.operator.events import Recorder
from slipway.operator.write_limiter import WriteLimiter
from slipway.planning.plan import Event
from tests.builders import job, role

TERMINATING = {"causes": [{"reason": "NamespaceTerminating", "field": "metadata.namespace"}]}


@pytest.mark.parametrize(
    ("code", "details", "logged"), [(403, TERMINATING, False), (404, {}, False), (403, {}, True)]
)
async def test_a_lost_event_is_logged_unless_its_namespace_is_going(caplog, code, details, logged):
    class RefusingClient:
        async def create(self, *_, **__):
            raise error_from(code, json.dumps({"message": "in any words", "details": details}).encode())

    recorder = Recorder(RefusingClient(), WriteLimiter(1), lambda: None)
    recorder.record(msgspec.convert(job(Master=role()), Workload), Event("Good", ""))
    task = asyncio.create_task(recorder.run())
    await recorder.flush()
    task.cancel()
    assert ("cannot write an event" in caplog.text) is logged
