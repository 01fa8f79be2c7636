"""Words a service's health as KServe's status."""

from collections.abc import Mapping
from datetime import datetime

from slipway.api.kserve import Copies, FailureInfo, ModelStates, ModelStatus, ServiceCondition, ServiceStatus
from slipway.errors import Problem
from slipway.kube.objects import whole_seconds
from slipway.planning.observed import Refusal
from slipway.serving.status.health import TRUE, ComponentHealth, ConditionValue

_FEED_READY = ("PredictorReady", "IngressReady", "Ready")
_RUNTIME_REASONS = ("NoSupportingRuntime", "RuntimeDisabled", "RuntimeNotRecognized")
_LONGEST_MESSAGE = 2000


def find(status: ServiceStatus, kind: str) -> ServiceCondition:
    return next((each for each in status.conditions if each.type == kind), ServiceCondition(kind, "Unknown"))


def with_ready(
    old: ServiceStatus, values: Mapping[str, ConditionValue], now: datetime
) -> tuple[ServiceCondition, ...]:
    """`values` holds those that decide Ready in the order in which they are to be blamed."""
    deciding = [value for kind, value in values.items() if kind in (*_FEED_READY, "TransformerReady")]
    ready = next((value for value in deciding if value.status != "True"), TRUE)
    result = []
    for kind, (status, reason, message) in sorted({**values, "Ready": ready}.items()):
        before = find(old, kind)
        since = before.last_transition_time if before.status == status else None
        severity = "" if kind in _FEED_READY else "Info"
        since = since or whole_seconds(now)
        result.append(ServiceCondition(kind, status, reason, shortened(message), severity, since))
    return tuple(result)


def model_status(old: ServiceStatus, health: ComponentHealth, refusal: Refusal | None) -> ModelStatus:
    failure = health.failure
    before = old.model_status or ModelStatus()
    active = "Loaded" if health.ready_pods else ""
    info = before.last_failure_info
    if refusal:
        # Any other refusal, such as a quota's, may pass by itself.
        invalid = refusal.reason == "Invalid"
        transition, target = ("InvalidSpec", "FailedToLoad") if invalid else ("InProgress", "Pending")
        info = FailureInfo("InvalidPredictorSpec", refusal.message)
    elif health.latest is TRUE:
        transition = "UpToDate"
        target = "Loaded"
        info = None
    elif failure:
        transition = "BlockedByFailedLoad"
        target = "FailedToLoad"
        info = FailureInfo("ModelLoadFailed", failure.cause, failure.replica, failure.exit_code)
    else:
        transition = "InProgress"
        target = "Loading" if health.loading else "Pending"
        info = info if info and info.reason == "ModelLoadFailed" else None
    return ModelStatus(
        transition, ModelStates(active, target), Copies(health.ready_pods, health.failed_pods), info
    )


def invalid_model_status(problem: Problem, ready_pods: int = 0) -> ModelStatus:
    """`ready_pods` were made from an earlier spec."""
    reason = problem.reason if problem.reason in _RUNTIME_REASONS else "InvalidPredictorSpec"
    info = FailureInfo(reason, shortened(str(problem)))
    if ready_pods:
        return ModelStatus("InvalidSpec", ModelStates("Loaded", "FailedToLoad"), Copies(ready_pods), info)
    return ModelStatus("InvalidSpec", ModelStates("", "FailedToLoad"), None, info)


def shortened(message: str) -> str:
    """A message may quote a user's text, and status repeats it in every condition."""
    return message if len(message) <= _LONGEST_MESSAGE else f"{message[: _LONGEST_MESSAGE - 3]}..."
