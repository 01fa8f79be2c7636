"""The operator's resident memory when idle, in its own pod on a real node, beside a bare interpreter's there.

The figures are the kernel's, from /proc inside the pod. The operator holds its lease and has listed all that
it watches, and there is no job. It needs Linux and root, as the e2e tests do.
"""

import argparse
import os
import platform
import re
import sys
import time

from tests.harness import isolation
from tests.harness.installation import NAME, NAMESPACE, install_operator, operator_log, operator_pods
from tests.harness.node_cluster import NodeCluster
from tests.harness.waiting import eventually

GOAL_MIB = 80
BARE = "print(open('/proc/self/status').read())"


def in_pod(cluster: NodeCluster, *command: str) -> str:
    return cluster.kubectl("exec", "-n", NAMESPACE, f"deployment/{NAME}", "--", *command).stdout


def mib(status: str, field: str) -> float:
    return int(re.findall(rf"^{field}:\s+(\d+) kB$", status, re.MULTILINE)[0]) / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--idle-seconds", type=int, default=75, help="the default outlasts every watch and a token's reload"
    )
    options = parser.parse_args()
    isolation.isolate_environment()
    NodeCluster.download_images()
    with NodeCluster() as cluster:
        install_operator(cluster, cluster.import_operator_image())
        # A standby is ready too, and has no caches.
        eventually(lambda: "reconciling" in operator_log(cluster), 60, what="the operator to lead")
        time.sleep(options.idle_seconds)
        operator = in_pod(cluster, "cat", "/proc/1/status")
        bare = in_pod(cluster, "python", "-c", BARE)
        if "operator" not in in_pod(cluster, "cat", "/proc/1/cmdline").split("\0"):
            sys.exit("the pod's first process is not the operator")
        if operator_pods(cluster)[0]["status"]["containerStatuses"][0]["restartCount"]:
            sys.exit(f"the operator restarted\n{operator_log(cluster)}")
        python = in_pod(cluster, "python", "--version").strip()

    resident = mib(operator, "VmRSS")
    baseline = mib(bare, "VmRSS")
    print(f"{python}, idle for {options.idle_seconds} s, {os.cpu_count()} {platform.machine()} cores")
    print(f"  bare interpreter RSS {baseline:.1f} MiB")
    ratio = f"{resident / baseline:.1f} times bare"
    goal = f"goal {GOAL_MIB} MiB {'met' if resident <= GOAL_MIB else 'MISSED'}"
    print(f"  operator         RSS {resident:.1f} MiB (peak {mib(operator, 'VmHWM'):.1f}), {ratio}; {goal}")


if __name__ == "__main__":
    main()
