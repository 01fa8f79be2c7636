"""From the gateway's own metrics to the figures on a model's page, and from errors to words."""

import secrets

import aiohttp
import msgspec
import pytest
from prometheus_client import generate_latest

from slipway.client.client import ApiError
from slipway.gateway.metrics import RevisionMetrics
from slipway.ui.chat_errors import in_plain_words
from slipway.ui.request_counts import TrafficHistory, figures_of, from_callers, read_metrics, total_of


def reading_after(*requests):
    """What a gateway reports once it has answered these, each a component, a revision, a code and seconds."""
    service = secrets.token_hex(8)
    for component, revision, code, seconds in requests:
        RevisionMetrics(service, component, revision).record(code, seconds / 10, seconds)
    lines = [line for line in generate_latest().decode().splitlines() if service in line]
    return read_metrics("\n".join(lines))


QUICK = ("predictor", "one", 200, 0.07)
SLOW = ("predictor", "one", 200, 4)


def test_latency_is_that_of_the_models_answers():
    refused = [("predictor", "", 401, 0.0001)] * 200
    ends = [("predictor", "one", 502, 4), ("predictor", "one", 499, 4)]
    figures = figures_of(reading_after(*[QUICK] * 90, *[SLOW] * 8, *ends, *refused))
    assert figures[:3] == (300, 1, 200)
    assert 0.05 < figures.median < 0.1
    assert 2.5 < figures.slow < 5
    assert 0.005 < figures.first_byte < 0.01
    assert figures_of(reading_after(*refused)).median is None
    assert figures_of(reading_after(("predictor", "one", 200, 5000))).median == 600


def test_a_request_through_a_transformer_counts_once():
    reading = reading_after(QUICK, ("transformer", "two", 200, 4))
    assert figures_of(from_callers(reading, {"transformer", "predictor"})).requests == 1


def test_rates_survive_restarts_new_replicas_and_a_page_that_was_closed():
    history = TrafficHistory()
    counts = [
        (0, {"a": 50}),
        (2, {"a": 54, "b": 90}),
        (4, {"a": 1, "b": 92}),
        (200, {"b": 99}),
        (202, {"b": 99}),
    ]
    for now, by_replica in counts:
        history.add(now, {name: reading_after(*[QUICK] * count) for name, count in by_replica.items()}, 1)
    assert [total_of(each.growth, "requests_total") for each in history.intervals] == [4, 3, 0]
    assert [each.end for each in history.recent()] == [202]
    history.add(600, {}, 0)
    assert not history.intervals


ERRORS = {
    "cannot be reached": ApiError(503, "error trying to reach service: dial tcp", "ServiceUnavailable"),
    "may be starting": ApiError(0, "no answer from https://a: <TransferEncodingError: 400>"),
    "its logs": aiohttp.ClientPayloadError("<TransferEncodingError: 400>"),
    "takes the role edit": ApiError(403, 'cannot create resource "services/proxy"', "Forbidden"),
    "not in OpenAI's format": msgspec.DecodeError("JSON is malformed: invalid character (byte 0)"),
    "in time": TimeoutError("asyncio"),
}


@pytest.mark.parametrize(("words", "error"), ERRORS.items(), ids=ERRORS)
def test_chat_shows_no_librarys_words(words, error):
    assert words in in_plain_words(error)
    assert str(error) not in in_plain_words(error)


def test_chat_passes_on_what_the_model_itself_says():
    assert in_plain_words(ApiError(400, "the prompt is too long")).endswith(": the prompt is too long")
    assert "broke off" in in_plain_words(aiohttp.ClientPayloadError(), has_begun=True)
