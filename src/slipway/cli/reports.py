"""How a workload reads in a table and in JSON, wherever it ran."""

from collections.abc import Sequence

from slipway.cli.console import printable, replica_line
from slipway.kube.objects import Json, Workload
from slipway.output.watcher import Outcome
from slipway.planning.summary import Summary
from slipway.registry.kinds import KINDS


def describe(workload: Workload, summary: Summary) -> Json:
    """Return the object that `-o json` prints for a workload."""
    return {
        "kind": workload.kind,
        "namespace": workload.metadata.namespace,
        "name": workload.metadata.name,
        "created": workload.metadata.creation_timestamp,
        "state": summary.state,
        "replicas": summary.replicas,
        "message": summary.message,
        "url": summary.url,
        "firstFailure": summary.first_failure,
        "status": workload.status,
    }


def show_failures(outcome: Outcome, summary: Summary) -> None:
    """Print which replica failed first and which ended the job, each with its last lines."""
    if first := summary.first_failure:
        blame = f"The first replica to fail was {first.replica}, which {first.cause}. "
        _show_lines("" if KINDS[outcome.workload.kind].long_running else blame, outcome.last_lines)
    if fatal := summary.fatal_failure:
        _show_lines(f"The job ended when {fatal}. ", outcome.fatal_lines)


def _show_lines(introduction: str, lines: Sequence[str]) -> None:
    print(printable(introduction + ("Its last lines:" if lines else "No output of it was seen.")))
    for line in lines:
        print(f"  {replica_line(line)}")
