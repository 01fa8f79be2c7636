"""Passes what a local workload's containers write to the record, to the user and to the planner."""

from collections.abc import Sequence
from datetime import UTC, datetime

from slipway.kube.logs import LogSource
from slipway.local.recent_output import RecentOutput
from slipway.local.run_log import Recording
from slipway.output.lines import Bars, show_bars
from slipway.output.watcher import Watcher
from slipway.planning.observed import LogActivity


class PodOutput:
    """Takes each line and each progress bar of one workload."""

    def __init__(self, recording: Recording, watcher: Watcher) -> None:
        self.recent = RecentOutput()
        self._recording = recording
        self._watcher = watcher
        # By pod and container.
        self._last_line_at: dict[tuple[str, str], datetime] = {}

    def emit(self, attempt: int, source: LogSource, output: str | Bars) -> None:
        self._last_line_at[source.pod, source.container] = datetime.now(UTC)
        if isinstance(output, Bars):
            self.recent.draw(source, output.rows)
            self._recording.bars(str(source), attempt, output.rows)
            show_bars(self._watcher, str(source), output)
        else:
            self.recent.add(source, output)
            self._recording.line(str(source), attempt, output)
            self._watcher.line(str(source), output)

    def activity_in(self, sources: Sequence[LogSource]) -> LogActivity:
        times = (self._last_line_at.get((source.pod, source.container)) for source in sources)
        return LogActivity(datetime.now(UTC), max(filter(None, times), default=None))
