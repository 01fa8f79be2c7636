"""Decides which Services lead to the gateway, so that none is moved to something that cannot answer."""

from collections.abc import Sequence
from datetime import datetime, timedelta

from slipway.api.kserve import SteeringState
from slipway.kube.objects import SERVICE, whole_seconds
from slipway.planning.observed import Observed
from slipway.serving.deployment.component import ComponentPlan
from slipway.serving.status import health

# How long a gateway goes on after a Service has left it, for the connections that are open and the nodes
# that have yet to hear of it.
_TIME_TO_LEAVE = timedelta(seconds=30)


def steer(
    name: str, components: Sequence[ComponentPlan], before: SteeringState | None, observed: Observed
) -> SteeringState | None:
    """Take the next step. None means that there is to be no gateway."""
    is_needed = any(component.needs_gateway for component in components)
    if before is None and not is_needed:
        return None
    before = before or SteeringState(name)
    now = whole_seconds(observed.now)
    services = observed.children.get(SERVICE, {})
    is_available = health.available_replicas(name, observed) > 0
    fronted = []
    moved_at = before.moved_at
    for component in components:
        service = component.served.service_name
        if service in before.fronted:
            # A gateway that is needed is never bypassed, even if it fails.
            if component.needs_gateway or (is_available and _has_yet_to_start(component, observed)):
                fronted.append(service)
        elif component.needs_gateway and (service not in services or not observed.backend.has_control_plane):
            fronted.append(service)
        elif component.needs_gateway and is_available:
            fronted.append(service)
            moved_at = now

    if any(_has_yet_to_start(component, observed) for component in components):
        # The Service of a component that has been renamed goes on answering until its successor does.
        current = {component.served.service_name for component in components}
        fronted += (service for service in before.fronted if service in services.keys() - current)

    newly_left = [service for service in before.fronted if service not in fronted]
    left_at = now if newly_left else before.left_at
    if left_at and observed.now < left_at + _TIME_TO_LEAVE:
        left = sorted({*before.left, *newly_left} - set(fronted))
        return SteeringState(name, tuple(fronted), moved_at, tuple(left), left_at)
    return SteeringState(name, tuple(fronted), moved_at) if is_needed or fronted else None


def leaves_at(state: SteeringState) -> datetime | None:
    return state.left_at + _TIME_TO_LEAVE if state.left_at else None


def _has_yet_to_start(component: ComponentPlan, observed: Observed) -> bool:
    stable = component.stable
    return not health.available_replicas(stable.name, observed) and not stable.health.is_switched_off
