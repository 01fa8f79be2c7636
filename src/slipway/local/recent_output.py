"""The last lines of each local container, kept in memory for when one fails."""

from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from slipway.api.job_state import Failure
from slipway.attribution.model import LogLine
from slipway.kube.logs import LAST_LINES, LogSource
from slipway.kube.pods import Pod
from slipway.output.capture import Logs
from slipway.output.screen import shortened
from slipway.planning.evidence import LINES_PER_LOG, LogRequest

_LONGEST_LINE = 2000


class RecentOutput:
    """Stands in for the kubelet's logs, of which a planner asks only for the ends."""

    def __init__(self) -> None:
        # By pod, and then by container.
        self._lines = defaultdict[str, dict[str, deque[LogLine]]](dict)
        self._bars = defaultdict[str, dict[str, list[LogLine]]](dict)

    def draw(self, source: LogSource, rows: Sequence[str]) -> None:
        """Keep a container's unfinished progress bars, so that one that is drawing does not look silent."""
        now = datetime.now(UTC)
        self._bars[source.pod][source.container] = [
            LogLine(now, shortened(row, _LONGEST_LINE)) for row in rows
        ]

    def add(self, source: LogSource, text: str) -> None:
        lines = self._lines[source.pod].setdefault(source.container, deque(maxlen=LINES_PER_LOG))
        lines.append(LogLine(datetime.now(UTC), shortened(text, _LONGEST_LINE)))

    def forget(self, pod: str) -> None:
        """Call this before a new pod of that name starts."""
        self._lines.pop(pod, None)

    def last_lines(self, failure: Failure | None) -> list[str]:
        if failure is None:
            return []
        if failure.from_log:
            return list(failure.last_lines)
        lines = self._lines[failure.replica].get(failure.container, ())
        return [line.text for line in lines][-LAST_LINES:]

    def read(self, requests: Sequence[LogRequest], pods: Mapping[str, Pod]) -> Logs:
        return {request: self._of_one_run(request, pods.get(request.pod)) for request in requests}

    def _of_one_run(self, request: LogRequest, pod: Pod | None) -> list[LogLine]:
        began, ended = _span(request, pod)
        bars = self._bars[request.pod].get(request.container, ())
        lines = [*self._lines[request.pod].get(request.container, ()), *bars]
        return [line for line in lines if line.time and began <= line.time <= ended]


def _span(request: LogRequest, pod: Pod | None) -> tuple[datetime, datetime]:
    """When the run that is asked for began and ended. A container's runs all write to one log here."""
    began = datetime.min.replace(tzinfo=UTC)
    ended = datetime.max.replace(tzinfo=UTC)
    containers = pod.containers if pod else ()
    status = next((status for status in containers if status.name == request.container), None)
    if status is None:
        return began, ended
    earlier = status.last_state.terminated
    if earlier and (status.state.waiting or request.run < status.restart_count):
        return earlier.started_at or began, earlier.finished_at or ended
    return (earlier and earlier.finished_at) or began, ended
