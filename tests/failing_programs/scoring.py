"""Runs programs of the collection as jobs, and judges what `slipway why` says of them."""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from tests.e2e.project import PATIENCE, Project
from tests.failing_programs import collection
from tests.failing_programs.collection import PROGRAMS, Program, Verdict
from tests.harness import images
from tests.harness.cache import CACHE
from tests.harness.commands import run, tied_to_this_process
from tests.harness.node_cluster import NodeCluster
from tests.harness.waiting import eventually

IMAGE = "localhost/failing-programs:test"
SAME_SECOND_RUNS = 20
# The same-second programs mostly sleep, while the others keep two cores busy.
SAME_SECOND_SIDE_BY_SIDE = 4
TAIL_LINES = 15

# What fits the time of the test suite. It has one program of each framework and launcher.
QUICK = (
    "accelerate_simple_launcher",
    "jax_coordinator_killed",
    "mpi_exception",
    "mpi_segfault",
    "same_second_echoes",
    "tensorflow_bad_label",
    "torch_slow_clean_up",
    "torch_stuck_peer",
    "torchrun_killed",
)


class Score(NamedTuple):
    program: Program
    verdict: Verdict
    answer: dict
    # That of reading the tail of the first pod to fail, where it is known.
    baseline: Verdict | None = None

    def __str__(self) -> str:
        return f"{self.program.name}: {self.verdict}: {json.dumps(self.answer, indent=2)}"


def score_all(names: Sequence[str], score: Callable[[Program, str], Score]) -> list[Score]:
    """`score` runs one program, as a job of the given name."""
    scores = []
    with ThreadPoolExecutor(SAME_SECOND_SIDE_BY_SIDE) as pool:
        for name in names:
            program = PROGRAMS[name]
            runs = SAME_SECOND_RUNS if program.same_second else 1
            jobs = [f"{name.replace('_', '-')}-{number}" for number in range(runs)]
            scores += pool.map(score, [program] * runs, jobs)
    return scores


def share_right(scores: Sequence[Score]) -> float:
    """Each program counts once, however often it was run."""
    runs = Counter(score.program.name for score in scores)
    return sum(1 / runs[score.program.name] for score in scores if score.verdict is Verdict.RIGHT) / len(runs)


def assert_good_enough(scores: Sequence[Score]) -> None:
    missed = "\n".join(str(score) for score in scores if score.verdict is not Verdict.RIGHT)
    assert not any(score.verdict is Verdict.WRONG for score in scores), missed
    assert share_right(scores) >= 0.95, missed


def judge_why(program: Program, output: str) -> Score:
    failure = json.loads(output).get("firstFailure") or {}
    # After a timeout, the failure is that of the replica that waited, and names those that were silent.
    blamed = failure.get("silent") or [failure.get("replica")]
    replica = blamed[0] if len(blamed) == 1 and not failure.get("candidates") else None
    return Score(program, program.judge(replica, failure.get("error", "")), failure)


def judge_tail(program: Program, replica: str | None, lines: Sequence[str]) -> Verdict:
    """Generous: the reader is taken to pick out the error's line if it is anywhere in the tail."""
    has_line = any((program.in_the_log or program.error) in line for line in lines[-TAIL_LINES:])
    return program.judge(replica, program.error if has_line else "")


def score_locally(program: Program, name: str) -> Score:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.json").write_text(json.dumps(program.manifest(name)))
        options = {"cwd": folder, "env": program.local_environment(), "timeout": PATIENCE}
        run("slipway", "run", "job.json", check=False, **options)
        return judge_why(program, run("slipway", "why", name, "--local", "-o", "json", **options).stdout)


def import_image(node: NodeCluster) -> None:
    """Debian with Open MPI. The other frameworks are mounted from this machine."""
    archive = node.folder / "failing-programs.tar"
    images.write_archive(archive, IMAGE, [images.mpi_layer()], path=images.DEBIAN_PATH, command=["sh"])
    node.import_image(archive)
    archive.unlink()


def score_on_node(project: Project, program: Program, name: str) -> Score:
    manifest = _manifest_for_node(program, name)
    job = f"{program.kind}/{name}"

    def has_failed() -> bool:
        status = project.cluster.get(job, "-n", project.namespace).get("status", {})
        return any(each["type"] == "Failed" for each in status.get("conditions", []))

    with _pods_as_they_fail(project, name) as failed_pods:
        project.apply(manifest)
        eventually(has_failed, PATIENCE, interval=1, what=f"{name} to fail")
    score = judge_why(program, project.slipway("why", name, "-o", "json").stdout)
    first = next(iter(failed_pods), None)
    tail = project.kubectl("logs", first, f"--tail={TAIL_LINES}", check=False).stdout if first else ""
    project.kubectl("delete", job, "--wait=false")
    return score._replace(baseline=judge_tail(program, first, tail.split("\n")[:-1]))


def _manifest_for_node(program: Program, name: str) -> dict:
    folders = {"programs": collection.FOLDER, "environment": sys.prefix, "cache": CACHE}
    if program.kind == "MPIJob":
        variables = program.variables(OMPI_MCA_plm_rsh_agent="ssh -o StrictHostKeyChecking=no")
    else:
        variables = program.variables(PATH=f"{program.programs_folder()}:{images.DEBIAN_PATH}")
    return program.manifest(
        name,
        image=IMAGE,
        env=variables,
        volumeMounts=[
            {"name": key, "mountPath": str(path), "readOnly": True} for key, path in folders.items()
        ],
        pod={"volumes": [{"name": key, "hostPath": {"path": str(path)}} for key, path in folders.items()]},
    )


@contextmanager
def _pods_as_they_fail(project: Project, job: str) -> Iterator[list[str]]:
    """The list is filled at the end of the block, in the order in which Kubernetes marked them."""
    command = ["kubectl", "get", "pods", "-n", project.namespace, "--watch", "--output=name"]
    command += [f"--selector=training.kubeflow.org/job-name={job}", "--field-selector=status.phase=Failed"]
    failed = []
    options = {"stdout": subprocess.PIPE, "text": True, "env": project.cluster.env}
    with subprocess.Popen(tied_to_this_process(command), **options) as watch:
        try:
            yield failed
        finally:
            watch.terminate()
        failed += watch.stdout.read().split()
