"""The logs that a planner asks for before it records a failure, and the form in which it gets them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from slipway.attribution.model import LogLine
from slipway.kube.pods import Pod

# A backend reads this many lines from the end of each log.
LINES_PER_LOG = 400
# A failure is captured once, and perhaps revised once. Together they delay a restart by less than 2 seconds.
SECONDS_TO_CAPTURE = 1.6
SECONDS_TO_REVISE = 0.3
# No restart waits for the failure that ends a job, and a kubelet on a busy node takes seconds to answer.
SECONDS_TO_CAPTURE_THE_END = 8


class LogRequest(NamedTuple):
    """The log of one run of one container."""

    pod: str
    container: str
    # Which of the container's runs it is, counted from 0.
    run: int = 0
    # The kubelet has started the container again since.
    previous: bool = False
    # The run is over, so that its log need be read only once.
    ended: bool = False
    # The container whose log is read if this one's is empty: see `kube/katib.py`.
    copier: str = ""


class EvidenceWanted(NamedTuple):
    """What a plan that records a failure asks of the backend."""

    logs: Sequence[LogRequest]
    # Another look at the pods and their logs would tell no more.
    is_settled: bool = False
    # How long the backend may take.
    seconds: float = SECONDS_TO_CAPTURE


class Evidence(NamedTuple):
    """What a backend has read about a failure that no status records yet."""

    # None for a log that could not be read.
    logs: Mapping[LogRequest, Sequence[LogLine] | None]
    # The pods as they are now. They may show ends that the plan's own pods do not, which can explain the
    # failure but never change the verdict.
    pods: Mapping[str, Pod]
    # Every replica runs on one machine, so their timestamps can be compared.
    one_clock: bool = False
    # The logs whose kubelet did not answer in time. The status of their pods may be as far behind.
    overdue: frozenset[LogRequest] = frozenset()
