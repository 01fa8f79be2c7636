"""OpenAI's own client against the server, with gpt2 as it comes and with a chat template."""

import json
import socket
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import openai
import pytest

from slipway.runtime.clients import MAX_CONNECTIONS
from tests.harness.waiting import eventually

# The client calls the completions route deprecated.
pytestmark = pytest.mark.filterwarnings("ignore:deprecated:DeprecationWarning")

COUNTING = "1, 2, 3, 4,"
STORY = "Once upon a time"


@pytest.fixture(scope="module")
def servers(start_server, gpt2_folder, chat_folder):
    # Both start before either is awaited, so that they load side by side.
    as_for_vllm = ["--served-model-name", "gpt2", "org/alias", "--enforce-eager", "--max-model-len=4K"]
    keys = ["--api-key", "open-sesame", "spare-key"]
    return start_server(gpt2_folder, "gpt2", *as_for_vllm), start_server(chat_folder, "chatty", *keys)


@pytest.fixture
def gpt2(servers):
    return servers[0].ready()


@pytest.fixture
def chatty(servers):
    return servers[1].ready()


def test_health_answers_before_the_model_is_loaded(gpt2):
    assert (gpt2.first_health, gpt2.health()) == (503, 200)


def test_the_log_says_what_was_not_taken_as_given(gpt2):
    log = gpt2.log.read_text()
    assert "ignoring arguments that this server lacks: --enforce-eager" in log
    assert "the model's context is only 1024 tokens" in log
    assert "threads: 1" in log
    assert "cannot be batched" not in log
    assert "psutil" not in log


@pytest.mark.parametrize("prefix", ["/v1", "/openai/v1"])
def test_with_a_key_only_health_and_metrics_are_open(chatty, prefix):
    question = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 1}
    bodies = {
        "/models": None,
        "/models/chatty": None,
        "/completions": {"prompt": "a", "max_tokens": 1},
        "/chat/completions": question,
    }

    def statuses(headers):
        return {chatty.fetch(prefix + path, body, headers)[0] for path, body in bodies.items()}

    assert statuses({}) == {401}
    for wrong in ("Bearer", "Bearer open", "Bearer open-sesame2", "Bearer \xff", "Basic open-sesame"):
        assert statuses({"Authorization": wrong}) == {401}
    assert statuses({"Authorization": "bearer spare-key"}) == {200}
    assert statuses({"X-Api-Key": chatty.KEY}) == {200}
    assert [chatty.fetch(path, headers={})[0] for path in ("/health", "/metrics")] == [200, 200]
    with pytest.raises(openai.AuthenticationError, match="Bearer KEY"):
        chatty.client.with_options(api_key="wrong").models.list()


def test_the_key_is_not_logged_even_from_a_broken_request(chatty):
    with socket.create_connection(chatty.address) as client:
        client.sendall(f"GET /v1/models HTTP/1.1\r\nAuthorization : Bearer {chatty.KEY}\r\n\r\n".encode())
        assert b" 400 " in client.recv(100)
    assert chatty.KEY not in chatty.log.read_text()


@pytest.mark.parametrize("prefix", ["/v1", "/openai/v1"])
def test_the_model_goes_by_the_given_names(gpt2, prefix):
    client = gpt2.client.with_options(base_url=gpt2.url + prefix)
    assert [model.id for model in client.models.list()] == ["gpt2", "org/alias"]
    assert client.models.retrieve("org/alias").max_model_len == 1024
    assert client.completions.create(model="org/alias", prompt="a", max_tokens=1).model == "org/alias"
    with pytest.raises(openai.NotFoundError, match="This server has `gpt2`") as refusal:
        client.chat.completions.create(model="gpt-4", messages=[{"role": "user", "content": "Hi"}])
    assert refusal.value.code == "model_not_found"


def test_a_completion_plain_and_streamed(gpt2):
    reply = gpt2.complete(COUNTING)
    assert (reply.choices[0].text, reply.choices[0].finish_reason) == (" 5, 6,", "length")
    assert (reply.usage.prompt_tokens, reply.usage.completion_tokens, reply.usage.total_tokens) == (8, 4, 12)
    *chunks, last = gpt2.complete(COUNTING, stream=True, stream_options={"include_usage": True})
    assert [chunk.choices[0].text for chunk in chunks] == [" 5", ",", " 6", ",", ""]
    assert (chunks[-1].choices[0].finish_reason, last.choices, last.usage) == ("length", [], reply.usage)


def test_a_stream_can_count_as_it_goes(gpt2):
    options = {"include_usage": True, "continuous_usage_stats": True, "include_obfuscation": False}
    chunks = gpt2.complete(COUNTING, 3, stream=True, stream_options=options)
    assert [chunk.usage.completion_tokens for chunk in chunks] == [1, 2, 3, 3, 3]


def test_a_chat_plain_and_streamed(chatty):
    question = "What is the capital of France?"
    reply = chatty.chat(question)
    assert reply.choices[0].message.content == "The capital of France is Paris."
    assert reply.choices[0].finish_reason == "stop"
    # The client's own assembler of chunks is stricter than a loop would be.
    with chatty.client.chat.completions.stream(
        model="chatty",
        messages=[{"role": "user", "content": question}],
        stream_options={"include_usage": True},
    ) as stream:
        streamed = stream.get_final_completion()
    message = streamed.choices[0].message
    assert (message.role, message.content) == ("assistant", reply.choices[0].message.content)
    assert streamed.usage == reply.usage


def test_a_model_with_no_chat_template_takes_one_turn(gpt2):
    (choice,) = gpt2.chat("What is the capital of France?", max_tokens=60).choices
    text = choice.message.content
    assert choice.finish_reason == "stop"
    assert text
    assert text == text.strip()
    assert "User:" not in text


def test_a_stream_ends_in_done(gpt2):
    body = {"messages": [{"role": "user", "content": "Hi"}], "max_tokens": 2, "stream": True}
    status, text = gpt2.fetch("/v1/chat/completions", body)
    assert status == 200
    assert text.endswith("}\n\ndata: [DONE]\n\n")
    assert "usage" not in text


def test_a_stop_string_may_span_tokens(gpt2):
    chunks = [chunk.choices[0] for chunk in gpt2.complete(COUNTING, 20, stop=[", 7"], stream=True)]
    assert ("".join(chunk.text for chunk in chunks), chunks[-1].finish_reason) == (" 5, 6", "stop")
    assert gpt2.complete(COUNTING, 2, stop=", 7").choices[0].text == " 5,"


def test_a_character_of_several_tokens_arrives_whole(gpt2):
    assert gpt2.complete("🙈🙈🙈🙈", 3).choices[0].text == "🙈"


def test_requests_in_one_batch_keep_their_own_settings(gpt2):
    def ask(settings):
        return gpt2.complete(**{"prompt": STORY, "max_tokens": 6} | settings).choices[0].text

    # The long prompt is read in several steps, while the others are already generating.
    settings = [
        {},
        {"temperature": 1.5, "seed": 1},
        {"temperature": 1.5, "seed": 2},
        {"prompt": "a b " * 150},
    ]
    alone = [ask(one) for one in settings]
    assert len(set(alone)) == len(settings)
    with ThreadPoolExecutor(len(settings)) as clients:
        assert list(clients.map(ask, settings)) == alone


@pytest.mark.parametrize("narrow", [{"top_k": 1}, {"top_p": 0}, {"temperature": 1e-40}], ids=str)
def test_the_narrowest_sampling_is_greedy(gpt2, narrow):
    assert gpt2.complete(COUNTING, extra_body={"temperature": 2} | narrow).choices[0].text == " 5, 6,"


@pytest.mark.parametrize("penalty", [{"frequency_penalty": 2}, {"repetition_penalty": 10}], ids=str)
def test_a_penalty_breaks_a_loop(gpt2, penalty):
    assert gpt2.complete(" no" * 6, 6).choices[0].text == " no" * 6
    assert gpt2.complete(" no" * 6, 6, extra_body=penalty).choices[0].text != " no" * 6


def test_a_bias_towards_the_end_token_ends_the_text_unless_that_is_ignored(gpt2):
    end = {"50256": 100}
    (choice,) = gpt2.complete(STORY, logit_bias=end).choices
    assert (choice.text, choice.finish_reason) == ("", "stop")
    assert gpt2.complete(STORY, logit_bias=end, extra_body={"ignore_eos": True}).usage.completion_tokens == 4


BAD = {
    "not JSON": (b"{", 400, "not a JSON object"),
    "not an object": (b"[]", 400, "not a JSON object"),
    "not UTF-8": (b'{"prompt": "\xff"}', 400, "not a JSON object"),
    "half a character": (b'{"prompt": "\\ud83d"}', 400, "not a JSON object"),
    "nested too deep": (b'{"prompt": ' + b"[" * 100_000, 400, "not a JSON object"),
    "too large": ({"prompt": "a" * (1 << 20)}, 413, "1048576 bytes"),
    "no prompt": ({}, 400, "prompt"),
    "an empty prompt": ({"prompt": ""}, 400, "empty"),
    "several prompts": ({"prompt": ["a", "b"]}, 400, "list of prompts"),
    "a prompt past the context": ({"prompt": " a" * 2000}, 400, "1024 tokens, but the prompt has 2000"),
    "an answer past the context": ({"prompt": "a", "max_tokens": 1024}, 400, "room for 1024"),
    "a token past the vocabulary": ({"prompt": [50257]}, 400, "0 to 50256"),
    "a bias past the vocabulary": ({"prompt": "a", "logit_bias": {"-1": 1}}, 400, "logit_bias"),
    "a feature that we lack": ({"prompt": "a", "n": 2}, 400, "`n`"),
}


@pytest.mark.parametrize(("body", "status", "says"), BAD.values(), ids=BAD)
def test_a_bad_request_is_explained_and_the_server_carries_on(gpt2, body, status, says):
    got, text = gpt2.fetch("/v1/completions", body)
    error = json.loads(text)["error"]
    assert (got, error["type"]) == (status, "invalid_request_error")
    assert says in error["message"]
    assert gpt2.complete(COUNTING, 1).choices[0].text == " 5"


@pytest.mark.skipif(sys.platform != "linux", reason="the memory metric needs /proc")
def test_refused_prompts_leave_no_memory_behind(gpt2):
    def refusal(_):
        with pytest.raises(openai.BadRequestError) as error:
            gpt2.complete("x y " * 250_000)
        return error.value.code

    gpt2.complete(COUNTING)
    before = gpt2.metric("process_resident_memory_bytes")
    with ThreadPoolExecutor(20) as clients:
        assert set(clients.map(refusal, range(20))) == {"context_length_exceeded"}
    assert gpt2.metric("process_resident_memory_bytes") - before < 100 * 2**20


def test_a_long_text_of_few_tokens_is_read_whole(gpt2):
    # gpt2 has one token for these 64 dashes.
    assert gpt2.complete("-" * 64 * 300, 1).usage.prompt_tokens == 300


UPLOAD = b"POST /v1/completions HTTP/1.1\r\nHost: a\r\nContent-Length: 99\r\n\r\n{"


@pytest.mark.parametrize("sent", [b"", UPLOAD[:30], UPLOAD], ids=["nothing", "in the headers", "in the body"])
def test_clients_that_stall_keep_nobody_out_and_the_oldest_are_dropped(gpt2, sent):
    with ExitStack() as stack:
        stalled = []
        for _ in range(MAX_CONNECTIONS + 10):
            stalled.append(stack.enter_context(socket.create_connection(gpt2.address, timeout=20)))
            stalled[-1].sendall(sent)
        assert gpt2.fetch("/v1/completions", {"prompt": "a", "max_tokens": 1})[0] == 200
        assert stalled[0].recv(1) == b""


def test_an_unknown_route_is_an_openai_error(gpt2):
    with pytest.raises(openai.NotFoundError, match="chat/completions"):
        gpt2.client.moderations.create(model="gpt2", input="a")


def test_metrics_count_requests_and_tokens(gpt2):
    def counts():
        return [
            gpt2.metric("slipway_model_requests_total", code="200"),
            gpt2.metric("slipway_model_prompt_tokens_total"),
            gpt2.metric("slipway_model_generated_tokens_total"),
            gpt2.metric("slipway_model_first_token_seconds_count"),
        ]

    before = counts()
    gpt2.complete(COUNTING, 3)
    assert [now - then for now, then in zip(counts(), before, strict=True)] == [1, 8, 3, 1]
    assert gpt2.metric("slipway_model_ready") == 1


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_is_no_longer_answered(chatty, stream):
    def left():
        return chatty.metric("slipway_model_requests_total", code="499")

    before = left()
    endless = {"max_tokens": 8000, "extra_body": {"ignore_eos": True}}
    if stream:
        with chatty.complete(STORY, stream=True, **endless) as chunks:
            next(chunks)
    else:
        with pytest.raises(openai.APITimeoutError):
            chatty.complete(STORY, timeout=1, **endless)
    eventually(lambda: left() == before + 1)
    assert chatty.metric("slipway_model_requests_in_flight") == 0


def test_too_many_requests_at_once_are_turned_away(chatty):
    waiting = [chatty.complete("a", 8000, stream=True, extra_body={"ignore_eos": True}) for _ in range(256)]
    try:
        with pytest.raises(openai.RateLimitError):
            chatty.complete("a")
    finally:
        for chunks in waiting:
            chunks.close()
    eventually(lambda: chatty.metric("slipway_model_requests_in_flight") == 0)
    assert chatty.complete("a", 1).usage.completion_tokens == 1


def test_a_request_for_embeddings_is_pointed_to_the_right_routes(gpt2):
    with pytest.raises(openai.BadRequestError, match=r"not embeddings.*/v1/chat/completions"):
        gpt2.client.embeddings.create(model="gpt2", input="Hi")
