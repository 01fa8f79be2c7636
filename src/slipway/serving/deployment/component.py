"""Plans the Deployments of one component, and the share of its requests that each is to get."""

import dataclasses
import math
from dataclasses import dataclass, field
from datetime import datetime

from slipway.api.kserve import RolloutState
from slipway.errors import Problem
from slipway.serving.deployment import slots
from slipway.serving.deployment.children import Slot, build_slot
from slipway.serving.deployment.groups.children import build_groups
from slipway.serving.deployment.templates import SlotTemplates
from slipway.serving.guard.sidecar import scheme_of
from slipway.serving.model_server import ServerComponent
from slipway.serving.names import slot_names
from slipway.serving.request_scaling import min_replicas


@dataclass(frozen=True)
class RevisionShare:
    """A revision that may be sent requests."""

    slot: Slot
    name: str
    # Of the requests. A revision that has never been ready has none.
    percent: int
    tags: tuple[str, ...] = ()


@dataclass(frozen=True)
class ComponentPlan:
    """The Deployments of one component."""

    served: ServerComponent
    # All that should exist. The first has the newest spec.
    slots: list[Slot]
    # The first is the stable one, to which the Service leads unless it leads to the gateway.
    shares: list[RevisionShare]
    rollout: RolloutState | None = None
    warnings: list[Problem] = field(default_factory=list)
    wake_at: datetime | None = None

    @property
    def latest(self) -> Slot:
        return self.slots[0]

    @property
    def stable(self) -> Slot:
        return self.shares[0].slot

    @property
    def needs_gateway(self) -> bool:
        return self.served.needs_gateway or len(self.slots) > 1


def revision_name(component: str, rollout: RolloutState, slot: str) -> str:
    return f"{component}-{rollout.numbers.get(slot, 1):05}" if slot else ""


def plan_component(templates: SlotTemplates) -> ComponentPlan:
    served = templates.served
    if served.workers:
        groups = build_groups(templates, served.workers)
        return ComponentPlan(served, [groups], [RevisionShare(groups, served.name, 100)])
    _, second = slot_names(served.name)
    # A revision that `canaryTrafficPercent` has left in the second slot must first give way.
    if served.canaries and templates.live(second) is None:
        return _with_named_canaries(templates)
    if rollout := slots.place_newest(templates):
        return _with_rollout(templates, rollout)
    slot = build_slot(templates, served.name, templates.newest(served.name, drains=served.needs_gateway))
    return ComponentPlan(served, [slot], [RevisionShare(slot, served.name, 100)])


def _with_named_canaries(templates: SlotTemplates) -> ComponentPlan:
    served = templates.served
    shares = []
    ceded = 0
    for canary in served.canaries:
        own = dataclasses.replace(templates, served=canary.served)
        name = canary.served.name
        slot = build_slot(own, name, own.newest(name, drains=True), is_in_a_split=True)
        shares.append(
            RevisionShare(slot, name, canary.percent if slot.state.was_ready else 0, (canary.name,))
        )
        # The stable model gives up replicas only to those that can take its requests.
        ceded += min_replicas(canary.served.component) if shares[-1].percent else 0
    stable = build_slot(
        templates, served.name, templates.newest(served.name, drains=True), ceded_replicas=ceded
    )
    rest = RevisionShare(stable, served.name, 100 - sum(share.percent for share in shares))
    return ComponentPlan(served, [stable, *(share.slot for share in shares)], [rest, *shares])


def _with_rollout(templates: SlotTemplates, rollout: RolloutState) -> ComponentPlan:
    served = templates.served
    percent = served.component.options.canary_traffic_percent
    chosen = templates.newest(rollout.latest, drains=True)
    asked = 100 if percent is None else min(percent, 100)
    needed_pods = _pods_for(asked, templates) if rollout.rolled_out not in ("", rollout.latest) else 1
    latest = build_slot(templates, rollout.latest, chosen, is_in_a_split=True, needed_pods=needed_pods)
    warnings = list(_lost_revision(templates, rollout))
    rollout = slots.promoted(rollout, percent, latest_was_ready=latest.state.was_ready)
    rollout = slots.with_spare_timed(rollout, templates)
    newest = RevisionShare(latest, revision_name(served.name, rollout, latest.name), 100, ("latest",))

    name = slots.other_slot(templates, latest.name)
    live = templates.live(name)
    stops_at = slots.spare_stops_at(rollout)
    has_stopped = stops_at is not None and stops_at <= templates.observed.now
    if live is None or not slots.can_keep(templates, name) or (has_stopped and percent is None):
        is_over = percent is None and latest.name == served.name
        return ComponentPlan(served, [latest], [newest], None if is_over else rollout, warnings)
    other = build_slot(templates, name, templates.kept(name, live), is_parked=has_stopped, is_in_a_split=True)
    if name != rollout.rolled_out:
        wake_at = None if has_stopped else stops_at
        return ComponentPlan(served, [latest, other], [newest], rollout, warnings, wake_at)

    share = asked if latest.state.was_ready else 0
    if latest.state.was_ready and not other.state.was_ready and not other.health.ready_pods:
        # After a rollback, the earlier revision gets its share once it has started again.
        share = 100
    if served.component.autoscaler_class == "external":
        cause = f"the revisions run as {' and '.join(slot_names(served.name))}, and Slipway scales neither"
        path = (*served.component.path, "canaryTrafficPercent")
        warnings.append(Problem(path, cause, "have your autoscaler size both", warning=True))
    if scheme_of(other.template) and not templates.scheme:
        cause = "the earlier revision goes on asking for tokens"
        path = (*served.component.path, "canaryTrafficPercent")
        warnings.append(Problem(path, cause, "write 100 to promote the newest", warning=True))
    earlier = RevisionShare(other, revision_name(served.name, rollout, name), 100 - share, ("prev",))
    shares = [earlier, dataclasses.replace(newest, percent=share)]
    if share == 100 and not other.health.ready_pods:
        shares.reverse()
    return ComponentPlan(served, [latest, other], shares, rollout, warnings)


def _pods_for(percent: int, templates: SlotTemplates) -> int:
    """How many pods a new revision needs before it is given this share, so that it is not overrun."""
    component = templates.served.component
    # Otherwise nothing may ever raise its count above one.
    is_sized_by_us = (
        component.autoscaler_class in ("hpa", "none") and templates.observed.backend.has_control_plane
    )
    return max(math.ceil(min_replicas(component) * percent / 100), 1) if is_sized_by_us else 1


def _lost_revision(templates: SlotTemplates, rollout: RolloutState) -> list[Problem]:
    served = templates.served
    before = templates.old.slipway.rollouts.get(served.name)
    if before is None or rollout.rolled_out or before.rolled_out in ("", before.latest):
        return []
    cause = (
        f"the revision {revision_name(served.name, before, before.rolled_out)} is gone with the Deployment"
        f" {before.rolled_out}, so the newest gets all requests"
    )
    path = (*served.component.path, "canaryTrafficPercent")
    return [Problem(path, cause, "to go back, restore the earlier spec", warning=True, reason="RevisionLost")]
