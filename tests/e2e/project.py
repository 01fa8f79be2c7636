"""One test's namespace, used as a person would use it: through kubectl and the slipway command."""

import subprocess
from dataclasses import dataclass
from typing import Any

from tests.harness.cluster import Cluster
from tests.harness.commands import run
from tests.harness.waiting import eventually

# Long enough for an existing cluster to pull the stock PyTorch image.
PATIENCE = 420


@dataclass(frozen=True)
class Project:
    cluster: Cluster
    namespace: str

    def kubectl(self, *args: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.cluster.kubectl("-n", self.namespace, *args, **options)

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
