"""How long after its pod is ready a sleeping model answers the request that woke it. Needs root, as e2e does.

Each round puts the model at zero and sends one request. A watch on the pods notes when Kubernetes says that
the new one is ready, and another when its EndpointSlice does. The gateway probes the pod itself, so it may
answer before either, which gives a negative time.
For comparison, a plain Service before the same pod is dialled until it answers.
"""

import argparse
import json
import os
import platform
import statistics
import subprocess
import threading
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from slipway.kube.objects import Json
from tests.e2e.project import Project
from tests.e2e.traffic.chat_service import AUTH, ChatService, is_ready
from tests.harness import downloads, images, isolation
from tests.harness.installation import install_operator
from tests.harness.node_cluster import NodeCluster
from tests.harness.waiting import eventually

GOAL_MS = 300
PLAIN_SERVICE = {
    "apiVersion": "v1",
    "kind": "Service",
    "metadata": {"name": "plain"},
    "spec": {"selector": {"app": "isvc.chat-predictor"}, "ports": [{"port": 80, "targetPort": 8080}]},
}


class Round(NamedTuple):
    """Milliseconds."""

    request_to_pod: float
    request_to_ready: float
    ready_to_answer: float
    slice_to_answer: float
    ready_to_plain_answer: float


def lists_a_ready_pod(endpoint_slice: Json) -> bool:
    return any(each["conditions"].get("ready") for each in endpoint_slice.get("endpoints") or ())


class ReadyTimes:
    """When the latest of some objects appeared, and when one was next seen to be ready."""

    def __init__(
        self, project: Project, collection: str, selector: str, test: Callable[[Json], bool]
    ) -> None:
        self._test = test
        self.created = 0.0
        self.ready = 0.0
        path = f"{collection}?watch=true&labelSelector={selector}"
        self._watch = subprocess.Popen(
            ["kubectl", "get", f"--raw={path}"], stdout=subprocess.PIPE, env=project.cluster.env
        )
        threading.Thread(target=self._follow, daemon=True).start()

    def close(self) -> None:
        self._watch.kill()

    def _follow(self) -> None:
        for line in self._watch.stdout:
            now = time.monotonic()
            event = json.loads(line)
            if event["type"] == "ADDED":
                self.created = now
                self.ready = 0
            if self._test(event["object"]) and not self.ready:
                self.ready = now


def time_of_first_answer(url: str) -> float:
    deadline = time.monotonic() + 120
    while time.monotonic() < deadline:
        try:
            urllib.request.urlopen(url, timeout=0.05).close()
        except urllib.error.HTTPError:
            # A guard's 401 is an answer too.
            return time.monotonic()
        except OSError:
            time.sleep(0.01)
        else:
            return time.monotonic()
    raise SystemExit(f"{url} never answered")


def measure(chat: ChatService, rounds: int, with_auth: bool) -> list[Round]:
    project = chat.project
    token = chat.grant()
    chat.apply(annotations=AUTH if with_auth else {}, minReplicas=0, maxReplicas=1)
    PLAIN_SERVICE["spec"]["ports"][0]["targetPort"] = 8443 if with_auth else 8080
    project.apply(PLAIN_SERVICE)
    chat.wait_until_ready()
    caller = chat.through_service(token)
    plain_url = f"{project.url('plain')}/healthy"
    eventually(lambda: "slipway.dev/gateway" in chat.get("service/chat-predictor")["spec"]["selector"], 120)

    def is_at_zero() -> bool:
        # The gateway may not have heard yet that its minimum is now zero.
        if chat.replicas():
            project.kubectl("scale", "deployment/chat-predictor", "--replicas=0")
        return not chat.pods()

    results = []
    namespace = f"namespaces/{project.namespace}"
    times = ReadyTimes(project, f"/api/v1/{namespace}/pods", "component=predictor", is_ready)
    slices = ReadyTimes(
        project,
        f"/apis/discovery.k8s.io/v1/{namespace}/endpointslices",
        "kubernetes.io/service-name=chat-predictor-pods",
        lists_a_ready_pod,
    )
    try:
        for _ in range(rounds):
            eventually(is_at_zero, 120, interval=0.5)
            slices.ready = 0
            with ThreadPoolExecutor() as threads:
                plain = threads.submit(time_of_first_answer, plain_url)
                outcome = caller.ask()
            if not outcome.version:
                raise SystemExit(f"the request failed: {outcome}")
            ready = eventually(lambda: times.ready)
            answered = outcome.started + outcome.seconds
            spans = (
                times.created - outcome.started,
                ready - outcome.started,
                answered - ready,
                answered - eventually(lambda: slices.ready),
                plain.result() - ready,
            )
            results.append(Round(*(1000 * span for span in spans)))
    finally:
        times.close()
        slices.close()
    return results


def report(results: list[Round]) -> None:
    titles = (
        "from the request to a new pod",
        "from the request to its readiness",
        "from its readiness to the answer",
        "from its EndpointSlice to the answer",
        "from its readiness, by a Service",
    )
    for title, samples in zip(titles, zip(*results, strict=True), strict=True):
        median = statistics.median(samples)
        print(f"  {title:36} median {median:5.0f} ms ({min(samples):.0f} to {max(samples):.0f})")
    in_time = sum(each.ready_to_answer <= GOAL_MS for each in results)
    print(f"  goal of {GOAL_MS} ms after readiness: met in {in_time} of {len(results)} rounds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--auth", action="store_true", help="check tokens, in the gateway and in a guard")
    options = parser.parse_args()
    isolation.isolate_environment()
    NodeCluster.download_images()
    downloads.control_plane_programs()
    images.build_kubectl_stage()
    print(f"{options.rounds} rounds, {os.cpu_count()} {platform.machine()} cores", flush=True)
    with NodeCluster() as node:
        image = node.import_operator_image()
        install_operator(node, image)
        folder = node.folder / "stand-in"
        folder.mkdir()
        report(
            measure(ChatService(Project(node, "default"), node, image, folder), options.rounds, options.auth)
        )


if __name__ == "__main__":
    main()
