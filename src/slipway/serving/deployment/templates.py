"""Decides which pod template one Deployment of a component gets."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from slipway.api.kserve import ComponentState, ServiceStatus
from slipway.kube.objects import DEPLOYMENT, DIGEST_ANNOTATION, Deployment, Json
from slipway.planning.observed import Observed
from slipway.planning.plan import stamp
from slipway.serving.deployment import port_change, revisions
from slipway.serving.deployment.draining import drain_seconds_of, with_draining
from slipway.serving.deployment.revisions import TemplateChange
from slipway.serving.guard.listening import switches_in
from slipway.serving.guard.sidecar import Protection, scheme_of
from slipway.serving.model_server import ModelServer, ServerComponent
from slipway.serving.names import OTHER_SLOT, suffixed
from slipway.serving.status import health


class ChosenTemplate(NamedTuple):
    """The template that a Deployment is to have, and what status records of it."""

    template: Json
    state: ComponentState
    change: TemplateChange

    @property
    def revision(self) -> str:
        return str(self.template["metadata"].get("annotations", {}).get(DIGEST_ANNOTATION, ""))


@dataclass(frozen=True)
class SlotTemplates:
    """Renders one component for either of its Deployments, which each method takes by name."""

    server: ModelServer
    served: ServerComponent
    protection: Protection | None
    old: ServiceStatus
    observed: Observed

    def before(self, name: str) -> ComponentState:
        return self.old.slipway.components.get(name, ComponentState())

    def live(self, name: str) -> Deployment | None:
        found = self.observed.children.get(DEPLOYMENT, {}).get(name)
        return found if isinstance(found, Deployment) else None

    def selector(self, name: str) -> dict[str, str]:
        selector = dict(self.served.selector)
        if name != self.served.name:
            first = next(iter(selector))
            selector[first] = suffixed(selector[first], OTHER_SLOT)
        return selector

    @property
    def scheme(self) -> str:
        """What its guards are to speak. Empty if it is to have none."""
        return self.protection.scheme if self.protection else ""

    def rendered(self, name: str) -> ChosenTemplate:
        """The newest template, and how it differs from what the Deployment has."""
        served = self.served
        template = served.template | {"metadata": copy.deepcopy(served.template["metadata"])}
        template["metadata"]["labels"] |= self.selector(name)
        inputs = dict(served.inputs)
        if self.protection:
            template = self.protection.guarded(template, served, served.listen_on, self.observed)
            # These are written in places that no other input covers.
            written = [self.protection.certificate, served.listen_on, served.upstream.timeout_seconds]
            inputs["guard"] = revisions.digest_of(written)
        state = ComponentState(stamp(template), inputs)
        return ChosenTemplate(template, state, self._change(name, template, state))

    def _change(self, name: str, template: Json, state: ComponentState) -> TemplateChange:
        live = self.live(name)
        before = self.before(name)
        if live is None:
            return TemplateChange.NONE
        if scheme_of(live.template) != self.scheme and before.revision != state.revision:
            return TemplateChange.EDIT
        if before.revision:
            return revisions.change_since(before, state, live)
        return revisions.change_without_record(self.server.workload, self.old, template, live)

    def newest(self, name: str, *, drains: bool) -> ChosenTemplate:
        """The newest template, unless the Deployment has a reason to keep its own."""
        template, state, change = self.rendered(name)
        live = self.live(name)
        seconds = int(self.served.upstream.timeout_seconds) if drains else 0
        if live and live.revision == state.revision:
            seconds = drain_seconds_of(live.template)
        if seconds:
            template = with_draining(template, seconds)
        if live is None:
            return ChosenTemplate(template, state, change)
        lacks_its_guard = bool(self.scheme) and scheme_of(live.template) != self.scheme
        if change is TemplateChange.UPGRADE and (lacks_its_guard or health.cannot_start(name, self.observed)):
            # No pod that may serve would be lost, and the new release may be what mends it.
            change = TemplateChange.NONE
        if change is TemplateChange.UPGRADE:
            state = replace(state, kept_template=revisions.digest_of(live.template))
        pods = health.pods_of(name, self.observed)
        must_wait = port_change.must_finish_first(self.before(name).port_change, pods, self.observed.now)
        if change is TemplateChange.UPGRADE or (must_wait and not lacks_its_guard):
            template = live.template
        return ChosenTemplate(template, state, change)

    def kept(self, name: str, live: Deployment) -> ChosenTemplate:
        """The template of an earlier revision. It changes only to get a guard."""
        template = live.template
        before = self.before(name)
        if self.protection and not scheme_of(template):
            template["metadata"].setdefault("annotations", {})
            server = template["spec"]["containers"][0]
            # The newest revision's flags may mean nothing to another program.
            is_same_program = server.get("image") == self.served.template["spec"]["containers"][0].get(
                "image"
            )
            listen_on = self.served.listen_on if is_same_program else switches_in(None, server)
            template = self.protection.guarded(template, self.served, listen_on, self.observed)
            stamp(template)
            before = replace(before, was_ready=False)
        return ChosenTemplate(template, before, TemplateChange.NONE)
