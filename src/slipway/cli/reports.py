"""How a workload reads in a table and in JSON, wherever it ran."""

import sys
from collections.abc import Iterator

from slipway.backends.explanation import explain
from slipway.cli.console import GREEN, RED, paint, printable, replica_line
from slipway.kube.durations import duration
from slipway.kube.objects import Json, Workload
from slipway.output.watcher import Outcome
from slipway.planning.summary import Summary
from slipway.registry.summaries import summarize


def describe(workload: Workload, summary: Summary, run_id: str) -> Json:
    """Return the object that `-o json` prints for a workload."""
    return {
        "kind": workload.kind,
        "namespace": workload.metadata.namespace,
        "name": workload.metadata.name,
        "id": run_id,
        "created": workload.metadata.creation_timestamp,
        "state": summary.state,
        "replicas": summary.replicas,
        "message": summary.message,
        "url": summary.url,
        "firstFailure": summary.first_failure,
        "status": workload.status,
    }


def show_summary(outcome: Outcome) -> None:
    """Say how a workload ended. A service that became ready has said so already, and gets no more."""
    workload = outcome.workload
    summary = summarize(workload)
    title = f"{workload.kind} {workload.metadata.name}"
    took = f" after {duration(summary.seconds)}" if summary.seconds is not None else ""
    if outcome.abandoned or summary.failed:
        verdict = outcome.abandoned or f"Failed{took}: {summary.message}"
        print(paint(printable(f"{title} {verdict}"), RED, sys.stdout))
        show_failures(outcome, summary)
    elif summary.finished:
        print(paint(f"{title} Succeeded{took}", GREEN, sys.stdout))
        if not summary.plain_success:
            print(printable(f"It {summary.message}."))
            show_failures(outcome, summary)


def show_failures(outcome: Outcome, summary: Summary) -> None:
    for line in failure_lines(outcome, summary):
        print(line)


def failure_lines(outcome: Outcome, summary: Summary) -> Iterator[str]:
    """Tell where each failure began, with the lines around its error."""
    for paragraph in explain(outcome, summary):
        yield printable(paragraph.text)
        for line in paragraph.lines:
            yield f"  {replica_line(line)}"
