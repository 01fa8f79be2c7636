"""`slipway why`: the cause of a wait or a failure, and what the replica at fault last wrote."""

import asyncio
from dataclasses import dataclass

from slipway.backends.names import Name
from slipway.backends.states import message_repeats_state
from slipway.cli.backend import open_backend
from slipway.cli.console import printable, show_json
from slipway.cli.options import CommandOptions
from slipway.cli.reports import describe, show_failures
from slipway.cli.silence import describe_silences, show_silences
from slipway.planning.summary import State


@dataclass(frozen=True)
class WhyOptions(CommandOptions):
    """The arguments of `slipway why`: which workload to explain, and where to look for it."""

    name: str
    local: bool
    output: str


def why(options: WhyOptions) -> int:
    asyncio.run(_explain(Name.parse(options.name), options))
    return 0


async def _explain(name: Name, options: WhyOptions) -> None:
    async with open_backend(options, local=options.local) as backend:
        workload = await backend.find(name)
        summary = backend.summary(workload)
        outcome = await backend.outcome(workload)
        is_running_job = summary.state is State.RUNNING or summary.lingering
        silences = await backend.silences(workload) if is_running_job else []
    if options.output == "json":
        show_json(
            describe(workload, summary, backend.run_id(workload))
            | {"lastLines": outcome.last_lines, "silences": describe_silences(silences)}
        )
    else:
        sentence = f"{workload.kind} {workload.metadata.name} is {summary.state}"
        if not message_repeats_state(summary):
            sentence += f": {summary.message}"
        print(printable(sentence))
        show_failures(outcome, summary)
        show_silences(silences, workload.metadata.name)
