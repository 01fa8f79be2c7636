"""What Katib's webhook does to a trial's pod, as far as it changes how the pod is to be read.

It adds a container that collects metrics. That one ends a second after the program, and fails whenever the
program has. By default the program's output goes to a file, which the collector copies to its own log.
"""

import re

from slipway.kube.objects import Workload
from slipway.kube.pods import ContainerStatus, Pod

COPYING_COLLECTOR = "metrics-logger-and-collector"
COLLECTORS = (COPYING_COLLECTOR, "metrics-collector")
# The heading of a line at klog's level Info.
_LOGGED = re.compile(r"I\d{4} [\d:.]+ +\d+ main\.go:\d+\] ?")
_COLLECTORS_OWN = ("Trial Name: ", "Metrics reported. :")


def is_trial(workload: Workload) -> bool:
    owner = workload.metadata.controller
    return owner is not None and owner.kind == "Trial"


def is_collecting(pod: Pod) -> bool:
    """Whether the pod has a collector that is yet to report. To stop the pod now would lose the metrics."""
    return any(
        each.name in COLLECTORS and not each.state.terminated for each in pod.status.container_statuses
    )


def without_echo(containers: tuple[ContainerStatus, ...]) -> tuple[ContainerStatus, ...]:
    """Leave out the collector if another container's failure explains its own."""
    others = tuple(each for each in containers if each.name not in COLLECTORS)
    if len(others) == len(containers):
        return containers
    ends = (each.state.terminated or each.last_state.terminated for each in others)
    return others if any(end and end.failed for end in ends) else containers


def copier_of(pod: Pod) -> str:
    """The container whose log may hold the program's output. Empty if there is none, or it has no log yet."""
    for each in pod.status.container_statuses:
        has_run = each.state.running or each.state.terminated or each.last_state.terminated
        if each.name == COPYING_COLLECTOR and has_run:
            return each.name
    return ""


def copied_text(line: str) -> str | None:
    """The program's line within one of the collector's. None for a line that is the collector's own."""
    heading = _LOGGED.match(line)
    if heading is None or line.startswith(_COLLECTORS_OWN, heading.end()):
        return None
    return line[heading.end() :]
