"""`slipway why`: the cause of a wait or a failure, and what the replica at fault last wrote."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from slipway.backends.curve_query import read_progress
from slipway.backends.names import Name
from slipway.backends.service_facts import facts_of, in_full
from slipway.backends.silence import Silence
from slipway.backends.states import message_repeats_state
from slipway.cli.backend import open_backend
from slipway.cli.console import printable, show_json
from slipway.cli.metric_files import describe_progress
from slipway.cli.options import CommandOptions
from slipway.cli.reports import describe, failure_lines
from slipway.cli.silence import describe_silences, silence_lines
from slipway.curves.model import Progress
from slipway.output.watcher import Outcome
from slipway.planning.summary import State, Summary
from slipway.registry.summaries import summarize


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
        silences = await backend.silences(workload) if is_running_job(summary) else []
        progress = await read_progress(backend, workload)
    if options.output == "json":
        show_json(
            describe(workload, summary, backend.run_id(workload))
            | {"lastLines": outcome.last_lines, "silences": describe_silences(silences)}
            | {"progress": describe_progress(progress)}
        )
    else:
        print("\n".join(why_lines(outcome, summary, silences, progress)))


def is_running_job(summary: Summary) -> bool:
    return summary.state is State.RUNNING or summary.lingering


def why_lines(
    outcome: Outcome, summary: Summary, silences: Sequence[Silence], progress: Progress | None = None
) -> Iterator[str]:
    workload = outcome.workload
    sentence = f"{workload.kind} {workload.metadata.name} is {summary.state}"
    facts = facts_of(workload)
    if summary.url:
        # The sentences below say more than what was added for a table.
        summary = summary._replace(message=summarize(workload).message)
    if not message_repeats_state(summary):
        sentence += f": {summary.message}"
    yield printable(sentence)
    if progress:
        yield printable(f"It is at {progress}.")
    yield from failure_lines(outcome, summary)
    if summary.state not in (State.STOPPED, State.INTERRUPTED):
        yield from map(printable, in_full(facts))
    yield from silence_lines(silences, workload.metadata.name)
