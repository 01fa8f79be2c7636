"""Node objects with pretended GPUs, and a thread that does their kubelets' routine work.

It keeps the nodes alive, reports each pod that a scheduler has bound as running, and lets deleted pods go.
How a pod ends is left to the test.
"""

import json
import ssl
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from typing import Any, Self

from tests.builders import running
from tests.harness.control_plane import ControlPlane

GPU = "nvidia.com/gpu"
_LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-node-lease/leases"
_HEARTBEAT_SECONDS = 10


class PretendedNodes:
    """Runs for the length of a `with` block. The nodes are `node-0` and so on, two to a `rack`."""

    def __init__(self, plane: ControlPlane, count: int, gpus: int) -> None:
        self._plane = plane
        self._names = [f"node-{number}" for number in range(count)]
        self._room = {"cpu": "16", "memory": "64Gi", "pods": "110", GPU: str(gpus)}
        self._context = ssl.create_default_context(cafile=plane.ca_file)
        self._ending = threading.Event()
        # While this is true, bound pods stay Pending, as they do while their images are pulled.
        self.pulling = False
        # The namespace and name of every pod that has had a node.
        self.ever_bound: set[tuple[str, str]] = set()

    def __enter__(self) -> Self:
        for number, name in enumerate(self._names):
            labels = {"kubernetes.io/hostname": name, "rack": str(number // 2)}
            ready = {"type": "Ready", "status": "True"}
            status = {"capacity": self._room, "allocatable": self._room, "conditions": [ready]}
            self._ask(
                "POST", "/api/v1/nodes", {"metadata": {"name": name, "labels": labels}, "status": status}
            )
            self._ask("POST", _LEASES, {"metadata": {"name": name}})
        self._pool = ThreadPoolExecutor(1)
        self._work = self._pool.submit(self._run)
        return self

    def __exit__(self, *_: object) -> None:
        self._ending.set()
        self._pool.shutdown()
        self._work.result()

    def _run(self) -> None:
        heartbeat_due = 0.0
        while not self._ending.wait(0.3):
            if time.monotonic() >= heartbeat_due:
                heartbeat_due = time.monotonic() + _HEARTBEAT_SECONDS
                now = datetime.now(UTC).isoformat(timespec="microseconds")
                for name in self._names:
                    self._ask("PATCH", f"{_LEASES}/{name}", {"spec": {"renewTime": now}})
            for pod in self._ask("GET", "/api/v1/pods?fieldSelector=spec.nodeName!=")["items"]:
                try:
                    self._tend(pod)
                except urllib.error.HTTPError as error:
                    error.close()
                    has_changed_or_gone = error.code in (404, 409)
                    if not has_changed_or_gone:
                        raise

    def _tend(self, pod: Any) -> None:
        metadata = pod["metadata"]
        self.ever_bound.add((metadata["namespace"], metadata["name"]))
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        version = {"resourceVersion": metadata["resourceVersion"]}
        if "deletionTimestamp" in metadata:
            self._ask("DELETE", path, {"gracePeriodSeconds": 0, "preconditions": version})
        elif pod["status"]["phase"] == "Pending" and not self.pulling:
            status = running(pod["spec"]["containers"][0]["name"])
            self._ask("PATCH", f"{path}/status", {"metadata": version, "status": status})
        elif pod["status"]["phase"] == "Running" and pod["spec"].get("activeDeadlineSeconds"):
            status = {"phase": "Failed", "reason": "DeadlineExceeded"}
            self._ask("PATCH", f"{path}/status", {"metadata": version, "status": status})

    def _ask(self, method: str, path: str, body: object = None) -> Any:
        content = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._plane.token}", "Content-Type": content}
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._plane.url + path, data, headers, method=method)
        with urllib.request.urlopen(request, context=self._context, timeout=60) as response:
            return json.load(response)
