"""Which revision gets a request."""

from collections.abc import Sequence

from slipway.traffic.table import Target


class WeightedRotation:
    """Takes targets in turn, so that each gets exactly its weight in a round, spread evenly over it."""

    def __init__(self, targets: Sequence[Target]) -> None:
        self._targets = [target for target in targets if target.weight > 0] or [stable_target(targets)]
        self._total = sum(target.weight for target in self._targets)
        self._credits = [0 for _ in self._targets]

    def next(self) -> Target:
        if len(self._targets) == 1:
            return self._targets[0]
        for position, target in enumerate(self._targets):
            self._credits[position] += target.weight
        richest = self._credits.index(max(self._credits))
        self._credits[richest] -= self._total
        return self._targets[richest]


def stable_target(targets: Sequence[Target]) -> Target:
    """The target that answers in place of a canary that has no pod."""
    return max(targets, key=lambda target: (target.stable, target.weight))


def named_target(targets: Sequence[Target], name: str) -> Target | None:
    return next((target for target in targets if name == target.revision or name in target.tags), None)


def may_sleep(target: Target) -> bool:
    """Whether a target that has no pod is just idle, so that a request would bring one."""
    if target.scaling is None or target.cause:
        return False
    return target.scaling.min_replicas == 0 and target.scaling.max_replicas > 0


def why_no_pod_will_come(target: Target) -> str:
    """The reason not to hold a request for a target that has no ready pod, or nothing if there is none."""
    if target.cause:
        return f"the model cannot start: {target.cause}"
    is_never_woken = target.scaling is None or target.scaling.max_replicas == 0
    if target.weight == 0 and is_never_woken and not target.stable:
        return f"revision {target.revision} has no pod"
    return ""
