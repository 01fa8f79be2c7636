"""How a workload reads in a table and in JSON, wherever it ran."""

from slipway.backends.explanation import explain
from slipway.cli.console import printable, replica_line
from slipway.kube.objects import Json, Workload
from slipway.output.watcher import Outcome
from slipway.planning.summary import Summary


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
    """Print where each failure began, with the lines around its error."""
    for paragraph in explain(outcome, summary):
        print(printable(paragraph.text))
        for line in paragraph.lines:
            print(f"  {replica_line(line)}")
