"""`slipway gateway` as a process, with the test in the place of a local run."""

import asyncio
import signal
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import aiohttp
import pytest

from slipway.traffic.local_link import RunState, as_line
from slipway.traffic.table import TABLE_VERSION, AccessRule, GatewayTable, Listener, ScalingRule, Upstream
from tests.harness.daemons import free_port
from tests.harness.gateway_rig import target, until
from tests.harness.object_stores import accepts_connections


@pytest.mark.parametrize("ending", ["SIGTERM", pytest.param("the run's end", marks=pytest.mark.slow)])
async def test_it_wakes_a_model_logs_no_token_and_ends_cleanly(gateway, ending):
    pod = await gateway.pod()
    port = free_port()
    table = GatewayTable(
        version=TABLE_VERSION,
        namespace="team",
        name="m",
        listeners=(Listener(port, "predictor"),),
        upstreams=(Upstream("predictor", (target(scaling=ScalingRule(min_replicas=0)),)),),
        access=AccessRule("team", "m"),
    )
    links = asyncio.Queue()
    # A Unix socket's path must be short.
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "socket")
        run = await asyncio.start_unix_server(lambda *ends: links.put_nowait(ends), path)
        command = [sys.executable, "-m", "slipway", "gateway", "--socket", path, "--admin-port", "0"]
        process = await asyncio.create_subprocess_exec(*command, stderr=subprocess.PIPE)
        try:
            with closing(run):
                orders, news = await asyncio.wait_for(links.get(), 40)
            news.write(as_line(RunState(table, {}, {"a": 0}, "good-secret")))
            await until(lambda: accepts_connections("127.0.0.1", port))
            url = f"http://127.0.0.1:{port}/predict"
            headers = {"Authorization": "Bearer good-secret"}
            asking = asyncio.create_task(gateway.client.post(url, data=b"hi", headers=headers))
            assert await asyncio.wait_for(orders.readline(), 20) == b'{"deployment":"a","replicas":1}\n'
            if ending == "SIGTERM":
                process.send_signal(signal.SIGTERM)
                await until(lambda: not accepts_connections("127.0.0.1", port))
                news.write(as_line(RunState(table, {"a": [pod.endpoint]}, {"a": 1}, "good-secret")))
                assert await (await asking).read() == b"hi"
                assert "Authorization" not in pod.requests[0].headers
            else:
                news.close()
                with pytest.raises(aiohttp.ClientConnectionError):
                    await asking
            _, log = await asyncio.wait_for(process.communicate(), 20)
            news.close()
        finally:
            if process.returncode is None:
                process.kill()
    assert process.returncode == 0
    assert all(b" INFO " in line for line in log.splitlines())
    assert b"secret" not in log
