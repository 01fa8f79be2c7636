import json

import pytest

from slipway.runtime.protocol import ChatRequest, CompletionRequest, RequestError, parse_request


def chat(**fields) -> ChatRequest:
    body = {"messages": [{"role": "user", "content": "Hi"}]} | fields
    return parse_request(json.dumps(body).encode(), ChatRequest)


REFUSED = [
    {"n": 2},
    {"tools": [{"type": "function"}]},
    {"tool_choice": "required"},
    {"response_format": {"type": "json_object"}},
    {"logprobs": True},
    {"logprobs": 0},
    {"temprature": 1},
    {"temperature": 3},
    {"temperature": "hot"},
    {"max_tokens": 0},
    {"stop": ""},
    {"seed": 2**64},
    {"logit_bias": {"word": 1}},
    {"stream_options": {"include_cost": True}},
    {"service_tier": "priority"},
    {"messages": []},
    {"messages": None},
    {"messages": [{"role": "tool", "content": "42"}]},
    {"messages": [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:,"}}]}]},
]


@pytest.mark.parametrize("fields", REFUSED, ids=str)
def test_what_cannot_be_honoured_is_refused_by_name(fields):
    with pytest.raises(RequestError) as refusal:
        chat(**fields)
    (name,) = fields
    assert (refusal.value.status, refusal.value.body["error"]["param"]) == (400, name)
    assert name in str(refusal.value)


def test_fields_that_ask_for_nothing_are_accepted():
    assert chat(n=1, logprobs=False, tools=[], user="me", stop=None, audio=None, stream=None) == chat()
    assert chat(service_tier="auto") == chat(service_tier="default") == chat()


def test_the_newer_spellings_are_understood():
    parts = [{"type": "text", "text": "Be brief."}, {"type": "text", "text": "Be kind."}]
    request = chat(max_completion_tokens=7, messages=[{"role": "developer", "content": parts}])
    assert request.max_tokens == 7
    assert request.messages[0].for_template() == {"role": "system", "content": "Be brief.\nBe kind."}


@pytest.mark.parametrize(
    ("prompt", "expected"), [("a", "a"), (["a"], "a"), ([7], [7]), ([7, 8], [7, 8]), ([[7, 8]], [7, 8])]
)
def test_one_prompt_comes_in_any_form(prompt, expected):
    assert parse_request(json.dumps({"prompt": prompt}).encode(), CompletionRequest).only_prompt == expected
