"""Which of a job's metrics are asked for, on either backend."""

from collections.abc import Collection
from contextlib import aclosing
from typing import TYPE_CHECKING, NamedTuple

from slipway.curves.model import JobCurves, Progress
from slipway.errors import UserError
from slipway.kube.objects import Workload
from slipway.planning.summary import State
from slipway.registry.kinds import KINDS

if TYPE_CHECKING:
    from slipway.backends.base import Backend


class CurveQuery(NamedTuple):
    """The flags of `slipway metrics`, and what a page needs beside them."""

    # A pod's name or its short form. Empty for whichever replica prints the most of each metric.
    replica: str = ""
    # Empty for all.
    metrics: Collection[str] = ()
    # About how many values of each metric to keep. None for all.
    max_points: int | None = None
    # Read only the end of each log, which is enough for its progress.
    only_end: bool = False
    follow: bool = False


async def read_curves(backend: "Backend", workload: Workload, query: CurveQuery) -> JobCurves:
    """Return what the job's logs show now."""
    if KINDS[workload.kind].long_running:
        raise UserError(f"{workload.kind} {workload.metadata.name} is no job, and has no training curves")
    async with aclosing(backend.curves(workload, query)) as readings:
        return await anext(readings)


async def read_progress(backend: "Backend", workload: Workload) -> Progress | None:
    """Say how far a running job is, if its output tells."""
    if backend.summary(workload).state is not State.RUNNING:
        return None
    return (await read_curves(backend, workload, CurveQuery(max_points=16, only_end=True))).progress
