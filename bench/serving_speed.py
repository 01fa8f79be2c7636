"""Tokens a second from our model server and from `transformers serve`: python -m bench.serving_speed

All servers stay loaded, with the same model, number type and threads, and take turns in every round, so
that a busy spell on the machine falls on all of them. Each client streams one greedy completion a round.
"""

import argparse
import asyncio
import json
import os
import statistics
import sys
import time
import urllib.request
from contextlib import suppress
from pathlib import Path

import aiohttp

from tests.harness import isolation, models
from tests.harness.daemons import Daemons, free_port

OURS = "slipway"
CLIENTS = (1, 8)
GOAL = 0.95


def commands(model: Path, dtype: str) -> dict[str, list[object]]:
    theirs = ["transformers", "serve", model, "--device=cpu", f"--dtype={dtype}"]
    return {
        OURS: [sys.executable, "-m", "slipway.runtime", f"--model={model}", f"--dtype={dtype}"],
        "transformers serve": theirs,
        # Its default cache takes most of the machine's memory; this one is as large as ours.
        "transformers serve --continuous-batching": [*theirs, "--continuous-batching", "--cb-num-blocks=32"],
    }


def is_ready(url: str) -> bool:
    with suppress(OSError), urllib.request.urlopen(f"{url}/health", timeout=5):
        return True
    return False


async def tokens_a_second(url: str, model: Path, clients: int, tokens: int) -> float:
    async def complete(client: int) -> None:
        # Counting never ends early, so every server does the same work.
        prompt = "".join(f"{number}, " for number in range(10 + client, 16 + client))
        body = {"model": str(model), "prompt": prompt, "max_tokens": tokens, "temperature": 0, "stream": True}
        body["stream_options"] = {"include_usage": True}
        async with session.post(f"{url}/v1/completions", json=body) as response:
            events = [json.loads(line[6:]) async for line in response.content if line.startswith(b"data: {")]
        if events[-1].get("usage", {}).get("completion_tokens") != tokens:
            raise RuntimeError(f"{url} did not generate {tokens} tokens: {events[-1]}")

    async with aiohttp.ClientSession(raise_for_status=True) as session:
        start = time.perf_counter()
        await asyncio.gather(*map(complete, range(clients)))
        return clients * tokens / (time.perf_counter() - start)


def measure(
    urls: dict[str, str], model: Path, clients: int, tokens: int, rounds: int
) -> dict[str, list[float]]:
    names = list(urls)
    speeds: dict[str, list[float]] = {name: [] for name in names}
    for name in names:
        asyncio.run(tokens_a_second(urls[name], model, clients, tokens=2))
    for number in range(rounds):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            speeds[name].append(asyncio.run(tokens_a_second(urls[name], model, clients, tokens)))
    return speeds


def report(clients: int, speeds: dict[str, list[float]]) -> None:
    for name, rounds in speeds.items():
        median = statistics.median(rounds)
        ratio = statistics.median(speeds[OURS]) / median
        if name == OURS:
            verdict = ""
        elif ratio >= GOAL:
            verdict = f"{ratio:.2f}x"
        else:
            verdict = f"{ratio:.2f}x, under {GOAL}x"
        spread = f"{min(rounds):.1f} to {max(rounds):.1f}"
        print(f"| {clients} | {name} | {median:.1f} | {spread} | {verdict} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", type=os.path.abspath, help=f"a folder (default: {models.SMOLLM})")
    parser.add_argument("--dtype", choices=["float32", "bfloat16"], default="float32")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=32, help="in each answer")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    isolation.isolate_environment()
    model = options.model or models.smollm()
    isolation.isolate_network()
    env = os.environ | {"OMP_NUM_THREADS": str(options.threads), "HF_HUB_OFFLINE": "1"}
    with Daemons() as daemons:
        urls = {}
        for name, command in commands(model, options.dtype).items():
            port = free_port()
            daemons.start(name, *command, "--host=127.0.0.1", f"--port={port}", env=env)
            urls[name] = f"http://127.0.0.1:{port}"
        daemons.wait_until(lambda: all(map(is_ready, urls.values())), "the servers")
        print(f"{options.model or models.SMOLLM}, {options.dtype}, threads: {options.threads}, ", end="")
        print(f"{options.tokens} tokens an answer, {options.rounds} rounds\n")
        print("| Clients | Server | Tokens/s, median | Range | Ours against it |\n|---|---|---|---|---|")
        for clients in CLIENTS:
            report(clients, measure(urls, model, clients, options.tokens, options.rounds))


if __name__ == "__main__":
    main()
