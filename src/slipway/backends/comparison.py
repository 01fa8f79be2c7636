"""Several jobs' curves side by side, for `slipway metrics`, the Python API and the dashboard."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from slipway.backends.base import Backend
from slipway.curves.model import Axis, Curve, JobCurves
from slipway.curves.names import importance
from slipway.kube.objects import Workload
from slipway.planning.summary import Summary

# More curves than this cannot be told apart by their colours.
MAX_COMPARED = 8


class MeasuredJob(NamedTuple):
    """One job, with what its logs show."""

    workload: Workload
    summary: Summary
    # Tells it from the others.
    label: str
    reading: JobCurves

    @property
    def last_values(self) -> Mapping[str, float]:
        """From its logs, and where those have gone, from its status."""
        values = {curve.name: curve.last for curve in self.reading.curves}
        if not values or self.reading.has_lost_logs:
            values |= self.summary.final_metrics
        return {name: values[name] for name in sorted(values, key=importance)}


class Chart(NamedTuple):
    """One metric. Runs that count in different units get a chart each."""

    name: str
    axis: Axis
    # By the job's place among those that are compared.
    curves: Mapping[int, Curve]


def labels_of(backend: Backend, workloads: Sequence[Workload]) -> list[str]:
    """Names, with a run's ID, or else the kind and namespace, where a name is shared."""
    counts = Counter(workload.metadata.name for workload in workloads)

    def label(workload: Workload) -> str:
        name = workload.metadata.name
        if counts[name] == 1:
            return name
        run_id = backend.run_id(workload)
        return f"{name} {run_id}" if run_id else workload.reference

    return list(map(label, workloads))


def charts_of(jobs: Sequence[MeasuredJob]) -> list[Chart]:
    """The most important first."""
    groups: dict[tuple[str, Axis], dict[int, Curve]] = {}
    for place, job in enumerate(jobs):
        for curve in job.reading.curves:
            if sum(len(stretch.values) for stretch in curve.stretches) > 1:
                groups.setdefault((curve.name, curve.axis), {})[place] = curve
    order = sorted(groups, key=lambda key: (importance(key[0]), key[1]))
    return [Chart(name, axis, groups[name, axis]) for name, axis in order]


def restarts_of(curve: Curve) -> Iterator[tuple[float, str]]:
    """Where the curve goes on after each restart, and what began there."""
    attempt = 0
    for place, stretch in enumerate(curve.stretches):
        if stretch.attempt != attempt:
            yield stretch.positions[0], f"attempt {stretch.attempt}"
        elif place:
            yield stretch.positions[0], "restart"
        attempt = stretch.attempt
