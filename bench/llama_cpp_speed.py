"""Tokens a second from the llama-cpp runtime and from our own model server: python -m bench.llama_cpp_speed

All serve SmolLM2-135M-Instruct on the CPU, with the same threads, and take turns as in bench.serving_speed.
llama.cpp gets the weights in float32, as our server does, and also quantized.

conda-forge's build for x86-64 uses no vector instructions past SSE3. Give --programs to measure another.
"""

import argparse
import os
import statistics
import sys
from pathlib import Path

from bench.serving_speed import CLIENTS, is_ready, measure
from slipway.serving.catalog import cluster_runtimes
from tests.harness import isolation, llama_cpp, models
from tests.harness.daemons import Daemons, free_port

OURS = "slipway-transformers, float32"
QUANTIZATIONS = ("F32", "Q8_0", "Q4_0")


def commands(model: Path, threads: int) -> dict[str, list[object]]:
    (runtime,) = (each for each in cluster_runtimes({}) if each["metadata"]["name"] == "llama-cpp")
    launcher = runtime["spec"]["containers"][0]["command"]
    # Each round repeats its prompts, and our server keeps none as short as these.
    flags = [f"--threads={threads}", "--no-cache-prompt", "--device=none"]
    servers = {OURS: [sys.executable, "-m", "slipway.runtime", f"--model={model}", "--device=cpu"]}
    for name in QUANTIZATIONS:
        servers[f"llama-cpp, {name}"] = [*launcher, f"--model={llama_cpp.smollm(name)}", *flags]
    return servers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=os.path.abspath, help="a folder with llama-server")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=32, help="in each answer")
    parser.add_argument("--rounds", type=int, default=5)
    options = parser.parse_args()

    isolation.isolate_environment()
    model = models.smollm()
    servers = commands(model, options.threads)
    path = f"{options.programs or llama_cpp.programs()}:{os.environ['PATH']}"
    isolation.isolate_network()
    env = os.environ | {"OMP_NUM_THREADS": str(options.threads), "PATH": path}
    with Daemons() as daemons:
        urls = {}
        for name, command in servers.items():
            port = free_port()
            daemons.start(name, *command, "--host=127.0.0.1", f"--port={port}", env=env)
            urls[name] = f"http://127.0.0.1:{port}"
        daemons.wait_until(lambda: all(map(is_ready, urls.values())), "the servers")
        print(
            f"{models.SMOLLM}, {options.programs or llama_cpp.PACKAGE}, threads: {options.threads}, ", end=""
        )
        print(f"{options.tokens} tokens an answer, {options.rounds} rounds\n")
        print("| Clients | Server | Tokens/s, median | Range | Against our server |\n|---|---|---|---|---|")
        for clients in CLIENTS:
            speeds = measure(urls, model, clients, options.tokens, options.rounds)
            for name, rounds in speeds.items():
                median = statistics.median(rounds)
                spread = f"{min(rounds):.1f} to {max(rounds):.1f}"
                ratio = median / statistics.median(speeds[OURS])
                print(f"| {clients} | {name} | {median:.1f} | {spread} | {ratio:.2f}x |", flush=True)


if __name__ == "__main__":
    main()
