"""Decides which of a component's two Deployments holds which revision, under `canaryTrafficPercent`.

A new revision goes to the Deployment that is not rolled out, and the other keeps its template. So a
promotion and a rollback only move traffic.
"""

from datetime import datetime, timedelta

from msgspec.structs import replace

from slipway.api.kserve import RolloutState
from slipway.kube.objects import whole_seconds
from slipway.serving.deployment.revisions import TemplateChange, is_edit
from slipway.serving.deployment.templates import SlotTemplates
from slipway.serving.guard.sidecar import scheme_of
from slipway.serving.names import slot_names

# How long a revision keeps its pods after it has lost its traffic. A quick change of mind is then free.
_KEPT_WARM = timedelta(seconds=30)


def other_slot(templates: SlotTemplates, name: str) -> str:
    first, second = slot_names(templates.served.name)
    return second if name == first else first


def place_newest(templates: SlotTemplates) -> RolloutState | None:
    """Decide which Deployment gets the newest spec. None if there is only the one, and no canary."""
    first = templates.served.name
    percent = templates.served.component.options.canary_traffic_percent
    rollout = templates.old.slipway.rollouts.get(first)
    if rollout is None:
        if percent is None:
            return None
        rollout = RolloutState(first, first if templates.live(first) else "", numbers={first: 1})
    rollout = _without_lost_slots(rollout, templates)
    latest = rollout.latest
    other = other_slot(templates, latest)
    is_edited = not _holds_newest(templates, latest)

    if percent is None and latest != first:
        # The field is gone, so the spec converges on the first Deployment, while the second answers.
        if templates.before(latest).was_ready:
            rollout = replace(rollout, rolled_out=latest, previous="")
        if _holds_newest(templates, first) and templates.live(first):
            return replace(rollout, latest=first)
        return _numbered(rollout, first, None if is_edited else rollout.numbers.get(latest))
    if not is_edited:
        is_lowered = percent is not None and percent < 100
        if is_lowered and rollout.previous and latest == rollout.rolled_out:
            return replace(rollout, rolled_out=rollout.previous, previous="")
        return rollout
    if percent is None or not rollout.rolled_out or _must_stop_first(templates, rollout, percent):
        return _numbered(rollout, latest)
    if templates.live(other) and _holds_newest(templates, other):
        # The spec has gone back to what the other Deployment has.
        return replace(rollout, latest=other, previous="")
    return _numbered(replace(rollout, previous=""), other if latest == rollout.rolled_out else latest)


def promoted(rollout: RolloutState, percent: int | None, *, latest_was_ready: bool) -> RolloutState:
    """Make the newest revision the rolled-out one, if it is to have all traffic and has been ready."""
    is_due = percent is None or percent >= 100 or not rollout.rolled_out
    if rollout.latest == rollout.rolled_out or not (is_due and latest_was_ready):
        return rollout
    return replace(rollout, rolled_out=rollout.latest, previous=rollout.rolled_out)


def with_spare_timed(rollout: RolloutState, templates: SlotTemplates) -> RolloutState:
    """Record when the other Deployment became one that gets no traffic."""
    spare = other_slot(templates, rollout.latest)
    if spare == rollout.rolled_out or templates.live(spare) is None:
        return replace(rollout, spare_since=None)
    before = templates.old.slipway.rollouts.get(templates.served.name)
    is_same_spare = before is not None and before.latest == rollout.latest
    since = rollout.spare_since if is_same_spare else None
    return replace(rollout, spare_since=since or whole_seconds(templates.observed.now))


def spare_stops_at(rollout: RolloutState) -> datetime | None:
    return rollout.spare_since + _KEPT_WARM if rollout.spare_since else None


def _holds_newest(templates: SlotTemplates, name: str) -> bool:
    """Whether no user has changed the template since this Deployment was given one."""
    rendered = templates.rendered(name)
    return rendered.change is not TemplateChange.EDIT and not is_edit(templates.before(name), rendered.state)


def _numbered(rollout: RolloutState, latest: str, number: int | None = None) -> RolloutState:
    number = number or max(rollout.numbers.values(), default=0) + 1
    return replace(rollout, latest=latest, numbers=rollout.numbers | {latest: number})


def _must_stop_first(templates: SlotTemplates, rollout: RolloutState, percent: int) -> bool:
    """Whether the user has said that there is no room for two revisions, and asked for no split."""
    strategy = templates.served.component.options.deployment_strategy or {}
    return percent >= 100 and strategy.get("type") == "Recreate" and rollout.latest == rollout.rolled_out


def _without_lost_slots(rollout: RolloutState, templates: SlotTemplates) -> RolloutState:
    """Forget a revision whose Deployment has been deleted, or that cannot share a Service with the newest."""
    if rollout.rolled_out and not can_keep(templates, rollout.rolled_out):
        rollout = replace(rollout, rolled_out="")
    if rollout.previous and not can_keep(templates, rollout.previous):
        rollout = replace(rollout, previous="")
    return rollout


def can_keep(templates: SlotTemplates, name: str) -> bool:
    """A guard can be added to a kept template, but one that it has cannot take up or give up TLS."""
    live = templates.live(name)
    if live is None:
        return False
    scheme = scheme_of(live.template)
    return not scheme or (scheme == "https") == (templates.scheme == "https")
