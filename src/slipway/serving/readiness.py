"""Sums up a server's plan: what keeps it from being ready, and whether its newest spec is in force."""

from collections.abc import Iterator, Mapping, Sequence

from slipway.serving import traffic_status
from slipway.serving.deployment.children import Slot
from slipway.serving.deployment.revisions import TemplateChange
from slipway.serving.server_planner import ServerPlan
from slipway.serving.status.conditions import TRUE, ConditionValue
from slipway.serving.status.health import ComponentHealth


def obstacles_in_front(plan: ServerPlan) -> list[ConditionValue]:
    """What keeps the service from being ready, however well its models do."""
    obstacles = []
    auth = plan.conditions.get("AuthEnforced", TRUE)
    if auth.status == "False":
        obstacles.append(auth)
    if plan.gateway and plan.gateway.fronted and plan.conditions["GatewayReady"] is not TRUE:
        obstacles.append(plan.conditions["GatewayReady"])
    return obstacles


def progress(plan: ServerPlan) -> Iterator[ConditionValue]:
    """Each thing that must be true before the newest spec is in force."""
    for component in plan.components:
        is_answering = traffic_status.serving_health(component).serving is TRUE
        for share in component.shares:
            value = share.slot.health.latest
            is_only_starting = value.reason == "NotReady" and not share.slot.health.failure
            if is_answering and len(component.shares) > 1 and is_only_starting:
                value = ConditionValue("Unknown", "Deploying", f"{share.name} is starting: {value.message}")
            yield value
        if component.rollout and len(component.shares) > 1 and not component.latest.state.was_ready:
            message = f"{component.latest.name} gets its share once enough of its pods are ready"
            yield ConditionValue("Unknown", "Deploying", message)
        if component.needs_gateway:
            gateway = plan.conditions["GatewayReady"]
            is_only_starting = gateway.reason == "NotReady" and not plan.is_fronted(component)
            yield ConditionValue("Unknown", "Deploying", gateway.message) if is_only_starting else gateway


def ready_message(health: Mapping[str, ComponentHealth]) -> str:
    if waking := next((each.waking for each in health.values() if each.waking), ""):
        return f"waking: {waking}"
    if any(each.is_asleep for each in health.values()):
        return "asleep, with no pods; the next request wakes it"
    return "ready"


def update_available(slots: Sequence[Slot]) -> ConditionValue | None:
    """LatestDeploymentReady, if any Deployment keeps its pods from before an upgrade of Slipway."""
    outdated = [slot.name for slot in slots if slot.change is TemplateChange.UPGRADE]
    if not outdated:
        return None
    message = (
        "ready, with pods as they were before Slipway or its settings changed; to renew them,"
        f" run `kubectl rollout restart deployment {' '.join(outdated)}`"
    )
    return ConditionValue("True", "UpdateAvailable", message)
