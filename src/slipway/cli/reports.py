"""How a workload reads in a table and in JSON, wherever it ran."""

from collections.abc import Sequence
from datetime import UTC, datetime

from slipway.api.objects import Json, Workload
from slipway.api.output import Outcome
from slipway.cli.console import printable
from slipway.kinds import KINDS


def describe(workload: Workload) -> Json:
    summary = KINDS[workload.kind].summarize(workload)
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


def duration(seconds: float) -> str:
    minutes, hours, days = seconds // 60, seconds // 3600, seconds // 86400
    if days:
        return f"{days:.0f}d{hours % 24:.0f}h"
    if hours:
        return f"{hours:.0f}h{minutes % 60:.0f}m"
    return f"{minutes:.0f}m{seconds % 60 // 1:.0f}s" if minutes > 0 else f"{max(seconds, 0) // 1:.0f}s"


def age(created: datetime | None) -> str:
    return duration((datetime.now(UTC) - created).total_seconds()) if created else ""


def show_failures(outcome: Outcome) -> None:
    workload = outcome.workload
    summary = KINDS[workload.kind].summarize(workload)
    if first := summary.first_failure:
        blame = f"The first replica to fail was {first.replica}, which {first.cause}. "
        _show_lines("" if KINDS[workload.kind].serves else blame, outcome.last_lines)
    if fatal := summary.fatal_failure:
        _show_lines(f"The job ended when {fatal}. ", outcome.fatal_lines)


def _show_lines(introduction: str, lines: Sequence[str]) -> None:
    print(printable(introduction + ("Its last lines:" if lines else "No output of it was seen.")))
    for line in lines:
        print(f"  {line}")
