"""How soon a TrainJob's program prints its first line, here and under the Kubeflow SDK's local backend.

Both run the same function under torchrun. The SDK makes an environment for every job and installs PyTorch in
it; its wheels are downloaded beforehand, so the network is not counted. It runs one node, having no way to
run two. Slipway runs two, in the environment that it was started from.
"""

import argparse
import json
import platform
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path

from tests.builders import train_job
from tests.harness import environments, isolation
from tests.harness.cache import cached
from tests.harness.commands import run

TORCH = "torch==2.13.0"
GOAL = 10
SDK_PROGRAM = f"""
import sys

from kubeflow.trainer import CustomTrainer, LocalProcessBackendConfig, TrainerClient


def train():
    import time

    print(f"clock={{time.time()}}")


client = TrainerClient(backend_config=LocalProcessBackendConfig())
offline = {{"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": sys.argv[1]}}
trainer = CustomTrainer(func=train, num_nodes=2, packages_to_install=["{TORCH}"], env=offline)
name = client.train(runtime=client.get_runtime("torch-distributed"), trainer=trainer)
print(*client.get_job_logs(name, follow=True), sep="\\n")
"""


def seconds_to_first_line(*command: object, **options: object) -> float:
    started = time.time()
    output = run(*command, timeout=1800, **options).stdout
    clocks = re.findall(r"clock=(\d+\.\d+)", output)
    if not clocks:
        sys.exit(f"the program printed nothing:\n{output}")
    return min(map(float, clocks)) - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    python = environments.trainer_python()
    wheels = cached(
        "torch-wheels",
        (TORCH, platform.machine(), sys.version_info[:2]),
        lambda folder: run(sys.executable, "-m", "pip", "download", "-d", folder, TORCH, "pip", timeout=1800),
    )
    isolation.isolate_environment()
    isolation.isolate_network()
    command = ["torchrun", "--no-python", "python", "-c", "import time; print(f'clock={time.time()}')"]
    ours = []
    theirs = []
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sdk.py").write_text(SDK_PROGRAM)
        Path(scratch, "job.json").write_text(
            json.dumps(train_job("torch-distributed", numNodes=2, command=command))
        )
        for _ in range(options.rounds):
            theirs.append(seconds_to_first_line(python, "sdk.py", wheels, cwd=scratch))
            ours.append(seconds_to_first_line("slipway", "run", "job.json", cwd=scratch))
    for name, samples in (("Kubeflow SDK, 1 node", theirs), ("slipway run, 2 nodes", ours)):
        print(
            f"  {name}: median {statistics.median(samples):.1f} s ({min(samples):.1f} to {max(samples):.1f})"
        )
    ratio = statistics.median(theirs) / statistics.median(ours)
    print(f"  {ratio:.0f} times sooner; goal {GOAL} {'met' if ratio >= GOAL else 'MISSED'}")


if __name__ == "__main__":
    main()
