"""What a recorded run amounts to, for whoever reads it later."""

from slipway.api.job_state import Failure
from slipway.kube.logs import LAST_LINES
from slipway.kube.objects import Workload
from slipway.local.store import Run
from slipway.output.watcher import Outcome
from slipway.planning.summary import State, Summary
from slipway.registry.summaries import summarize


def summarize_run(run: Run, workload: Workload) -> Summary:
    """Nothing updates the status of a run whose process has gone."""
    summary = summarize(workload)
    return summary if run.is_live() else after_the_run(summary)


def after_the_run(summary: Summary) -> Summary:
    if summary.finished or summary.failed or summary.state is State.UNREADABLE:
        return summary
    state = State.STOPPED if summary.url else State.INTERRUPTED
    return summary._replace(state=state, message="`slipway run` has ended", url="")


def outcome_of_run(run: Run, workload: Workload) -> Outcome:
    def last_lines(failure: Failure | None) -> list[str]:
        if failure is None:
            return []
        sources = (failure.replica, f"{failure.replica}/{failure.container}")
        return [text for _, _, text in run.last_lines(LAST_LINES, lambda source: source in sources)]

    summary = summarize(workload)
    return Outcome(workload, last_lines(summary.first_failure), last_lines(summary.fatal_failure))
