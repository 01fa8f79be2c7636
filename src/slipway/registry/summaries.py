"""Summarizes a workload for a list, in which one unreadable workload must not hide the others."""

from slipway.errors import shortened
from slipway.kube.limits import Unreadable
from slipway.kube.objects import Workload
from slipway.planning.summary import State, Summary
from slipway.registry.kinds import KINDS


def summarize(workload: Workload) -> Summary:
    """Never raises, whatever the workload holds."""
    try:
        summary = KINDS[workload.kind].summarize(workload)
    except Exception as error:
        # Another operator's schema, or a damaged file, can put anything in any field.
        cause = workload.cause if isinstance(workload, Unreadable) else str(error)
        return Summary(State.UNREADABLE, f"its fields cannot be read: {shortened(cause)}", "")
    if isinstance(workload, Unreadable) and not summary.finished:
        return summary._replace(state=State.UNREADABLE, message=f"invalid: {workload.cause}", replicas="")
    return summary
