"""Our model server against the library's own continuous batching, on a GPU: python -m bench.gpu_serving_speed

The model has the shape of Llama 3.2 1B and random weights, so nothing is downloaded. The library runs in this
process with its default settings, with no HTTP and no text. Our server streams text to each client. Both stay
loaded, and take turns. With no GPU, a tiny model on the CPU shows only that this program works.
"""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import aiohttp
import tokenizers
import torch
import transformers

from bench.serving_speed import GOAL, is_ready
from tests.harness.daemons import Daemons, free_port

CLIENTS = (1, 32)
PROMPT_TOKENS = 64
# Of what is free when each starts, so that both fit.
MEMORY_SHARE = {"cuda": 0.4, "cpu": 0.02}
SIZES = {
    "cuda": {"vocab_size": 128_256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16},
    "cpu": {"vocab_size": 1000, "hidden_size": 128, "intermediate_size": 128, "num_hidden_layers": 2},
}

Prompts = list[list[int]]


def save_model(folder: Path, device: str) -> transformers.PreTrainedModel:
    config = transformers.LlamaConfig(
        **SIZES[device], num_attention_heads=32, num_key_value_heads=8, tie_word_embeddings=True
    )
    dtype = torch.bfloat16 if device == "cuda" else torch.float32
    network = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    network.save_pretrained(folder)
    words = tokenizers.models.WordLevel({f"w{number}": number for number in range(config.vocab_size)}, "w0")
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizers.Tokenizer(words)).save_pretrained(folder)
    return network.to(device)


def ask_the_library(manager, options: argparse.Namespace, prompts: Prompts) -> None:
    for prompt in prompts:
        manager.add_request(prompt, max_new_tokens=options.tokens)
    for _ in prompts:
        result = manager.get_result(timeout=600)
        if result is None or len(result.generated_tokens) != options.tokens:
            raise RuntimeError(f"the library did not generate {options.tokens} tokens: {result}")


def ask_our_server(url: str, options: argparse.Namespace, prompts: Prompts) -> None:
    body = {"max_tokens": options.tokens, "temperature": options.temperature, "ignore_eos": True}
    body |= {"stream": True, "stream_options": {"include_usage": True}}

    async def complete(session: aiohttp.ClientSession, prompt: list[int]) -> None:
        async with session.post(f"{url}/v1/completions", json=body | {"prompt": prompt}) as response:
            last = (await response.text()).split("data: ")[-2]
        if json.loads(last).get("usage", {}).get("completion_tokens") != options.tokens:
            raise RuntimeError(f"our server did not generate {options.tokens} tokens: {last}")

    async def complete_all() -> None:
        async with aiohttp.ClientSession(raise_for_status=True) as session:
            await asyncio.gather(*(complete(session, prompt) for prompt in prompts))

    asyncio.run(complete_all())


def compare(
    contenders: dict[str, Callable[[Prompts], None]], clients: int, options: argparse.Namespace
) -> None:
    speeds: dict[str, list[float]] = {name: [] for name in contenders}
    for number in range(options.rounds + 1):
        # New in each round, so that no cache has them.
        prompts = [random.choices(range(3, 1000), k=PROMPT_TOKENS) for _ in range(clients)]
        for name in sorted(contenders, reverse=number % 2 == 1):
            start = time.perf_counter()
            contenders[name](prompts)
            speeds[name].append(clients * options.tokens / (time.perf_counter() - start))
    # The first round records the CUDA graphs.
    ours = statistics.median(speeds["ours"][1:])
    library = statistics.median(speeds["library"][1:])
    verdict = "" if ours / library >= GOAL else f", under {GOAL}x"
    print(f"| {clients} | {ours:.1f} | {library:.1f} | {ours / library:.2f}x{verdict} |", flush=True)


def start_the_library(network: transformers.PreTrainedModel, temperature: float):
    sampling = (
        {"do_sample": True, "temperature": temperature, "top_k": 0} if temperature else {"do_sample": False}
    )
    settings = transformers.ContinuousBatchingConfig(max_memory_percent=MEMORY_SHARE[network.device.type])
    if network.device.type == "cpu":
        settings.max_batch_tokens = 256
    manager = network.init_continuous_batching(
        generation_config=transformers.GenerationConfig(eos_token_id=-1, **sampling),
        continuous_batching_config=settings,
    )
    with torch.inference_mode():
        manager.warmup()
        manager.start()
    return manager


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=128, help="in each answer")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--temperature", type=float, default=0.0)
    options = parser.parse_args()

    device = "cuda" if torch.cuda.is_available() else "cpu"
    with tempfile.TemporaryDirectory() as folder, Daemons() as daemons:
        network = save_model(Path(folder), device)
        port = free_port()
        url = f"http://127.0.0.1:{port}"
        flags = [f"--port={port}", f"--device={device}", f"--gpu-memory-utilization={MEMORY_SHARE[device]}"]
        daemons.start("server", sys.executable, "-m", "slipway.runtime", f"--model={folder}", *flags)
        daemons.wait_until(lambda: is_ready(url), "the server")
        manager = start_the_library(network, options.temperature)
        try:
            place = (
                torch.cuda.get_device_name() if device == "cuda" else "the CPU, which says nothing of a GPU"
            )
            attention = network.config._attn_implementation
            print(f"{network.num_parameters():,} parameters, {network.dtype}, {attention}, on {place}\n")
            print("| Clients | Our server, tokens/s | The library, tokens/s | Ratio |\n|---|---|---|---|")
            contenders = {
                "ours": partial(ask_our_server, url, options),
                "library": partial(ask_the_library, manager, options),
            }
            for clients in CLIENTS:
                compare(contenders, clients, options)
        finally:
            manager.stop(hard_stop=True)


if __name__ == "__main__":
    main()
