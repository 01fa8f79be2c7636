"""`slipway why`: the cause of a wait or a failure, and what the replica at fault last wrote."""

from argparse import Namespace

from slipway.backends.history import outcome_of_run, summarize_run
from slipway.cli.console import printable, show_json
from slipway.cli.inspect import local_run
from slipway.cli.names import Name
from slipway.cli.reports import describe, show_failures
from slipway.registry.summaries import summarize


def why(arguments: Namespace) -> int:
    name = Name.parse(arguments.name)
    if arguments.local:
        run, workload = local_run(arguments, name)
        outcome = outcome_of_run(run, workload)
        summary = summarize_run(run, workload)
    else:
        from slipway.cli import remote

        outcome = remote.outcome(arguments, name)
        summary = summarize(outcome.workload)
    report = describe(outcome.workload, summary)
    if arguments.output == "json":
        show_json(report | {"lastLines": outcome.last_lines})
    else:
        print(printable(f"{report['kind']} {report['name']} is {report['state']}: {report['message']}"))
        if summary.first_failure or summary.fatal_failure:
            show_failures(outcome)
    return 0
