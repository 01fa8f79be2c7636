"""How much later `slipway run --containers` shows a first line than a bare `run` of the same image does.

Each round times both, in an order that alternates, from the start of the command until its first line from
the container is read. One round that is not counted warms the caches. It needs root, as the tests do.
"""

import argparse
import json
import os
import platform
import statistics
import time

from tests.builders import job
from tests.harness import engines, isolation
from tests.local.containers.desk import BUSYBOX, once, read_until, write_small_images

GOAL_MS = 500
FIRST_LINE = "entry point: default"


def milliseconds_to_first_line(user: engines.EngineUser, command: list[str]) -> float:
    started = time.perf_counter()
    with user.start(*command) as process:
        read_until(process, FIRST_LINE)
        elapsed = time.perf_counter() - started
        process.communicate()
    return elapsed * 1000


def compare(user: engines.EngineUser, rounds: int) -> None:
    (user.home / "job.json").write_text(json.dumps(job(Master=once())))
    commands = [[user.engine, "run", "--rm", BUSYBOX], ["slipway", "run", "--containers", "job.json"]]
    times: dict[str, list[float]] = {" ".join(command): [] for command in commands}
    for command in commands:
        milliseconds_to_first_line(user, command)
    for _ in range(rounds):
        commands.reverse()
        for command in commands:
            times[" ".join(command)].append(milliseconds_to_first_line(user, command))
    for name, samples in times.items():
        median = statistics.median(samples)
        print(f"  {name:36} median {median:4.0f} ms ({min(samples):.0f} to {max(samples):.0f})")
    bare, ours = map(statistics.median, times.values())
    verdict = "met" if ours - bare <= GOAL_MS else "MISSED"
    print(f"  {ours - bare:.0f} ms later, {ours / bare:.1f} times bare; goal {GOAL_MS} ms {verdict}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=15)
    parser.add_argument("--engine", choices=["podman", "rootless_podman", "docker"], default="podman")
    options = parser.parse_args()
    isolation.isolate_environment()
    engines.install_podman()
    print(
        f"{options.engine}, {options.rounds} rounds, {os.cpu_count()} {platform.machine()} cores", flush=True
    )
    with engines.EngineMachine() as machine:
        user = getattr(machine, options.engine)()
        for archive in write_small_images(machine.folder):
            user.load(archive)
        compare(user, options.rounds)


if __name__ == "__main__":
    main()
