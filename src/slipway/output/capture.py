"""Reads the logs that can explain a failure, before a plan that records it is carried out."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from slipway.attribution.model import LogLine
from slipway.kube.pods import Pod
from slipway.planning.evidence import Evidence, LogRequest
from slipway.planning.plan import Plan

Logs = Mapping[LogRequest, Sequence[LogLine] | None]

# The replica at fault may still be writing its traceback, or its node may not have reported its end.
_PAUSES_BEFORE_EACH_LOOK = (0, 0.4, 0.7)


async def capture_evidence(
    seconds: float,
    plan_with: Callable[[Evidence], Plan],
    current_pods: Callable[[], Mapping[str, Pod]],
    read: Callable[[Sequence[LogRequest], float], Awaitable[Logs]],
    *,
    one_clock: bool = False,
) -> Evidence:
    """Look at the pods and their logs until the planner can tell the cause, or `seconds` have passed.

    `read` is given a deadline, by the event loop's clock.
    """
    clock = asyncio.get_running_loop().time
    deadline = clock() + seconds
    evidence = Evidence({}, current_pods(), one_clock)
    for pause in _PAUSES_BEFORE_EACH_LOOK:
        if clock() + pause >= deadline:
            break
        await asyncio.sleep(pause)
        # The pods are looked at first, so that the log of one that has ended is known to be whole.
        evidence = evidence._replace(pods=current_pods())
        wanted = plan_with(evidence).evidence_wanted
        if wanted is None or not wanted.logs:
            break
        logs = await read(wanted.logs, deadline)
        evidence = evidence._replace(logs={**evidence.logs, **logs})
        if clock() >= deadline:
            return evidence._replace(overdue=frozenset(log for log, lines in logs.items() if lines is None))
        wanted = plan_with(evidence).evidence_wanted
        if wanted is None or wanted.is_settled:
            break
    return evidence
