"""From the loss of one worker of a PyTorch gang until its next training step. Needs root, as e2e does.

The same jobs run on one real node, first under Slipway and then under Kubeflow's training operator, if
SLIPWAY_TRAINING_OPERATOR and SLIPWAY_TRAINING_OPERATOR_SOURCE name a build of it. Each has its own CRDs and
its default settings. Pods mount this Python environment for its PyTorch, so no image is pulled.
"""

import argparse
import json
import os
import platform
import secrets
import shutil
import statistics
import sys
import tarfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from bench.programs import resuming_ddp as training_script
from bench.programs.resuming_ddp import STEPS_PER_CHECKPOINT
from slipway.kube.objects import Json
from tests import builders
from tests.e2e.project import Project
from tests.harness import downloads, images, isolation
from tests.harness.commands import run
from tests.harness.installation import empty, install_operator, operator_log
from tests.harness.node_cluster import NodeCluster
from tests.harness.upstream import TrainingOperator
from tests.harness.waiting import eventually

SLIPWAY = "Slipway"
UPSTREAM = "Kubeflow"
RANKS = 3
START_SECONDS = 600
# The image that upstream's init container has by default.
ALPINE = "alpine:3.10"
GANG = {"slipway.dev/restart": "gang"}


class Step(NamedTuple):
    """One line that the job has written. Its times are on the monotonic clock, which pods share with us."""

    number: int
    time: float
    # When the last of the ranks' processes started.
    processes_began: float
    ranks: int
    weights_before: float
    weights_after: float


class Recovery(NamedTuple):
    """Seconds from the loss."""

    to_processes: float
    to_step: float


class NoRecoveryError(Exception):
    """The job did not make another step. The message says what it did instead."""


@dataclass(frozen=True)
class Training:
    """One running job."""

    project: Project
    name: str
    folder: Path

    def steps(self) -> list[Step]:
        *lines, _ = (self.folder / "steps").read_text().split("\n")
        return [Step(**json.loads(line)) for line in lines]

    def kill_a_process(self) -> float:
        """As the kernel does when memory runs out. No process inside a container can kill its first one."""
        (victim,) = (each for each in self.processes() if each.environ()["HOSTNAME"] == self._victim)
        killed_at = time.monotonic()
        victim.kill()
        return killed_at

    def delete_a_pod(self) -> float:
        """As a drain or a preemption does, with the usual grace period."""
        self.project.kubectl("delete", "pod", self._victim, "--wait=false")
        return time.monotonic()

    @property
    def _victim(self) -> str:
        return f"{self.name}-worker-1"

    def processes(self) -> Iterator[psutil.Process]:
        """Those of the job, which are all among this program's descendants."""
        for process in psutil.Process().children(recursive=True):
            with suppress(psutil.Error):
                if str(self.folder) in process.cmdline():
                    yield process


class Case(NamedTuple):
    """A way to write a job, and a way to lose one of its workers."""

    title: str
    lose: Callable[[Training], float]
    restart_policy: str
    annotations: Json | None = None
    is_elastic: bool = False
    # Each follows the recovery from the one before. The kubelet delays a container's second restart.
    losses: int = 1


CASES = {
    "killed": Case("OnFailure, process killed", Training.kill_a_process, "OnFailure", losses=2),
    "deleted": Case("OnFailure, pod deleted", Training.delete_a_pod, "OnFailure"),
    "elastic": Case("Elastic torchrun, pod deleted", Training.delete_a_pod, "OnFailure", is_elastic=True),
    "exit-code": Case("ExitCode, process killed", Training.kill_a_process, "ExitCode"),
    "gang": Case(
        "ExitCode with restart: gang, process killed", Training.kill_a_process, "ExitCode", GANG, losses=2
    ),
}


def manifest_of(case: Case, training: Training, image: str) -> Json:
    launcher = ["-m", "torch.distributed.run"] if case.is_elastic else []
    mounted = {"python": sys.prefix, "work": str(training.folder)}

    def role(replicas: int) -> Json:
        return builders.role(
            replicas,
            case.restart_policy,
            image=image,
            command=[sys.executable, *launcher, str(training.folder / "train.py"), str(training.folder)],
            env=[{"name": "OMP_NUM_THREADS", "value": "1"}, {"name": "USER", "value": "trainer"}],
            volumeMounts=[
                {"name": name, "mountPath": path, "readOnly": name == "python"}
                for name, path in mounted.items()
            ],
            pod={"volumes": [{"name": name, "hostPath": {"path": path}} for name, path in mounted.items()]},
        )

    spec: Json = {"nprocPerNode": "1"}
    roles = {"Master": role(1), "Worker": role(RANKS - 1)}
    if case.is_elastic:
        spec["elasticPolicy"] = {
            "rdzvBackend": "c10d",
            "minReplicas": RANKS,
            "maxReplicas": RANKS,
            "maxRestarts": 100,
        }
        roles = {"Worker": role(RANKS)}
    return builders.job(name=training.name, spec=spec, annotations=case.annotations, **roles)


@contextmanager
def running(case: Case, project: Project, image: str) -> Iterator[Training]:
    # A new name each time, so that no job waits for what another has left.
    name = f"job-{secrets.token_hex(3)}"
    folder = project.cluster.folder / name
    folder.mkdir()
    training = Training(project, name, folder)
    shutil.copy(training_script.__file__, folder / "train.py")
    (folder / "steps").touch()
    (folder / "steps").chmod(0o666)
    folder.chmod(0o777)
    manifest = json.dumps(manifest_of(case, training, image))
    # Upstream says that it is ready before its webhook has a route for this kind.
    eventually(lambda: not project.kubectl("create", "-f", "-", input=manifest, check=False).returncode, 120)
    try:
        yield training
    except Exception as error:
        error.add_note(project.kubectl("describe", "pytorchjobs,pods").stdout)
        error.add_note(logs_of(training))
        raise
    project.kubectl("delete", "pytorchjob", training.name, "--wait=false")
    project.kubectl("delete", "pods", "--all", "--force", "--grace-period=0", "--wait=false")
    eventually(lambda: not any(training.processes()), 120)


def logs_of(training: Training) -> str:
    selector = f"--selector=training.kubeflow.org/job-name={training.name}"
    logs = training.project.kubectl(
        "logs", selector, "--all-containers", "--prefix", "--tail=25", check=False
    )
    return logs.stdout + logs.stderr


def recover(training: Training, case: Case, limit: float) -> Recovery:
    """Lose a worker between two checkpoints, and wait for a step of processes that have started since."""
    wanted = len(training.steps()) + 2 * STEPS_PER_CHECKPOINT + 1
    eventually(lambda: len(training.steps()) >= wanted, START_SECONDS, what="the job to train")
    saved = (training.steps()[-1].number - 1) // STEPS_PER_CHECKPOINT * STEPS_PER_CHECKPOINT
    lost_at = case.lose(training)
    while True:
        steps = training.steps()
        if first := next((step for step in steps if step.processes_began > lost_at), None):
            check_resumed(first, steps[: steps.index(first)], saved)
            return Recovery(first.processes_began - lost_at, first.time - lost_at)
        if "Failed" in training.project.conditions(training.name):
            raise NoRecoveryError("never: the job fails")
        if time.monotonic() - lost_at > limit:
            print(logs_of(training), file=sys.stderr)
            raise NoRecoveryError(f"no step within {limit:g} s")
        time.sleep(0.5)


def check_resumed(first: Step, earlier: list[Step], saved: int) -> None:
    weights = {step.number: step.weights_after for step in earlier}
    resumed_from = first.number - 1
    if resumed_from < saved or weights.get(resumed_from) != first.weights_before or first.ranks != RANKS:
        raise AssertionError(
            f"the gang did not continue from the checkpoint of step {saved} or later: {first}"
        )


# By the title of a row, and by operator: each round's recovery, or what happened instead.
Results = dict[str, dict[str, list[Recovery | str]]]


def measure(
    contender: str, node: NodeCluster, image: str, options: argparse.Namespace, results: Results
) -> None:
    for case in [CASES[name] for _ in range(options.rounds) for name in options.cases]:
        with running(case, Project(node, "default"), image) as training:
            for loss in range(case.losses):
                title = f"{case.title}, a second time" if loss else case.title
                outcome: Recovery | str
                try:
                    outcome = recover(training, case, options.limit)
                except NoRecoveryError as error:
                    outcome = str(error)
                results.setdefault(title, {}).setdefault(contender, []).append(outcome)
                print(f"{contender}, {title}: {described([outcome])}", file=sys.stderr)
                if isinstance(outcome, str):
                    break


def described(outcomes: list[Recovery | str]) -> str:
    recoveries = [each for each in outcomes if isinstance(each, Recovery)]
    parts = sorted({each for each in outcomes if isinstance(each, str)})
    if recoveries:
        seconds = [each.to_step for each in recoveries]
        spread = f" ({min(seconds):.1f} to {max(seconds):.1f})" if seconds[1:] else ""
        to_processes = statistics.median(each.to_processes for each in recoveries)
        times = (
            f"{statistics.median(seconds):.1f} s{spread}, with all processes started at {to_processes:.1f} s"
        )
        parts.insert(0, f"{times} in {len(recoveries)} of {len(outcomes)} rounds" if parts else times)
    return "; ".join(parts)


class UpstreamBesideNode(TrainingOperator):
    """Has no Deployment, whose image a real node would keep trying to pull."""

    def manifests(self) -> list[Json]:
        return [each for each in super().manifests() if each["kind"] != "Deployment"]


def import_alpine_stand_in(node: NodeCluster) -> None:
    """Upstream's init container runs `nslookup`. Alpine 3.10's asks the system's resolver, as this does."""
    script = node.folder / "nslookup"
    script.write_text('#!/bin/sh\nexec getent hosts "$1"\n')
    script.chmod(0o755)
    with tarfile.open(node.folder / "nslookup.tar", "w") as layer:
        layer.add(script, "usr/local/bin/nslookup")
    layers = [images.debian_layer(), node.folder / "nslookup.tar"]
    images.write_archive(node.folder / "alpine.tar", ALPINE, layers, path=images.DEBIAN_PATH, command=["sh"])
    node.import_image(node.folder / "alpine.tar")


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--contenders", nargs="+", choices=[SLIPWAY, UPSTREAM], default=[SLIPWAY, UPSTREAM])
    parser.add_argument("--rounds", type=int, default=1)
    parser.add_argument("--limit", type=float, default=120, help="seconds to wait for a step after a loss")
    options = parser.parse_args()
    if options.rounds < 1 or options.limit <= 0:
        parser.error("--rounds and --limit must be above 0")
    return options


def main() -> None:
    options = parse_options()
    if UPSTREAM in options.contenders and not os.environ.get(TrainingOperator.variable):
        print(f"{TrainingOperator.variable} is not set, so {UPSTREAM} is left out", file=sys.stderr)
        options.contenders.remove(UPSTREAM)
    isolation.isolate_environment()
    NodeCluster.download_images()
    downloads.control_plane_programs()
    images.build_kubectl_stage()
    # Whoever ran first would pay for reading PyTorch from the disk and compiling it.
    run(
        sys.executable,
        "-c",
        "import torch._dynamo, torch.distributed.run",
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},
    )
    results: Results = {}
    with NodeCluster() as node:
        image = node.import_operator_image()
        if SLIPWAY in options.contenders:
            install_operator(node, image)
            eventually(lambda: "reconciling" in operator_log(node), 120, what="the operator to lead")
            measure(SLIPWAY, node, image, options, results)
            empty(node)
        if UPSTREAM in options.contenders:
            import_alpine_stand_in(node)
            with UpstreamBesideNode(node):
                # The garbage collector would otherwise take half a minute to notice the new CRDs.
                node.restart_controller_manager()
                measure(UPSTREAM, node, image, options, results)

    print(f"{RANKS} ranks, {os.cpu_count()} {platform.machine()} cores. From the loss until the next step:")
    for title, contenders in results.items():
        print(title)
        for contender, outcomes in contenders.items():
            print(f"  {contender:10}{described(outcomes)}")


if __name__ == "__main__":
    main()
