"""A control plane whose work can be counted, and whose controller manager starts only if asked."""

import base64
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from slipway.kube.objects import Json
from tests.harness.control_plane import ControlPlane

# Writes in flight, or threads, for every contender that is not at its defaults.
WIDTH = 32
RAISED_LIMIT = 1_000
# In etcd, the first key of the CRDs, and the first key after them.
_DEFINITION_KEYS = {
    "key": b"/registry/apiextensions.k8s.io/",
    "range_end": b"/registry/apiextensions.k8s.io0",
}


def cpu_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def machine_cpu_seconds() -> float:
    user, nice, system = map(int, Path("/proc/stat").read_text().split()[1:4])
    return (user + nice + system) / os.sysconf("SC_CLK_TCK")


def peak_mib(pid: int) -> float:
    fields = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(fields["VmHWM"].split()[0]) / 1024


def cpu_of(pids: Mapping[str, int]) -> dict[str, float]:
    return {name: cpu_seconds(pid) for name, pid in pids.items()}


def await_rest(pids: Mapping[str, int], timeout: float = 600) -> None:
    """Returns once these processes together use less than a tenth of a core."""
    interval = 0.4
    deadline = time.monotonic() + timeout
    while time.monotonic() < deadline:
        before = sum(cpu_of(pids).values())
        time.sleep(interval)
        if sum(cpu_of(pids).values()) - before < interval / 10:
            return
    raise TimeoutError(f"{', '.join(pids)} did not come to rest in {timeout} s")


class Plane(ControlPlane):
    """A control plane with raised request limits, which remembers the process ID of each daemon."""

    def __init__(self, definitions: Sequence[Json] = ()) -> None:
        """It starts with another plane's `stored_definitions`, which saves the seconds of checking them."""
        super().__init__(controller_qps=RAISED_LIMIT)
        self.pids: dict[str, int] = {}
        self.has_definitions = bool(definitions)
        self._definitions = definitions

    def stored_definitions(self) -> list[Json]:
        keys = {name: base64.b64encode(key).decode() for name, key in _DEFINITION_KEYS.items()}
        return self._ask_etcd("range", **keys).get("kvs", [])

    def start_controllers(self) -> None:
        """After the CRDs, so that the garbage collector does not discover them in mid-measurement."""
        self._start_controllers()

    def _start(self) -> None:
        self._start_api()

    def _start_etcd(self) -> None:
        super()._start_etcd()
        self._daemons.wait_until(self._etcd_answers, "etcd")
        for each in self._definitions:
            answer = self._ask_etcd("put", key=each["key"], value=each["value"])
            if "error" in answer:
                raise RuntimeError(f"etcd did not store a CRD: {answer}")

    def _etcd_answers(self) -> bool:
        try:
            return "header" in self._ask_etcd("range", key="AA==")
        except OSError:
            return False

    def _launch(self, program: str, *flags: str) -> None:
        if program == "kube-controller-manager":
            # As kubeadm sets it. As an administrator, it would skip the checks that every operator pays for.
            flags = (*flags, "--use-service-account-credentials", f"--concurrent-job-syncs={WIDTH}")
        self.pids[program] = self._daemons.start(program, self._programs / program, *flags)
