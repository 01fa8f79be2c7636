"""Loading and generating in this process, with tiny untrained networks of several architectures.

The libraries are imported inside the tests: at collection, their threads would stay in the host's network.
"""

import asyncio
import shutil
from contextlib import aclosing
from dataclasses import replace

import pytest

from slipway.runtime import LoadError
from slipway.runtime.options import ModelServerOptions
from slipway.runtime.protocol import ChatRequest, CompletionRequest, Message, RequestError

TINY = {"vocab_size": 50257, "hidden_size": 16, "num_hidden_layers": 2, "initializer_range": 0.5}
ARCHITECTURES = {
    "llama": ({"num_attention_heads": 2, "intermediate_size": 16}, "BatchingEngine"),
    "gpt2": ({"num_attention_heads": 2}, "BatchingEngine"),
    "bloom": ({"num_attention_heads": 2}, "SerialEngine"),
    "mamba": ({}, "SerialEngine"),
}


@pytest.fixture
def save(tmp_path, gpt2_folder):
    def save_network(architecture: str = "bloom"):
        import torch
        from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

        torch.manual_seed(0)
        config = AutoConfig.for_model(architecture, **TINY, **ARCHITECTURES[architecture][0])
        network = AutoModelForCausalLM.from_config(config).eval()
        network.save_pretrained(tmp_path)
        tokenizer = AutoTokenizer.from_pretrained(gpt2_folder)
        tokenizer.save_pretrained(tmp_path)
        return network, tokenizer

    return save_network


@pytest.fixture
def load(tmp_path):
    models = []

    def load_model(**options):
        from slipway.runtime.model import Model

        models.append(Model(ModelServerOptions(str(tmp_path), ["tiny"], **options)))
        return models[-1]

    yield load_model
    for model in models:
        # The server ends its process instead. Here the library's thread would keep pytest from exiting.
        if manager := getattr(model.engine, "_manager", None):
            manager.stop(hard_stop=True)


async def text_of(answer) -> str:
    return "".join([piece async for piece in answer.pieces()])


@pytest.mark.parametrize("architecture", ARCHITECTURES)
async def test_answers_are_those_of_the_library_alone(save, load, architecture):
    network, tokenizer = save(architecture)
    prompts = ["Once upon a time", "The capital of France is not"]
    expected = []
    for prompt in prompts:
        inputs = tokenizer(prompt, return_tensors="pt")
        expected.append(tokenizer.decode(network.generate(**inputs, max_new_tokens=8)[0])[len(prompt) :])
    model = load()
    answers = [model.prepare(CompletionRequest(prompt=prompt, max_tokens=8)) for prompt in prompts]
    assert await asyncio.gather(*map(text_of, answers)) == expected
    assert type(model.engine).__name__ == ARCHITECTURES[architecture][1]


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
async def test_an_abandoned_answer_costs_no_more_work(save, load, architecture):
    from torch.nn.modules.module import register_module_forward_hook

    save(architecture)
    model = load()
    tokens_read = []

    def count(module, inputs, _):
        if getattr(module, "num_embeddings", None) == TINY["vocab_size"]:
            tokens_read.append(inputs[0].numel())

    abandoned = model.prepare(CompletionRequest(prompt="a", max_tokens=2000, ignore_eos=True))
    async with aclosing(abandoned.pieces()) as pieces:
        await anext(pieces)
    with register_module_forward_hook(count):
        await text_of(model.prepare(CompletionRequest(prompt="a", max_tokens=20, ignore_eos=True)))
    # One step of the abandoned answer may have been under way.
    assert sum(tokens_read) in (20, 21)


async def test_answers_that_overflow_the_cache_together_still_complete(save, load):
    save("llama")
    model = load()
    requests = [CompletionRequest(prompt=[n] * 1020, max_tokens=80, ignore_eos=True) for n in range(5)]
    together = await asyncio.gather(*(text_of(model.prepare(request)) for request in requests))
    assert together == [await text_of(model.prepare(request)) for request in requests]


async def test_answers_are_the_same_with_a_gpus_settings_and_padded_batches(save, load, monkeypatch):
    """The library pads each batch for its CUDA graphs, which adds rows that belong to no request."""
    from slipway.runtime import batching, engines

    save("llama")
    ways = [{}, {"temperature": 1, "seed": 1}, {"repetition_penalty": 5.0}]
    requests = [
        CompletionRequest(prompt=[n] * (n + 1), max_tokens=9 - n, **way) for n, way in enumerate(ways)
    ]
    alone = load()
    expected = [await text_of(alone.prepare(request)) for request in requests]

    settings = replace(batching.gpu_settings(None), num_blocks=9, kv_padding_interval_size=64)
    monkeypatch.setattr(engines, "cpu_settings", lambda context: settings)
    monkeypatch.setitem(batching.DELIVERY_SECONDS, "cpu", 600)
    model = load()
    model.engine._manager.batch_processor.model_runner.pad_inputs = True
    assert await asyncio.gather(*(text_of(model.prepare(request)) for request in requests)) == expected
    # The first token comes at once, and the others together. A stop among those still ends the text.
    whole = [piece async for piece in model.prepare(requests[0]).pieces()]
    stop = whole[1][5:9]
    stopped = model.prepare(CompletionRequest(prompt=[0], max_tokens=9, stop=stop))
    assert (len(whole), await text_of(stopped)) == (2, expected[0].partition(stop)[0])
    assert stopped.completion_tokens < 9
    assert not model.engine._manager.output_router.result_handlers

    settings.num_blocks = 2
    with pytest.raises(LoadError, match="the context is 2048: lower --max-model-len"):
        load()


@pytest.mark.parametrize("architecture", ["llama", "bloom"])
async def test_the_network_goes_on_from_the_token_that_was_sampled(save, load, architecture):
    import torch

    network, tokenizer = save(architecture)
    prompt = torch.tensor([[64]])
    likeliest = int(network(prompt).logits[0, -1].argmax())
    expected = network.generate(prompt, max_new_tokens=8, suppress_tokens=[likeliest])[0, 1:]
    answer = load().prepare(CompletionRequest(prompt=[64], max_tokens=8, logit_bias={likeliest: -100}))
    assert await text_of(answer) == tokenizer.decode(expected)


async def test_a_dead_engine_fails_its_requests_and_says_so(save, load):
    save("llama")
    model = load()
    answer = model.prepare(CompletionRequest(prompt=[1]))
    answer._task.prompt[0] = TINY["vocab_size"]  # Past the check that would have refused it.
    with pytest.raises(RequestError, match="Generation failed"):
        await text_of(answer)
    assert "index out of range" in await asyncio.wrap_future(model.engine.failure)


def test_a_given_template_is_used_and_may_refuse_a_chat(save, load):
    save()
    template = "{{ raise_exception('one only') if messages[1:] else 'a b c' }}"
    model = load(chat_template=template)
    message = Message("user", "Hi")
    assert model.prepare(ChatRequest(messages=[message])).prompt_tokens == 3
    with pytest.raises(RequestError, match="one only"):
        model.prepare(ChatRequest(messages=[message, message]))


def test_a_folder_with_no_tokenizer_is_refused(load, tmp_path, gpt2_folder):
    shutil.copy(gpt2_folder / "config.json", tmp_path)
    with pytest.raises(LoadError, match="no usable tokenizer"):
        load()


def test_weights_of_a_smaller_network_are_refused(save, load, tmp_path):
    network, _ = save()
    network.config.num_hidden_layers += 1
    network.config.save_pretrained(tmp_path)
    with pytest.raises(LoadError, match="lacks 12 of the model's weights"):
        load()


def test_a_pinned_revision_is_the_one_that_is_loaded(save, tmp_path, tmp_path_factory, monkeypatch):
    from slipway.runtime.loading import load_network, load_tokenizer

    network, tokenizer = save()
    # The hub's cache has this one commit, so `main` would not be found.
    cache = tmp_path_factory.mktemp("hub")
    commit = "1" * 40
    shutil.copytree(tmp_path, cache / "models--org--tiny/snapshots" / commit)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(cache))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    pinned = ModelServerOptions("org/tiny", ["tiny"], revision=commit)
    assert load_network(pinned).num_parameters() == network.num_parameters()
    assert len(load_tokenizer(pinned)) == len(tokenizer)
    apart = ModelServerOptions("org/other", ["tiny"], tokenizer="org/tiny", tokenizer_revision=commit)
    assert len(load_tokenizer(apart)) == len(tokenizer)
