"""What is measured, among whom, and the goals."""

import operator
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

from bench.operators import large_pods, trials
from bench.operators.contenders import (
    CEILING,
    JOB_CONTROLLER,
    KSERVE,
    KSERVE_TUNED,
    SLIPWAY,
    UPSTREAM,
    UPSTREAM_TUNED,
    WATCHING,
)

_RELATIONS = {"at most": operator.le, "at least": operator.ge, "above": operator.gt}


@dataclass(frozen=True)
class BenchmarkGoal:
    """On Slipway's figure or, if `rival` is named, on the rival's figure over Slipway's."""

    figure: str
    relation: str
    bound: float
    rival: str = ""

    def verdict(self, medians: Mapping[str, Mapping[str, float]]) -> str:
        subject = f"{self.figure}, {self.rival} over {SLIPWAY}" if self.rival else self.figure
        if not {SLIPWAY, self.rival or SLIPWAY} <= medians.keys():
            return f"{subject}: not measured"
        value = medians[SLIPWAY][self.figure]
        if self.rival:
            value = medians[self.rival][self.figure] / value
        met = _RELATIONS[self.relation](value, self.bound)
        return f"{subject}: {value:.2f}; goal {self.relation} {self.bound:g} {'met' if met else 'MISSED'}"


@dataclass(frozen=True)
class Measurement:
    """One measurement in the report: its trial, who takes part, and the goals that it must meet."""

    title: str
    trial: Callable[[trials.TrialSetup], Awaitable[trials.Figures]]
    contenders: Sequence[str]
    goals: Sequence[BenchmarkGoal]
    # For a figure that hardly varies, or that takes minutes to reach.
    once: bool = False


def _burst(title: str, jobs: int, replicas: int, small_job_seconds: float) -> Measurement:
    goals = [
        BenchmarkGoal("seconds", "at least", 10, UPSTREAM),
        BenchmarkGoal("seconds", "at least", 2, UPSTREAM_TUNED),
        BenchmarkGoal("small job, seconds", "at most", small_job_seconds),
    ]
    trial = partial(trials.burst, jobs=jobs, replicas=replicas)
    return Measurement(title, trial, [CEILING, WATCHING, SLIPWAY, UPSTREAM_TUNED, UPSTREAM], goals)


def _shared(title: str, jobs: int, replicas: int, speed: float) -> Measurement:
    trial = partial(trials.burst, jobs=jobs, replicas=replicas, shared=True)
    goals = [BenchmarkGoal("seconds", "at least", speed, JOB_CONTROLLER)]
    return Measurement(title, trial, [CEILING, SLIPWAY, JOB_CONTROLLER], goals)


def _growth(title: str, jobs: int, replicas: int) -> Measurement:
    trial = partial(trials.growth, jobs=jobs, replicas=replicas)
    return Measurement(title, trial, [SLIPWAY], [BenchmarkGoal("growth", "at most", 12)])


ROWS = {
    "big": _burst("One job of 1,000 replicas", 1, 1_000, small_job_seconds=0.15),
    "many": _burst("500 jobs of 4 replicas", 500, 4, small_job_seconds=1),
    "big-shared": _shared("One job of 1,000, one Service", 1, 1_000, speed=1),
    "half-shared": _shared("One job of 500, one Service", 1, 500, speed=1),
    "many-shared": _shared("500 jobs of 4, one Service each", 500, 4, speed=0.9),
    "models": Measurement(
        "500 InferenceServices",
        partial(trials.models, count=500),
        [CEILING, SLIPWAY, KSERVE_TUNED, KSERVE],
        [
            BenchmarkGoal("seconds", "at least", 0.8, CEILING),
            *(
                BenchmarkGoal(figure, "above", 1, rival)
                for figure in ("seconds", "peak MiB")
                for rival in (KSERVE_TUNED, KSERVE)
            ),
        ],
    ),
    "status": Measurement(
        "From a pod's end to its job's status, among 500 running jobs",
        partial(trials.status_delay, jobs=500),
        [SLIPWAY, UPSTREAM_TUNED],
        [BenchmarkGoal("p99, ms", "at most", 250), BenchmarkGoal("p99, ms", "above", 1, UPSTREAM_TUNED)],
    ),
    "restart": Measurement(
        "From a gang of 128's last old pod to its last new one",
        partial(trials.gang_restart, replicas=128),
        [CEILING, SLIPWAY],
        [BenchmarkGoal("seconds", "at most", 1)],
    ),
    "writes": Measurement(
        "Writes in the life of a job of 4, with 70 idle seconds",
        partial(trials.writes, idle_seconds=70),
        [SLIPWAY, UPSTREAM],
        [BenchmarkGoal("writes", "above", 1, UPSTREAM), BenchmarkGoal("while idle", "at most", 0)],
        once=True,
    ),
    "replicas-cpu": _growth("CPU from 100 replicas to 1,000", 1, 1_000),
    "jobs-cpu": _growth("CPU from 50 jobs of 4 to 500", 500, 4),
    "large-pods": Measurement(
        "One job of 1,000 pods of 1 MB each",
        partial(large_pods.restart_among, pods=1_000),
        [SLIPWAY],
        [BenchmarkGoal(f"peak MiB, {when}", "at most", 200) for when in ("restarting", "creating")],
        once=True,
    ),
    "crowd": Measurement(
        "1,000 jobs of 10, beside 10,000 foreign pods and 10,000 Secrets",
        partial(trials.crowd, jobs=1_000, replicas=10, foreign=10_000),
        [SLIPWAY, UPSTREAM_TUNED],
        [
            BenchmarkGoal("peak MiB", "at most", 150),
            BenchmarkGoal("peak MiB", "above", 1, UPSTREAM_TUNED),
            BenchmarkGoal("restart, seconds", "at most", 5),
        ],
        once=True,
    ),
}
