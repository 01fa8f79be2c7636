"""Prompt tokens that llama.cpp replicas compute, by how requests reach them: python -m bench.prefix_balancing

Several long system prompts are each followed by several different questions, in one seeded order. Each way of
balancing gets new replicas from `slipway run`, and so empty caches. Round robin calls the replicas directly.
The counts are llama.cpp's own. Its slots cannot share a prompt between requests that are under way at once,
so it is measured with one slot and with its default number.

By default the model is a tiny random network, whose prompts cost little, so its times understate the gain.
"""

import argparse
import asyncio
import json
import os
import random
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import cycle
from pathlib import Path
from typing import NamedTuple

import aiohttp

from slipway.backends.server_sent_events import event_data
from tests.harness import isolation, llama_cpp
from tests.harness.services import model, service
from tests.harness.waiting import eventually

ROUND_ROBIN = "round robin"
SLOTS = {"default": [], "1": ["--parallel=1"]}
WORDS = [
    "river",
    "stone",
    "market",
    "letter",
    "window",
    "garden",
    "engine",
    "harbor",
    "winter",
    "bridge",
    "forest",
    "ticket",
    "mirror",
]


class Answer(NamedTuple):
    prompt_tokens: int
    computed_tokens: int
    seconds_to_first_token: float


def conversations(options: argparse.Namespace) -> list[list[dict]]:
    chance = random.Random(options.seed)
    prompts = [" ".join(chance.choices(WORDS, k=options.words)) for _ in range(options.prompts)]
    requests = [
        [{"role": "system", "content": prompt}, {"role": "user", "content": f"What is word {number}?"}]
        for prompt in prompts
        for number in range(options.questions)
    ]
    chance.shuffle(requests)
    return requests


def manifests(file: Path, replicas: int, slots: str) -> dict[str, list[dict]]:
    flags = ["--threads=1", "--device=none", *SLOTS[slots]]
    predictor = model("gguf", storageUri=f"file://{file.parent}", args=flags)
    scaled = predictor | {"minReplicas": replicas, "maxReplicas": replicas}
    return {
        ROUND_ROBIN: [service(f"chat-{number}", predictor=predictor) for number in range(replicas)],
        "prefix": [service("chat", annotations={"slipway.dev/balance": "prefix"}, predictor=scaled)],
    }


@contextmanager
def running(services: list[dict], replicas: int) -> Iterator[list[str]]:
    """Yield the services' addresses, once every replica is ready."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "services.yaml").write_text("\n---\n".join(map(json.dumps, services)))
        log = Path(folder, "log")
        command = [sys.executable, "-m", "slipway", "run", "services.yaml", "--processes"]

        def addresses() -> list[str]:
            if run.poll() is not None:
                sys.exit(log.read_text())
            records = [
                json.loads(each.read_text()) for each in Path(folder).glob(".slipway/runs/*/workload.json")
            ]
            copies = (each.get("status", {}).get("modelStatus", {}).get("copies", {}) for each in records)
            urls = re.findall(r"^Ready: \S+ (\S+)$", log.read_text(), re.M)
            is_complete = sum(each.get("totalCopies", 0) for each in copies) == replicas
            return urls if is_complete and len(urls) == len(services) else []

        with (
            log.open("w") as output,
            subprocess.Popen(command, cwd=folder, stdout=output, stderr=output) as run,
        ):
            try:
                yield eventually(addresses, timeout=180, what="the replicas")
            finally:
                run.send_signal(signal.SIGINT)


async def ask(session: aiohttp.ClientSession, url: str, messages: list[dict]) -> Answer:
    body = {"messages": messages, "max_tokens": 4, "stream": True, "stream_options": {"include_usage": True}}
    # Otherwise a random network may end at once, or write bytes that are no text.
    body["grammar"] = "root ::= [a-z ]{40}"
    began = time.perf_counter()
    arrivals = []
    async with session.post(f"{url}/v1/chat/completions", json=body, raise_for_status=True) as response:
        async for data in event_data(response.content.iter_any()):
            chunk = {} if data.strip() == "[DONE]" else json.loads(data)
            if any(choice["delta"].get("content") for choice in chunk.get("choices", ())):
                arrivals.append(time.perf_counter() - began)
            if chunk.get("usage"):
                usage = chunk["usage"]
    cached = usage["prompt_tokens_details"]["cached_tokens"]
    return Answer(usage["prompt_tokens"], usage["prompt_tokens"] - cached, arrivals[0])


async def measure(urls: list[str], requests: list[list[dict]], clients: int) -> list[Answer]:
    waiting = zip(cycle(urls), requests)
    answers = []

    async def client() -> None:
        for url, messages in waiting:
            answers.append(await ask(session, url, messages))

    async with aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=600)) as session:
        await asyncio.gather(*(client() for _ in range(clients)))
    return answers


def times_to_first_token(answers: list[Answer]) -> list[str]:
    """The median, the mean and the 90th percentile."""
    times = [answer.seconds_to_first_token * 1000 for answer in answers]
    figures = (statistics.median(times), statistics.mean(times), statistics.quantiles(times, n=10)[-1])
    return [f"{each:.0f} ms" for each in figures]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--smollm", action="store_true", help="serve SmolLM2-135M, which takes many minutes")
    parser.add_argument("--replicas", type=int, default=4)
    parser.add_argument("--clients", type=int, default=4, help="requests under way at once")
    parser.add_argument("--prompts", type=int, default=32)
    parser.add_argument("--questions", type=int, default=8, help="after each prompt")
    parser.add_argument("--words", type=int, default=1200, help="in each prompt")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    isolation.isolate_environment()
    file = llama_cpp.smollm("Q8_0") if options.smollm else llama_cpp.tiny_model()
    os.environ["PATH"] = f"{llama_cpp.programs()}:{os.environ['PATH']}"
    isolation.isolate_network()
    requests = conversations(options)
    print(
        f"{llama_cpp.PACKAGE}, {'SmolLM2-135M' if options.smollm else 'a tiny network'},"
        f" {options.replicas} replicas, {options.clients} clients,"
        f" {options.prompts} prompts of {options.words} words with {options.questions} questions each\n"
    )
    print("| Slots | Balancing | Prompt tokens | Computed | Against round robin | First token | Mean | p90 |")
    print("|---|---|---|---|---|---|---|---|")
    for slots in SLOTS:
        computed = {}
        for name, services in manifests(file, options.replicas, slots).items():
            with running(services, options.replicas) as urls:
                answers = asyncio.run(measure(urls, requests, options.clients))
            computed[name] = sum(answer.computed_tokens for answer in answers)
            cells = [slots, name, sum(answer.prompt_tokens for answer in answers), computed[name]]
            cells += [f"{computed[name] / computed[ROUND_ROBIN]:.2f}x", *times_to_first_token(answers)]
            print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
