"""Programs that fail as real ones do, each with the answer that `slipway why` should give.

To add one, put a file in programs/. After its first paragraph, its docstring is YAML that gives the fields
of `Program`. Then try it, and record it for the unit tests:

    python -m bench.why_score --backend local NAME
    python -m tests.failing_programs.record NAME

The programs were written for this collection, most of them after the public report that they name.
The expected answers are model-labelled.
"""

import ast
import os
import shlex
import sys
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

import yaml

from tests.builders import job, mpi_job, role
from tests.failing_programs.frameworks import launchers
from tests.harness import environments

FOLDER = Path(__file__).parent / "programs"


class Verdict(StrEnum):
    RIGHT = "right"
    # No replica was blamed, or the right one was but without its line.
    UNDECIDED = "undecided"
    WRONG = "wrong"


@dataclass(frozen=True)
class Program:
    name: str
    # The replica at fault, such as worker-0, or `any` if all fail alike.
    replica: str
    # Part of the error's line. Empty if the replica writes none.
    error: str
    # If `error` is in Slipway's words: those in which the log tells the same.
    in_the_log: str = ""
    report: str = ""
    # PyTorchJob (a master, and workers), TFJob or JAXJob (workers), or MPIJob (two workers of two slots).
    kind: str = "PyTorchJob"
    replicas: int = 2
    # PROGRAM stands for the file.
    command: str = "python PROGRAM"
    stall_timeout: str = ""
    # If given, these are checked in the recording.
    rank: int | None = None
    advice: str = ""
    # The replica at fault never fails, and `error` is the timeout of a peer that waited for it.
    silent: bool = False
    # Its replicas fail within one second, so it is run many times.
    same_second: bool = False

    def judge(self, replica: str | None, error: str) -> Verdict:
        if replica is None:
            return Verdict.UNDECIDED
        if not self.is_at_fault(replica):
            return Verdict.WRONG
        if not error:
            return Verdict.UNDECIDED if self.error else Verdict.RIGHT
        return Verdict.RIGHT if self.error and self.error in error else Verdict.WRONG

    def is_at_fault(self, replica: str) -> bool:
        return self.replica == "any" or replica.endswith(self.replica)

    def manifest(self, name: str, *, wrapper=(), pod=None, **container) -> dict:
        """`container` and `pod` are added to every replica's template."""
        path = str(FOLDER / f"{self.name}.py")
        command = [*wrapper, *(word.replace("PROGRAM", path) for word in shlex.split(self.command))]
        pod = {"terminationGracePeriodSeconds": 1, **(pod or {})}
        container = {"env": self.variables()} | container
        annotations = {"slipway.dev/stall-timeout": self.stall_timeout} if self.stall_timeout else None
        options = {"name": name, "annotations": annotations}

        def replicas(count):
            return role(count, "Never", command=command, pod=pod, **container)

        if self.kind == "MPIJob":
            # With -e it would log each probe, and so never stall.
            sshd = "mkdir -p /run/sshd && exec /usr/sbin/sshd -D -o StrictModes=no"
            ready = {"tcpSocket": {"port": 22}, "periodSeconds": 1}
            workers = role(2, script=sshd, pod=pod, readinessProbe=ready, **container)
            options |= {"spec": {"slotsPerWorker": 2}, "run_policy": {"backoffLimit": 0}}
            return mpi_job("v2beta1", launcher=replicas(1), worker=workers, **options)
        if self.kind != "PyTorchJob":
            return job(self.kind, Worker=replicas(self.replicas), **options)
        workers = {"Worker": replicas(self.replicas - 1)} if self.replicas > 1 else {}
        return job(Master=replicas(1), **workers, **options)

    def variables(self, **more: str) -> list[dict[str, str]]:
        variables = {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", **more}
        if self.kind == "PyTorchJob":
            variables |= {"PYTHONPATH": str(launchers()), "DS_ACCELERATOR": "cpu"}
        return [{"name": name, "value": value} for name, value in variables.items()]

    def programs_folder(self) -> Path:
        """Where the `python` that has its framework is."""
        if self.kind == "MPIJob":
            return environments.open_mpi()
        return environments.more_frameworks() if self.kind == "JAXJob" else Path(sys.executable).parent

    def local_environment(self) -> dict[str, str]:
        return os.environ | {"PATH": f"{self.programs_folder()}{os.pathsep}{os.environ['PATH']}"}


def _read(path: Path) -> Program:
    fields = ast.get_docstring(ast.parse(path.read_text())).partition("\n\n")[2]
    return Program(path.stem, **yaml.safe_load(fields))


PROGRAMS = {path.stem: _read(path) for path in sorted(FOLDER.glob("*.py"))}
