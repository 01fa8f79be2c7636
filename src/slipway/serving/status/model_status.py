"""Builds KServe's `status.modelStatus`, which says whether the model has loaded."""

from slipway.api.kserve import Copies, FailureInfo, ModelStates, ModelStatus, ServiceStatus
from slipway.errors import Problem, shortened
from slipway.planning.observed import Refusal
from slipway.serving.status.conditions import MAX_MESSAGE, TRUE
from slipway.serving.status.health import ComponentHealth

_RUNTIME_REASONS = ("NoSupportingRuntime", "RuntimeDisabled", "RuntimeNotRecognized")


def model_status(old: ServiceStatus, health: ComponentHealth, refusal: Refusal | None) -> ModelStatus:
    """For a valid spec. `refusal` is the API server's, if it would not take one of the children."""
    active = "Loaded" if health.ready_pods else ""
    if health.is_asleep:
        active = "Standby"
    elif health.waking:
        active = "Loading"
    copies = Copies(health.ready_pods, health.failed_pods)

    def status(transition: str, target: str, failure: FailureInfo | None) -> ModelStatus:
        return ModelStatus(transition, ModelStates(active, target), copies, failure)

    if refusal:
        info = FailureInfo("InvalidPredictorSpec", refusal.message)
        if refusal.reason == "Invalid":
            return status("InvalidSpec", "FailedToLoad", info)
        # Any other refusal, such as a quota's, may pass by itself.
        return status("InProgress", "Pending", info)
    if health.latest is TRUE:
        return status("UpToDate", "Standby" if health.is_asleep else "Loaded", None)
    if failure := health.failure:
        message = f"{failure.cause}: {failure.error}" if failure.error else failure.cause
        info = FailureInfo("ModelLoadFailed", message, failure.replica, failure.exit_code)
        return status("BlockedByFailedLoad", "FailedToLoad", info)
    # While the next attempt runs, the last failure to load stays visible.
    earlier = old.model_status.last_failure_info if old.model_status else None
    if earlier and earlier.reason != "ModelLoadFailed":
        earlier = None
    return status("InProgress", "Loading" if health.loading else "Pending", earlier)


def invalid_model_status(problem: Problem, ready_pods: int = 0) -> ModelStatus:
    """For a spec that cannot be applied. `ready_pods` counts those that an earlier spec started."""
    reason = problem.reason if problem.reason in _RUNTIME_REASONS else "InvalidPredictorSpec"
    info = FailureInfo(reason, shortened(str(problem), MAX_MESSAGE))
    if ready_pods:
        return ModelStatus("InvalidSpec", ModelStates("Loaded", "FailedToLoad"), Copies(ready_pods), info)
    return ModelStatus("InvalidSpec", ModelStates("", "FailedToLoad"), None, info)
