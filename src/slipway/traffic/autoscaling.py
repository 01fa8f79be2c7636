"""Chooses a Deployment's number of replicas from its load, by the rules of Knative's autoscaler."""

import math
from collections import deque
from collections.abc import Iterable, Mapping

from slipway.traffic.load import LoadTotals
from slipway.traffic.load_history import LoadHistory
from slipway.traffic.table import ScalingRule

MAX_GROWTH = 1000
# A pod that has not become ready this long after the last request is given up, since it may hold a GPU.
MAX_START_SECONDS = 3600
# Differences of large sums are not exact, and a mean of 7.0000001 must not ask for one more pod than 7.
_ROUNDING_ERROR = 1e-6


def leads(pod_name: str, ready_replicas: Iterable[str]) -> bool:
    """Whether this replica of the gateway is the one that resizes Deployments."""
    return min(ready_replicas, default=pod_name) == pod_name


def replicas_on_waking(rule: ScalingRule) -> int:
    """What any replica of the gateway asks for when a request finds the Deployment at zero."""
    return min(max(1, rule.min_replicas, rule.activation_replicas), rule.max_replicas)


class ReplicaChooser:
    """The autoscaler of one Deployment. Times are in seconds, on a clock that never goes back."""

    def __init__(self, now: float) -> None:
        self._history = LoadHistory(now)
        self._now = now
        self._ready = 0
        # What the load asks for, before the bounds and the reasons to keep a pod.
        self._asked = 0
        # The answers within the scale-down delay that no later answer has matched, highest first.
        self._peaks: deque[tuple[float, int]] = deque()
        self._panic_until = -math.inf
        self._panic_replicas = 0
        # The last time at which there was a reason, other than a request, to keep a pod.
        self._kept_at = now
        # Since when the Deployment has been known to want a pod, and had none that is ready.
        self._starting_since: float | None = None

    @property
    def in_panic(self) -> bool:
        return self._now < self._panic_until

    def observe(
        self, rule: ScalingRule, now: float, ready: int, loads: Mapping[str, LoadTotals | None]
    ) -> None:
        """Take in the number of ready pods and each gateway replica's totals, about once a second."""
        self._history.add(now, loads, rule.window_seconds)
        # A pod that was slow to start gets a whole window in which its callers can come back.
        has_started = ready > 0 and self._ready == 0
        if has_started or rule.min_replicas > 0:
            self._kept_at = now
        self._now = now
        self._ready = ready
        self._asked = self._delayed(rule, self._asked_by_load(rule))

    def choose(self, rule: ScalingRule, current: int) -> int:
        """The number of replicas that the Deployment should have, given that it is set to `current`."""
        if current == 0 or self._ready > 0:
            self._starting_since = None
        elif self._starting_since is None:
            self._starting_since = self._now
        if self._may_sleep(rule, current):
            return 0
        if rule.metric == "activity":
            return current or replicas_on_waking(rule)
        wanted = max(self._asked, 1)
        if not self._knows_the_load(rule):
            wanted = max(wanted, current)
        return min(max(wanted, rule.min_replicas), rule.max_replicas)

    def _may_sleep(self, rule: ScalingRule, current: int) -> bool:
        history = self._history
        if rule.min_replicas > 0 or history.active:
            return False
        if current == 0:
            return True
        if not self._knows_the_load(rule) or self.in_panic:
            return False
        if self._starting_since is not None:
            return self._now - max(self._starting_since, history.last_used) >= MAX_START_SECONDS
        idle_seconds = self._now - max(history.last_used, self._kept_at)
        return idle_seconds >= rule.window_seconds + rule.scale_down_delay_seconds + rule.retention_seconds

    def _knows_the_load(self, rule: ScalingRule) -> bool:
        return self._history.complete and self._history.seconds_known >= rule.window_seconds

    def _asked_by_load(self, rule: ScalingRule) -> int:
        if rule.metric == "activity":
            return 0
        ready = max(self._ready, 1)
        stable = self._pods_for(rule, rule.window_seconds)
        recent = self._pods_for(rule, rule.window_seconds * rule.panic_window_percent / 100)
        if 100 * recent >= rule.panic_threshold_percent * ready:
            self._panic_until = self._now + rule.window_seconds

        wanted = max(stable, recent) if self.in_panic else stable
        if wanted > 0:
            wanted = max(wanted, rule.activation_replicas)
        wanted = min(max(wanted, ready // 2), MAX_GROWTH * ready)
        self._panic_replicas = max(self._panic_replicas, wanted) if self.in_panic else 0
        return max(wanted, self._panic_replicas)

    def _pods_for(self, rule: ScalingRule, seconds: float) -> int:
        mean = self._history.mean(seconds)
        load = mean.requests_per_second if rule.metric == "rps" else mean.concurrency
        aim = rule.target * rule.utilization_percent / 100
        return math.ceil(load / aim - _ROUNDING_ERROR)

    def _delayed(self, rule: ScalingRule, wanted: int) -> int:
        while self._peaks and self._peaks[-1][1] <= wanted:
            self._peaks.pop()
        self._peaks.append((self._now, wanted))
        while self._peaks[0][0] < self._now - rule.scale_down_delay_seconds:
            self._peaks.popleft()
        return self._peaks[0][1]
