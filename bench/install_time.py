"""From `slipway install` on an empty cluster to a ready operator, beside a bare Deployment of the same image.

The image is on the node already. Each run starts with no CRD, and includes the command's own start.
The baseline is the time that Kubernetes alone needs to make one pod available. It needs Linux and root, as
the e2e tests do.
"""

import argparse
import os
import platform
import statistics
import time

from tests.harness import isolation
from tests.harness.installation import empty, slipway
from tests.harness.node_cluster import NodeCluster

GOAL_SECONDS = 15


def install(cluster: NodeCluster, image: str) -> float:
    start = time.monotonic()
    slipway(cluster, "install", "--image", image)
    seconds = time.monotonic() - start
    empty(cluster)
    return seconds


def bare_deployment(cluster: NodeCluster, image: str) -> float:
    start = time.monotonic()
    cluster.kubectl("create", "deployment", "bare", f"--image={image}", "--", "sleep", "600")
    cluster.kubectl("rollout", "status", "deployment/bare")
    seconds = time.monotonic() - start
    cluster.kubectl("delete", "deployment/bare")
    return seconds


def summary(runs: list[float]) -> str:
    return f"median {statistics.median(runs):.1f} s ({min(runs):.1f} to {max(runs):.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    options = parser.parse_args()
    isolation.isolate_environment()
    NodeCluster.download_images()
    with NodeCluster() as cluster:
        image = cluster.import_operator_image()
        pairs = [(install(cluster, image), bare_deployment(cluster, image)) for _ in range(options.runs)]

    ours, bare = map(list, zip(*pairs, strict=True))
    print(f"{options.runs} runs, {os.cpu_count()} {platform.machine()} cores, load {os.getloadavg()[0]:.1f}")
    print(f"  bare Deployment {summary(bare)}")
    goal = f"goal {GOAL_SECONDS} s {'met' if statistics.median(ours) < GOAL_SECONDS else 'MISSED'}"
    print(f"  slipway install {summary(ours)}; {goal}")


if __name__ == "__main__":
    main()
