"""What the batcher gains on a real model: python -m bench.batcher

One scikit-learn forest, on the unmodified `kserve` package, is served twice by `slipway run`: with no
gateway, and behind the batcher. The two take turns. Callers send one image at a time, and check each answer.
"""

import argparse
import asyncio
import json
import re
import statistics
import time
from pathlib import Path

import aiohttp

from tests.harness import environments, isolation
from tests.harness.commands import run
from tests.harness.daemons import Daemons
from tests.harness.services import service

TRAIN = """
import json, joblib
from sklearn.datasets import load_digits
from sklearn.ensemble import RandomForestClassifier

images, digits = load_digits(return_X_y=True)
forest = RandomForestClassifier(random_state=0).fit(images, digits)
joblib.dump(forest, "forest.joblib")
print(json.dumps(list(zip(images.tolist(), forest.predict(images).tolist()))))
"""
SERVE = """
import joblib, kserve

class Forest(kserve.Model):
    def predict(self, payload, headers=None):
        return {"predictions": forest.predict(payload["instances"]).tolist()}

forest = joblib.load(FOREST)
model = Forest("digits")
model.ready = True
kserve.ModelServer(enable_grpc=False, enable_latency_logging=False).start([model])
"""
CALLERS = (1, 32, 200)


def manifests(python: Path, folder: Path, batcher: dict[str, int]) -> dict[str, object]:
    program = SERVE.replace("FOREST", repr(str(folder / "forest.joblib")))
    command = [str(python), "-c", program, "--http_port=8080"]
    probe = {"tcpSocket": {"port": 8080}, "periodSeconds": 1}
    containers = [
        {"name": "kserve-container", "image": "unused", "command": command, "readinessProbe": probe}
    ]
    services = [
        service("plain", predictor={"containers": containers}),
        service("batched", predictor={"containers": containers, "batcher": batcher}),
    ]
    return {"apiVersion": "v1", "kind": "List", "items": services}


async def measure(url: str, samples: list, callers: int, seconds: float) -> tuple[float, float]:
    """Return the answers a second, and their median wait in milliseconds."""
    waits: list[float] = []
    start = time.perf_counter()

    async def call(session: aiohttp.ClientSession, index: int) -> None:
        while (sent := time.perf_counter()) < start + seconds:
            image, digit = samples[index % len(samples)]
            async with session.post(f"{url}/v1/models/digits:predict", json={"instances": [image]}) as answer:
                if (await answer.json()).get("predictions") != [digit]:
                    raise RuntimeError(f"a wrong answer: {await answer.text()}")
            waits.append(time.perf_counter() - sent)
            index += callers

    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(call(session, index) for index in range(callers)))
    return len(waits) / (time.perf_counter() - start), 1000 * statistics.median(waits)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--max-batch-size", type=int, default=32)
    parser.add_argument("--max-latency", type=int, default=5, help="in milliseconds")
    parser.add_argument("--seconds", type=float, default=4, help="of each turn")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    batcher = {"maxBatchSize": options.max_batch_size, "maxLatency": options.max_latency}

    isolation.isolate_environment()
    python = environments.kserve_with_scikit_learn()
    isolation.isolate_network()
    with Daemons() as daemons:
        samples = json.loads(run(python, "-c", TRAIN, cwd=daemons.folder).stdout)
        (daemons.folder / "models.yaml").write_text(json.dumps(manifests(python, daemons.folder, batcher)))
        daemons.start("run", "slipway", "run", "--processes", "models.yaml")

        def urls() -> dict[str, str]:
            return dict(re.findall(r"^Ready: (\S+) (\S+)$", (daemons.folder / "run.log").read_text(), re.M))

        daemons.wait_until(lambda: len(urls()) == 2, "both services")
        served = urls()
        print(f"A forest of 100 trees, {json.dumps(batcher)}, the median of {options.rounds} rounds\n")
        print("| Callers | Answers/s, plain | Batched | Gain | Median wait in ms, plain | Batched |")
        print("|---|---|---|---|---|---|")
        for callers in CALLERS:
            turns: dict[str, list[tuple[float, float]]] = {name: [] for name in served}
            for _ in range(options.rounds):
                for name, url in served.items():
                    turns[name].append(asyncio.run(measure(url, samples, callers, options.seconds)))
            plain_rate, plain_wait = map(statistics.median, zip(*turns["plain"], strict=True))
            rate, wait = map(statistics.median, zip(*turns["batched"], strict=True))
            rates = f"{plain_rate:.0f} | {rate:.0f} | {rate / plain_rate:.2f}x"
            print(f"| {callers} | {rates} | {plain_wait:.1f} | {wait:.1f} |", flush=True)


if __name__ == "__main__":
    main()
