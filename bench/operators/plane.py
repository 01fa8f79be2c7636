"""A control plane whose work can be counted, and whose controller manager starts only if asked."""

import os
import time
from collections.abc import Mapping
from pathlib import Path

from tests.harness.control_plane import ControlPlane

# Writes in flight, or threads, for every contender that is not at its defaults.
WIDTH = 32
RAISED_LIMIT = 1_000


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

    def __init__(self) -> None:
        super().__init__(controller_qps=RAISED_LIMIT)
        self.pids: dict[str, int] = {}

    def start_controllers(self) -> None:
        """After the CRDs, so that the garbage collector does not discover them in mid-measurement."""
        self._start_controllers()

    def _start(self) -> None:
        self._start_api()

    def _launch(self, program: str, *flags: str) -> None:
        if program == "kube-controller-manager":
            flags = (*flags, f"--concurrent-job-syncs={WIDTH}")
        self.pids[program] = self._daemons.start(program, self._programs / program, *flags)
