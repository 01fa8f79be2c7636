"""Decides what a change of status is worth: an Event, a prompt write, or neither."""

from msgspec.structs import replace

from slipway.api.kserve import ServiceStatus
from slipway.planning.plan import Event
from slipway.serving.status import conditions


def readiness_event(kind: str, name: str, old: ServiceStatus, new: ServiceStatus) -> Event | None:
    """An Event if the service has become ready, has stopped being so, or has a new reason not to be."""
    before = conditions.find(old, "Ready")
    after = conditions.find(new, "Ready")
    message = new.slipway.message
    if after.status == "True" and before.status != "True":
        return Event(f"{kind}Ready", f"{kind} {name} is ready")
    if after.status != "True" and before.status == "True":
        text = f"{kind} {name} is no longer ready: {message}"
        return Event(f"{kind}NotReady", text, warning=True)
    if after.status == "False" and after.reason not in (before.reason, "NotReady", "Stopped"):
        return Event(after.reason, message, warning=True)
    return None


def refused_edit_event(old: ServiceStatus, new: ServiceStatus) -> Event | None:
    """An Event for an edit that was refused while the service stays ready, which Ready does not show."""
    is_ready = conditions.find(new, "Ready").status == "True"
    is_refused = new.model_status is not None and new.model_status.transition_status == "InvalidSpec"
    if is_ready and is_refused and new.slipway.message != old.slipway.message:
        reason = conditions.find(new, "LatestDeploymentReady").reason
        return Event(reason, new.slipway.message, warning=True)
    return None


def is_startup_progress(old: ServiceStatus, new: ServiceStatus) -> bool:
    """Whether the service is still starting, and nothing that a later pass needs has changed."""
    reasons = {conditions.find(old, "Ready").reason, conditions.find(new, "Ready").reason}
    return (
        reasons <= {"Deploying", "NotReady"}
        and old.observed_generation == new.observed_generation
        and old.slipway == replace(new.slipway, message=old.slipway.message)
    )
