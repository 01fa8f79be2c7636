"""The states that no status holds: Deleting, Interrupted, and Stopped for a local run that is over."""

from slipway.backends.service_facts import facts_of, in_short
from slipway.kube.objects import Workload
from slipway.planning.summary import State, Summary
from slipway.registry.summaries import summarize


def shown_summary(
    workload: Workload, *, abandoned: str = "", run_is_over: bool = False, show_deletion: bool = False
) -> Summary:
    """Summarize a workload's status, and correct the state by what only the caller knows.

    `abandoned` says why a command gave the workload up unfinished. `run_is_over` means that the process
    that ran it has gone, so that nothing will update its status again. `show_deletion` is for the dashboard:
    Deleting is not among the states that the command line's JSON promises.
    """
    summary = summarize(workload)
    if abandoned:
        interrupted = summary._replace(state=State.INTERRUPTED, message=abandoned, url="")
        return _without_replicas(interrupted) if run_is_over else interrupted
    if show_deletion and workload.metadata.deletion_timestamp:
        return summary._replace(state=State.DELETING)
    if run_is_over and summary.lingering:
        message = "its lead had succeeded, but `slipway run` ended before its other replicas did"
        return _without_replicas(summary._replace(state=State.INTERRUPTED, message=message))
    if run_is_over and summary.state is State.READY:
        # A revision that failed beside the one that answered is not how the service ended.
        summary = summary._replace(failed=False, first_failure=None)
    is_final = summary.finished or summary.failed or summary.state is State.UNREADABLE
    if run_is_over and not is_final:
        # Stopping is the normal end of a service that was answering.
        state = State.STOPPED if summary.url else State.INTERRUPTED
        ended = summary._replace(state=state, message="`slipway run` has ended", url="")
        return _without_replicas(ended)
    if summary.url and (more := in_short(facts_of(workload))):
        return summary._replace(message="; ".join([summary.message, *more]))
    return summary


def _without_replicas(summary: Summary) -> Summary:
    """The last status of a run that is over still counts the replicas that were running."""
    if summary.replicas.isdigit():
        return summary._replace(replicas="0")
    _, slash, size = summary.replicas.partition("/")
    return summary._replace(replicas=f"0/{size}") if slash else summary


def message_repeats_state(summary: Summary) -> bool:
    """Whether showing the message beside the state would say the same thing twice."""
    return summary.message == summary.state.lower()
