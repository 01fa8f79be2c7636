"""Says in KServe's terms which revisions of a component exist, and how its requests are shared."""

from slipway.api.kserve import CanaryStatus, RoleStatus, ServiceStatus, TrafficShare
from slipway.serving.deployment.component import ComponentPlan, RevisionShare, revision_name
from slipway.serving.status.conditions import TRUE
from slipway.serving.status.health import ComponentHealth
from slipway.serving.status.model_status import model_status


def shares_in_force(component: ComponentPlan, *, is_fronted: bool) -> list[tuple[RevisionShare, int]]:
    """The stable revision takes the share of any other that cannot answer, or that nothing routes to."""
    stable, *others = component.shares
    percents = [share.percent if is_fronted and share.slot.health.serving is TRUE else 0 for share in others]
    return [(stable, 100 - sum(percents)), *zip(others, percents, strict=True)]


def serving_health(component: ComponentPlan) -> ComponentHealth:
    """The health of the revision on which the component's readiness rests."""
    stable, *others = component.shares
    answering = (
        share.slot.health for share in others if share.percent == 100 and share.slot.health.serving is TRUE
    )
    return next(answering, stable.slot.health)


def component_status(component: ComponentPlan, url: str, *, is_fronted: bool) -> RoleStatus:
    rollout = component.rollout
    if rollout is None:
        return RoleStatus(url)
    name = component.served.name
    newest_ready = rollout.latest if component.latest.state.was_ready else rollout.rolled_out
    traffic = [
        TrafficShare(
            share.name, share.slot is component.latest, percent, "prev" if "prev" in share.tags else ""
        )
        for share, percent in shares_in_force(component, is_fronted=is_fronted)
    ]
    return RoleStatus(
        url,
        latest_created_revision=revision_name(name, rollout, rollout.latest),
        latest_ready_revision=revision_name(name, rollout, newest_ready),
        latest_rolledout_revision=revision_name(name, rollout, rollout.rolled_out),
        previous_rolledout_revision=revision_name(name, rollout, rollout.previous),
        traffic=tuple(sorted(traffic, key=lambda share: not share.latest_revision)),
    )


def canary_statuses(component: ComponentPlan, *, is_fronted: bool) -> list[CanaryStatus]:
    in_force = {
        share.slot.name: (share, percent)
        for share, percent in shares_in_force(component, is_fronted=is_fronted)
    }
    statuses = []
    for canary in component.served.canaries:
        if canary.served.name in in_force:
            share, percent = in_force[canary.served.name]
            health = share.slot.health
            model = model_status(ServiceStatus(), health, None)
            statuses.append(CanaryStatus(canary.name, health.serving is TRUE, percent, model))
    return statuses
