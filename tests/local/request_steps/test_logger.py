import asyncio
import json

import pytest
from aiohttp import web
from prometheus_client import REGISTRY

from slipway.traffic.batches import BatchRule
from slipway.traffic.log_events import MAX_LOGGED_ANSWER_BYTES, LogRule
from tests.harness.daemons import free_port


class Sink:
    def __init__(self, *first_statuses: int) -> None:
        self._first_statuses = list(first_statuses)
        self._events = asyncio.Queue()

    async def __call__(self, request):
        if self._first_statuses:
            return web.Response(status=self._first_statuses.pop(0))
        self._events.put_nowait((request.headers, await request.content.read()))
        return web.Response(status=202)

    async def events(self, count: int):
        """Requests come first."""
        events = [await asyncio.wait_for(self._events.get(), 30) for _ in range(count)]
        return sorted(events, key=lambda event: (event[0]["Ce-Type"], event[0]["Ce-Id"]))


def rule(url: str, **fields) -> LogRule:
    return LogRule(url, "iris", "team", "predictor", **fields)


async def echo(request):
    return web.json_response({"predictions": (await request.json())["instances"]})


def dropped(reason: str) -> float:
    labels = {"service_name": "iris", "reason": reason}
    return REGISTRY.get_sample_value("slipway_gateway_log_events_dropped_total", labels) or 0


async def test_an_error_is_logged_under_its_own_type_and_no_token_is(loopback):
    async def model(request):
        return web.Response(status=418, text="no")

    sink = Sink()
    logger = rule(
        await loopback.server(sink), metadata_headers=("x-team", "Authorization", "X-Slipway-Token")
    )
    url = await loopback.gateway(await loopback.server(model), logger=logger)
    headers = [("X-Team", "a"), ("X-Team", "é%"), ("Authorization", "secret"), ("X-Slipway-Token", "secret")]

    await loopback.session.get(url)
    await loopback.session.post(url, json=[1], headers=headers)

    (request, request_body), (answer, answer_body) = await sink.events(2)
    assert (request["Content-Type"], request_body) == ("application/json", b"[1]")
    assert (answer["Content-Type"], answer_body) == ("text/plain; charset=utf-8", b"no")
    assert (answer["Ce-Statuscode"], answer["Ce-Source"]) == ("418", "gateway-pod")
    assert request["Ce-Id"] == answer["Ce-Id"]
    assert json.loads(request["Ce-Metadata"]) == {"x-team": ["a", "é%"]}
    assert "secret" not in f"{request} {answer}"
    assert "Ce-Truncated" not in answer


async def test_a_stream_is_not_held_back_and_its_copy_is_cut(loopback):
    first_has_arrived = asyncio.Event()

    async def model(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first\n")
        await first_has_arrived.wait()
        await response.write(bytes(2 * MAX_LOGGED_ANSWER_BYTES))
        return response

    sink = Sink()
    logger = rule(await loopback.server(sink), logs_requests=False)
    url = await loopback.gateway(await loopback.server(model), logger=logger)

    async with loopback.session.post(url, json={}) as answer:
        assert await answer.content.readline() == b"first\n"
        first_has_arrived.set()
        assert len(await answer.content.read()) == 2 * MAX_LOGGED_ANSWER_BYTES

    ((headers, body),) = await sink.events(1)
    assert (headers["Ce-Truncated"], body[:6], len(body)) == ("true", b"first\n", MAX_LOGGED_ANSWER_BYTES)


@pytest.mark.parametrize("fault", ["hangs", "is down"])
async def test_a_sink_that_fails_delays_no_answer_and_the_drops_are_counted(loopback, monkeypatch, fault):
    async def hang(request):
        await asyncio.sleep(600)

    # No event leaves the queue while the test runs, so an answer that waited for room would never come.
    monkeypatch.setattr("slipway.gateway.request_logger._SEND_SECONDS", 600)
    monkeypatch.setattr("slipway.gateway.request_logger._PAUSES_SECONDS", (0, 600))
    sink = await loopback.server(hang) if fault == "hangs" else f"http://127.0.0.1:{free_port()}"
    url = await loopback.gateway(await loopback.server(echo), logger=rule(sink))
    before = dropped("queue_full")

    for _ in range(30):
        assert (await loopback.post(url, {"instances": ["x" * 1_000_000]}))[0] == 200

    # 32 MiB holds 33 of these 60 events.
    assert dropped("queue_full") - before == 27


async def test_an_event_is_tried_again_unless_the_sink_refuses_it(loopback, monkeypatch):
    monkeypatch.setattr("slipway.gateway.request_logger._PAUSES_SECONDS", (0, 0))
    monkeypatch.setattr("slipway.gateway.request_logger._MAX_SENDERS", 1)
    sink = Sink(400, 503)
    url = await loopback.gateway(await loopback.server(echo), logger=rule(await loopback.server(sink)))
    before = dropped("sink_failed")

    await loopback.post(url, {"instances": [1]})

    ((headers, _),) = await sink.events(1)
    assert headers["Ce-Type"].endswith(".response")
    assert dropped("sink_failed") - before == 1


async def test_behind_a_batcher_each_callers_own_request_is_logged(loopback):
    sink = Sink()
    logger = rule(await loopback.server(sink), logs_answers=False)
    url = await loopback.gateway(await loopback.server(echo), logger=logger, batcher=BatchRule(2, 600_000))

    await asyncio.gather(
        *(loopback.post(f"{url}/m:predict", {"instances": [n]}, **{"Ce-Id": n}) for n in "ab")
    )

    logged = [(headers["Ce-Id"], json.loads(body)) for headers, body in await sink.events(2)]
    assert logged == [("a", {"instances": ["a"]}), ("b", {"instances": ["b"]})]


async def test_a_callers_long_headers_do_not_keep_its_request_out_of_the_log(loopback):
    sink = Sink()
    logger = rule(await loopback.server(sink), logs_answers=False, metadata_headers=("X-Team",))
    url = await loopback.gateway(await loopback.server(echo), logger=logger)
    odd = {"Ce-Id": "i" * 5000, "X-Team": "t" * 5000, "Content-Type": "application/cloudevents+json"}

    await loopback.post(url, {"instances": [1]}, **odd)

    ((headers, _),) = await sink.events(1)
    assert (len(headers["Ce-Id"]), headers["Content-Type"]) == (36, "application/json")
    assert json.loads(headers["Ce-Metadata"]) == {"X-Team": ["t" * 256]}
