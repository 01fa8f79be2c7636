"""One test's namespace, used as a person would use it: through kubectl and the slipway command."""

import json
import subprocess
import urllib.request
from dataclasses import dataclass
from typing import Any

from tests.harness.cluster import Cluster
from tests.harness.commands import run
from tests.harness.object_stores import accepts_connections
from tests.harness.waiting import eventually

# Long enough for an existing cluster to pull the stock PyTorch image.
PATIENCE = 420


def stream(*documents: object) -> str:
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": documents})


@dataclass(frozen=True)
class Project:
    """A namespace on a cluster that runs pods, with the commands and the waits that tests use in it."""

    cluster: Cluster
    namespace: str

    def kubectl(self, *args: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.cluster.kubectl("-n", self.namespace, *args, **options)

    def apply(self, *documents: object) -> None:
        self.kubectl("apply", "-f", "-", input=stream(*documents))

    def slipway(self, *args: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return run("slipway", *args, "-n", self.namespace, env=self.cluster.env, timeout=PATIENCE, **options)

    def pods(self, job: str) -> dict[str, Any]:
        found = self.cluster.get("pods", "-n", self.namespace, "-l", f"training.kubeflow.org/job-name={job}")
        return {pod["metadata"]["name"]: pod for pod in found["items"]}

    def conditions(self, job: str) -> set[str]:
        status = self.cluster.get(f"pytorchjob/{job}", "-n", self.namespace).get("status", {})
        return {each["type"] for each in status.get("conditions", []) if each["status"] == "True"}

    def tell_to_finish(self, pod: str) -> None:
        """Ends a replica that runs `jobs.UNTIL_TOLD`."""
        # The container may end, and take `touch` with it, before kubectl has its exit code.
        self.kubectl("exec", pod, "-c", "pytorch", "--", "touch", "/tmp/finish", check=False)

    def outcome(self, job: str) -> str:
        """Waits for the job to end."""
        (ending,) = eventually(
            lambda: self.conditions(job) & {"Succeeded", "Failed"}, PATIENCE, interval=1, what=f"{job} to end"
        )
        return ending

    def status(self, service: str) -> dict[str, Any]:
        return self.cluster.get(f"inferenceservice/{service}", "-n", self.namespace).get("status", {})

    def readiness(self, service: str, status: str, reason: str = "") -> dict[str, str]:
        """Waits until the service's Ready condition is that, and returns it."""

        def reached() -> dict[str, str]:
            conditions = self.status(service).get("conditions", [])
            ready = next((each for each in conditions if each["type"] == "Ready"), {})
            assert (ready.get("status"), ready.get("reason", "")) == (status, reason), ready
            return ready

        return eventually(reached, 240, interval=0.5)

    def url(self, name: str) -> str:
        """A Service's own address, once it leads somewhere: kube-proxy hears of a ready pod a moment late."""
        address = self.cluster.get(f"service/{name}", "-n", self.namespace)["spec"]["clusterIP"]
        eventually(lambda: accepts_connections(address, 80))
        return f"http://{address}"

    def fetch(self, name: str, path: str) -> str:
        with urllib.request.urlopen(self.url(name) + path, timeout=30) as response:
            return response.read().decode()
