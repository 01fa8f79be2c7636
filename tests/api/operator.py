"""The real `slipway operator`, as a process with the rights that the installation gives it."""

import json
import subprocess
import time
import urllib.error
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from tests.harness.commands import tied_to_this_process
from tests.harness.daemons import free_port
from tests.harness.waiting import eventually


def write_kubeconfig(path: Path, cluster: dict, user: dict, namespace: str = "slipway-system") -> Path:
    config = {
        "current-context": "it",
        "clusters": [{"name": "it", "cluster": cluster}],
        "users": [{"name": "it", "user": user}],
        "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": namespace}}],
    }
    path.write_text(json.dumps(config))
    return path


class OperatorProcess:
    """A running `slipway operator`, whose log, metrics and health a test can read."""

    def __init__(self, kubeconfig: Path, log: Path, *flags: str) -> None:
        self._address = f"127.0.0.1:{free_port()}"
        self._log = log
        addresses = [
            f"--metrics-bind-address={self._address}",
            f"--health-probe-bind-address={self._address}",
        ]
        command = ["slipway", "operator", f"--kubeconfig={kubeconfig}", *addresses, *flags]
        with log.open("w") as output:
            self.process = subprocess.Popen(tied_to_this_process(command), stderr=output)

    def answer(self, path: str) -> tuple[int, str]:
        try:
            with urllib.request.urlopen(f"http://{self._address}{path}", timeout=10) as response:
                return response.status, response.read().decode()
        except OSError as error:
            assert self.process.poll() is None, self._log.read_text()
            return error.code if isinstance(error, urllib.error.HTTPError) else 0, ""

    def ready(self) -> "OperatorProcess":
        eventually(lambda: self.answer("/readyz")[0] == 200, 60, what="the operator to be ready")
        return self

    def _samples(self, name: str) -> list[Sample]:
        status, text = self.answer("/metrics")
        assert status == 200, "the scrape failed"
        families = text_string_to_metric_families(text)
        return [sample for family in families for sample in family.samples if sample.name == name]

    def metric(self, name: str, **labels: str) -> float:
        return sum(each.value for each in self._samples(name) if labels.items() <= each.labels.items())

    def writes(self) -> float:
        requests = self._samples("slipway_api_requests_total")
        return sum(each.value for each in requests if each.labels["method"] != "GET")

    def stops_writing(self) -> None:
        """Waits until it has no workload left to plan, and has written nothing for a second."""

        def is_quiet() -> bool:
            writes = self.writes()
            time.sleep(1)
            return self.metric("slipway_queue_depth") == 0 and self.writes() == writes

        eventually(is_quiet, 10, what="the writes to stop")

    @contextmanager
    def reacting(self) -> Iterator[None]:
        """After the block, waits for another pass, and then for any writes that follow from it."""
        passes = self.metric("slipway_reconciles_total")
        yield
        eventually(lambda: self.metric("slipway_reconciles_total") > passes, what="another pass")
        self.stops_writing()

    @contextmanager
    def writing_nothing(self) -> Iterator[None]:
        """The block must cause another pass, and that pass no write."""
        self.stops_writing()
        writes = self.writes()
        with self.reacting():
            yield
        assert self.writes() == writes, f"{self.writes() - writes} writes followed"

    def log_text(self) -> str:
        return self._log.read_text()

    def log(self) -> list[dict]:
        # A line with no end is still being written.
        return [json.loads(line) for line in self.log_text().split("\n")[:-1]]

    def warnings(self) -> list[str]:
        """The reasons of its warning events. The log has them at once, and the cluster only later."""
        return [each["reason"] for each in self.log() if each["level"] == "warning" and "reason" in each]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
