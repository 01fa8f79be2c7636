"""Decides what the user of a local run is told when a workload's status changes."""

import asyncio
from collections.abc import Callable

from slipway.kube.objects import Workload
from slipway.output.watcher import Watcher
from slipway.planning.plan import Plan
from slipway.planning.summary import State, Summary

# Workers normally outlive a successful lead by a moment, which is worth no note.
_QUIET_LINGER_SECONDS = 3


class ProgressNotes:
    """The notes about one workload. `current` gives its summary, or None once the run has given it up."""

    def __init__(self, workload: Workload, watcher: Watcher, current: Callable[[], Summary | None]) -> None:
        self._name = workload.metadata.name
        self._title = f"{workload.kind} {self._name}"
        self._watcher = watcher
        self._current = current

    def tell(self, before: Summary, summary: Summary, plan: Plan, *, has_served: bool) -> None:
        if summary.lingering and not before.lingering:
            asyncio.get_running_loop().call_later(_QUIET_LINGER_SECONDS, self._explain_the_wait)
        if summary.url and not before.url:
            self._watcher.ready(self._name, summary.url)
        elif summary.message != before.message and (has_served or _is_trouble(summary, plan)):
            self._watcher.note(f"{self._title}: {summary.message}")

    def _explain_the_wait(self) -> None:
        summary = self._current()
        if summary and summary.lingering:
            self._watcher.note(f"{self._title} {summary.message}")


def _is_trouble(summary: Summary, plan: Plan) -> bool:
    """A smooth start needs no note, and whoever waits for the workload reports its end."""
    if summary.failed or summary.finished:
        return False
    is_a_warning = any(event.warning and event.message == summary.message for event in plan.events)
    return is_a_warning or summary.state is State.RESTARTING or summary.first_failure is not None
