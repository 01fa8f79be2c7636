"""`slipway why`: the cause of a wait or a failure, and what the replica at fault last wrote."""

from argparse import Namespace
from collections import deque

from slipway.api.objects import Workload
from slipway.api.output import LAST_LINES, Outcome
from slipway.api.progress import Failure
from slipway.cli.console import printable, show_json
from slipway.cli.inspect import describe_run, local_run
from slipway.cli.names import Name
from slipway.cli.reports import describe, show_failures
from slipway.kinds import KINDS
from slipway.local.store import Run


def why(arguments: Namespace) -> int:
    name = Name.parse(arguments.name)
    if arguments.local:
        run, workload = local_run(arguments, name)
        outcome, report = _from_log(run, workload), describe_run(run, workload)
    else:
        from slipway.cli import remote

        outcome = remote.outcome(arguments, name)
        report = describe(outcome.workload)
    if arguments.output == "json":
        show_json(report | {"lastLines": outcome.last_lines})
    else:
        print(printable(f"{report['kind']} {report['name']} is {report['state']}: {report['message']}"))
        show_failures(outcome)
    return 0


def _from_log(run: Run, workload: Workload) -> Outcome:
    def last_lines(failure: Failure | None) -> list[str]:
        sources = (failure.replica, f"{failure.replica}/{failure.container}") if failure else ()
        return list(
            deque(
                (text for _, source, text in (run.lines() if failure else ()) if source in sources),
                LAST_LINES,
            )
        )

    summary = KINDS[workload.kind].summarize(workload)
    return Outcome(workload, last_lines(summary.first_failure), last_lines(summary.fatal_failure))
