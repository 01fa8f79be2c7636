"""How long `slipway --help` takes, and how long `slipway run` takes to start its first replica.

Each round times both and a bare interpreter, in an order that rotates. A replica prints its own clock, so
the time to start it includes that of `date` itself. One round that is not counted warms the caches.
"""

import argparse
import json
import os
import platform
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.harness import isolation
from tests.harness.commands import run

BARE = "python -c pass"
HELP = "slipway --help"
FIRST_REPLICA = "slipway run, to its first replica"
GOALS_MS = {HELP: 150, FIRST_REPLICA: 500}


def write_job(folder: Path) -> Path:
    container = {"name": "pytorch", "image": "debian", "command": ["date", "+clock=%s.%N"]}
    role = {"replicas": 1, "restartPolicy": "Never", "template": {"spec": {"containers": [container]}}}
    job = {
        "apiVersion": "kubeflow.org/v1",
        "kind": "PyTorchJob",
        "metadata": {"name": "clock"},
        "spec": {"pytorchReplicaSpecs": {"Master": role, "Worker": role}},
    }
    file = folder / "clock.json"
    file.write_text(json.dumps(job))
    return file


def seconds_to_exit(*command: str) -> float:
    started = time.perf_counter()
    run(*command)
    return time.perf_counter() - started


def seconds_to_first_replica(job: Path) -> float:
    started = time.time()
    output = run("slipway", "run", job, cwd=job.parent).stdout
    clocks = re.findall(r"clock=(\d+\.\d+)", output)
    if not clocks:
        sys.exit(f"no replica printed its clock; this needs a `date` that knows %N\n{output}")
    return min(map(float, clocks)) - started


def compare(timers: dict[str, Callable[[], float]], rounds: int) -> None:
    for timer in timers.values():
        timer()
    names = list(timers)
    times: dict[str, list[float]] = {name: [] for name in names}
    for turn in range(rounds):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            times[name].append(timers[name]() * 1000)

    bare = statistics.median(times[BARE])
    for name, samples in times.items():
        median = statistics.median(samples)
        line = f"  {name:34} median {median:4.0f} ms ({min(samples):.0f} to {max(samples):.0f})"
        if goal := GOALS_MS.get(name):
            verdict = "met" if median <= goal else "MISSED"
            line += f", {median / bare:.1f} times bare; goal {goal} ms {verdict}"
        print(line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=21)
    options = parser.parse_args()
    isolation.isolate_environment()
    isolation.isolate_network()
    # An installed package has its byte code, so a checkout must be allowed to save its own.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    machine = f"{os.cpu_count()} {platform.machine()} cores"
    print(f"Python {platform.python_version()}, {options.rounds} rounds, {machine}", flush=True)
    with tempfile.TemporaryDirectory() as scratch:
        timers: dict[str, Callable[[], float]] = {
            BARE: partial(seconds_to_exit, sys.executable, "-c", "pass"),
            HELP: partial(seconds_to_exit, "slipway", "--help"),
            FIRST_REPLICA: partial(seconds_to_first_replica, write_job(Path(scratch))),
        }
        compare(timers, options.rounds)


if __name__ == "__main__":
    main()
