"""From pressing Enter after an edit until the program's first line is on the screen, on the test node.

Every contender runs the same image, and begins with its last run still on the cluster, as after a real edit.
The bare pod has its program in its command. kubectl creates it, and its log is then asked for every 20 ms
with no new process, which no user could better. Removing its last run is not timed.
Slipway sends the folder and replaces its last run within the time. The SDK sends one function.

The kubelet looks at its containers once a second, so each round begins after a random part of a second.
"""

import argparse
import json
import os
import random
import ssl
import statistics
import subprocess
import sys
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Callable
from functools import partial
from pathlib import Path

from tests.harness import downloads, environments, images, isolation
from tests.harness.installation import install_operator
from tests.harness.node_cluster import NodeCluster
from tests.harness.users import editor_of
from tests.harness.waiting import eventually

GOAL_SECONDS = 1.5
NAMESPACE = "bench"
BARE = "a bare pod"
SDK = "Kubeflow SDK's train"
# A runtime with no torchrun in its command's way, so that no contender waits for PyTorch to be imported.
SDK_RUNTIME = "jax-distributed"
SDK_PROGRAM = """
from kubeflow.common.types import KubernetesBackendConfig
from kubeflow.trainer import CustomTrainer, TrainerClient, options


def train():
    print("{line}", flush=True)


client = TrainerClient(KubernetesBackendConfig(namespace="{namespace}"))
# The SDK saves the function in the working folder, which this image lets only root write to.
pod = options.PodTemplatePatch(spec=options.PodSpecPatch(security_context={{"runAsUser": 0}}))
node = options.ReplicatedJobPatch("node", options.JobTemplatePatch(spec=options.JobSpecPatch(pod)))
job_set = options.JobSetTemplatePatch(spec=options.JobSetSpecPatch([node]))
as_root = options.RuntimePatch(options.TrainingRuntimeSpecPatch(job_set))
trainer = CustomTrainer(func=train, image="{image}")
name = client.train(runtime=client.get_runtime("{runtime}"), trainer=trainer, options=[as_root])
client.wait_for_job_status(name, {{"Running", "Complete"}}, polling_interval=1)
for line in client.get_job_logs(name, follow=True):
    print(line, flush=True)
"""


class Contenders:
    """Each method edits a program so that it prints `line`, runs it, and returns the seconds until it has."""

    def __init__(self, cluster: NodeCluster, image: str, scratch: Path) -> None:
        self._cluster = cluster
        self._image = image
        self._scratch = scratch
        self._env = editor_of(cluster, NAMESPACE, scratch)

    def bare_pod(self, line: str) -> float:
        self._cluster.kubectl("-n", NAMESPACE, "delete", "pod", "bare", "--ignore-not-found")
        user = json.loads(Path(self._env["KUBECONFIG"]).read_text())["users"][0]["user"]
        request = urllib.request.Request(
            f"{self._cluster.url}/api/v1/namespaces/{NAMESPACE}/pods/bare/log",
            headers={"Authorization": f"Bearer {user['token']}"},
        )
        context = ssl.create_default_context(cafile=self._cluster.ca_file)

        def has_printed() -> bool:
            try:
                with urllib.request.urlopen(request, context=context) as response:
                    return line in response.read().decode()
            except urllib.error.HTTPError:
                return False

        command = ["kubectl", "run", "bare", f"--image={self._image}", "--restart=Never", "--command", "--"]
        started = time.perf_counter()
        subprocess.run(
            [*command, "python", "-c", f"print('{line}')"], env=self._env, check=True, capture_output=True
        )
        eventually(has_printed, 120, interval=0.02)
        return time.perf_counter() - started

    def slipway(self, name: str, data_bytes: int, command: list[str], line: str) -> float:
        folder = self._scratch / name
        folder.mkdir(exist_ok=True)
        (folder / "data.bin").write_bytes(random.Random(0).randbytes(data_bytes))
        (folder / "train.py").write_text(f"print('{line}')")
        return self._until(
            line, ["slipway", "run", "--cluster", "--image", self._image, "--", *command], folder
        )

    def sdk(self, line: str) -> float:
        program = SDK_PROGRAM.format(line=line, namespace=NAMESPACE, image=self._image, runtime=SDK_RUNTIME)
        (self._scratch / "sdk.py").write_text(program)
        return self._until(line, [str(environments.trainer_python()), "sdk.py"], self._scratch)

    def _until(self, line: str, command: list[str], folder: Path) -> float:
        seconds = None
        output = []
        started = time.perf_counter()
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        with subprocess.Popen(command, cwd=folder, env=self._env, text=True, **pipes) as process:
            for text in process.stdout:
                output.append(text)
                if seconds is None and text.rstrip().endswith(line):
                    seconds = time.perf_counter() - started
        if seconds is None or process.returncode:
            sys.exit(f"{command[0]} did not print its line and succeed:\n{''.join(output)}")
        return seconds


def compare(timers: dict[str, Callable[[str], float]], rounds: int) -> None:
    names = list(timers)
    times: dict[str, list[float]] = {name: [] for name in names}
    # The first round is not counted. It warms the caches, and leaves each contender a last run.
    for turn in range(rounds + 1):
        first = turn % len(names)
        for name in names[first:] + names[:first]:
            time.sleep(1 + random.random())
            times[name].append(timers[name](f"edit number {turn}"))
    bare = statistics.median(times[BARE][1:])
    for name, (_, *samples) in times.items():
        median = statistics.median(samples)
        text = f"  {name:44} median {median:4.2f} s ({min(samples):.2f} to {max(samples):.2f})"
        if name != BARE:
            text += f", {median - bare:+.2f} s, {median / bare:.1f} times bare"
        if name not in (BARE, SDK):
            text += f"; goal +{GOAL_SECONDS} s {'met' if median - bare <= GOAL_SECONDS else 'MISSED'}"
        print(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=11)
    options = parser.parse_args()
    environments.trainer_python()
    NodeCluster.download_images()
    downloads.control_plane_programs()
    images.build_kubectl_stage()
    isolation.isolate_environment()
    # An installed package has its byte code, so a checkout must be allowed to save its own.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with NodeCluster() as cluster, tempfile.TemporaryDirectory() as scratch:
        image = cluster.import_operator_image()
        install_operator(cluster, image)
        # So that the garbage collector knows the new kinds at once.
        cluster.restart_controller_manager()
        cluster.kubectl("create", "namespace", NAMESPACE)
        cluster.kubectl("-n", NAMESPACE, "wait", "--for=create", "serviceaccount/default", "--timeout=60s")
        contenders = Contenders(cluster, image, Path(scratch))
        python = ["python", "train.py"]
        # Any command but Python's own has the folder unpacked by an init container.
        other = ["env", *python]
        print(f"{options.rounds} rounds, {os.cpu_count()} cores", flush=True)
        timers = {
            BARE: contenders.bare_pod,
            "slipway run, python, 100 kB": partial(contenders.slipway, "small", 100_000, python),
            "slipway run, python, 5 MB": partial(contenders.slipway, "large", 5_000_000, python),
            "slipway run, another command, 100 kB": partial(contenders.slipway, "other", 100_000, other),
            SDK: contenders.sdk,
        }
        compare(timers, options.rounds)


if __name__ == "__main__":
    main()
