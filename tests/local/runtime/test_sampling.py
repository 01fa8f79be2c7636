"""The choice of tokens, and of a device. PyTorch is imported inside the tests, as in test_model.py."""

import pytest

from slipway.runtime import LoadError
from slipway.runtime.options import parse_options
from slipway.runtime.protocol import CompletionRequest

PROMPT = [1, 2, 3]
EVERYTHING = {
    "temperature": 0.8,
    "top_k": 20,
    "top_p": 0.9,
    "repetition_penalty": 1.5,
    "frequency_penalty": 0.4,
    "presence_penalty": 0.3,
    "logit_bias": {2: 3.0, 5: -1.0},
}


def sampler(**fields):
    from transformers import GenerationConfig

    from slipway.runtime.sampling import Sampler

    return Sampler(CompletionRequest(prompt=PROMPT, **fields), GenerationConfig(), PROMPT)


def chosen(scores, samplers):
    from slipway.runtime.sampling import choose_tokens

    groups = choose_tokens(scores, samplers)
    return {
        row: token
        for rows, tokens in groups
        for row, token in zip(rows.tolist(), tokens.tolist(), strict=True)
    }


def test_a_seeded_request_draws_what_the_library_would_whatever_shares_its_batch():
    import torch
    import transformers

    library = transformers.LogitsProcessorList(
        [
            transformers.RepetitionPenaltyLogitsProcessor(1.5),
            transformers.TemperatureLogitsWarper(0.8),
            transformers.TopKLogitsWarper(20),
            transformers.TopPLogitsWarper(0.9),
        ]
    )
    random = torch.Generator().manual_seed(7)
    samplers = {0: sampler(**EVERYTHING), 2: sampler(**EVERYTHING, seed=7), 3: sampler(temperature=1)}
    generated = []
    for scores in torch.randn(60, 4, 50, generator=torch.Generator().manual_seed(0)):
        row = scores[2].clone()
        for token, bias in EVERYTHING["logit_bias"].items():
            row[token] += bias
        for token in set(generated):
            row[token] -= 0.4 * generated.count(token) + 0.3
        chances = library(torch.tensor([PROMPT + generated]), row[None])[0].softmax(-1)
        generated.append(int(torch.multinomial(chances, 1, generator=random)))
        assert chosen(scores, samplers)[2] == generated[-1]


def test_requests_with_no_seed_draw_apart_and_as_often_as_the_chances_say():
    import torch

    torch.manual_seed(0)
    scores = torch.tensor([0.7, 0.3, 0.0]).log().expand(2000, 3)
    tokens = list(chosen(scores, dict.fromkeys(range(2000), sampler(temperature=1))).values())
    assert [tokens.count(token) for token in range(3)] == [
        pytest.approx(1400, abs=80),
        pytest.approx(600, abs=80),
        0,
    ]


def test_choosing_never_reads_from_the_device():
    """Tensors on the meta device have no values, so whatever would wait for a GPU raises here."""
    import torch

    from slipway.runtime.sampling import choose_tokens

    samplers = {0: sampler(**EVERYTHING), 1: sampler(**EVERYTHING), 2: sampler(presence_penalty=1)}
    groups = choose_tokens(torch.empty(4, 50, device="meta"), samplers)
    assert [(tokens.device.type, len(tokens)) for _, tokens in groups] == [("meta", 2), ("meta", 1)]


def test_a_server_that_should_have_a_gpu_never_uses_the_cpu_in_silence(monkeypatch, caplog):
    import torch

    from slipway.runtime.devices import choose_device

    def device(need, *arguments):
        monkeypatch.setenv("SLIPWAY_GPU", need)
        return choose_device(parse_options(["--model=gpt2", *arguments])).type

    # The tests' own PyTorch is for the CPU, but a developer's need not be.
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(LoadError, match=r"asks for a GPU, but .*PyTorch"):
        device("required")
    assert (device(""), device("required", "--device=cpu"), caplog.messages) == ("cpu", "cpu", [])
    assert device("wanted") == "cpu"
    assert "running on the CPU: the service asks for a GPU" in caplog.text


def test_a_gpu_keeps_the_models_own_type_of_number():
    import torch

    from slipway.runtime.devices import choose_dtype

    cases = [("auto", "cuda"), ("auto", "cpu"), ("float16", "cpu")]
    assert [choose_dtype(asked, torch.device(name)) for asked, name in cases] == [
        "auto",
        "float32",
        "float16",
    ]
