"""Puts a served model's children in the order of their writes, and holds back those that must wait."""

from collections.abc import Iterator, Sequence

from slipway.api.kserve import ServiceState
from slipway.kube.objects import AUTOSCALER, CONFIG_MAP, DEPLOYMENT, SCALED_OBJECT, SERVICE
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.serving.deployment.revisions import TemplateChange
from slipway.serving.guard.enforcement import unguarded, unguarded_deployments
from slipway.serving.names import pods_service, slot_names
from slipway.serving.routing.routes import Routing
from slipway.serving.server_planner import SERVER_KINDS, ServerPlan


def wanted_children(
    plan: ServerPlan,
    routing: Routing,
    state: ServiceState,
    observed: Observed,
    *,
    is_serving: bool,
    frozen: bool,
) -> list[DesiredChild]:
    """`state` is what this pass stores. A write that is refused stops those after it."""

    def exists(child: DesiredChild) -> bool:
        return child.name in observed.children.get(child.resource, ())

    # A model that cannot be updated must not hold up a rollback in the table. Nor must a gateway that cannot
    # be made hold up the model.
    wanted = [*plan.services, *filter(exists, plan.gateway_children), *plan.workloads]
    if is_serving or observed.is_preview:
        wanted += routing.children
    else:
        # A route is created or changed only once something answers behind it.
        wanted += map(_left_as_it_is, routing.children)
    if state.gateway:
        wanted += (child for child in plan.gateway_children if not exists(child))
    listed = {(child.resource, child.name) for child in wanted}
    renamed = [] if is_serving else _renamed(plan, observed)
    if state.gateway and set(renamed) & set(state.gateway.fronted):
        # The table goes on leading to the pods that answer.
        wanted = [_left_as_it_is(child) if child.resource == CONFIG_MAP else child for child in wanted]
    kept = _outgoing(plan, renamed, observed, frozen=frozen)
    wanted += dict.fromkeys(child for child in kept if (child.resource, child.name) not in listed)
    if plan.server.access and observed.refusal and observed.backend.has_control_plane:
        # If open pods cannot be replaced, they must at least go. A later pass makes the Deployment anew.
        open_ones = {(DEPLOYMENT, name) for name in unguarded_deployments(observed)}
        wanted = [child for child in wanted if (child.resource, child.name) not in open_ones]
    if not frozen:
        return wanted
    if _holds_back_an_edit(plan):
        # A Service that was deleted is made again, but nothing that belongs to the edit.
        lost = [child for child in plan.services if not exists(child)]
        return [child if child in lost else _left_as_it_is(child) for child in wanted]
    # The table also says how the pods are doing, so the model could not sleep without it.
    return [
        _left_as_it_is(child) if exists(child) and child.resource != CONFIG_MAP else child for child in wanted
    ]


def held_state(plan: ServerPlan, before: ServiceState) -> ServiceState:
    """What a frozen service stores. An edit must still be seen as an edit once it is unfrozen."""
    components = before.components
    if not _holds_back_an_edit(plan):
        components = {slot.name: slot.state for slot in plan.slots}
    return ServiceState(components=components, rollouts=before.rollouts, gateway=before.gateway)


def _holds_back_an_edit(plan: ServerPlan) -> bool:
    # A second slot is made by an edit, or moves on with one.
    return any(each.latest.change is TemplateChange.EDIT or len(each.slots) > 1 for each in plan.components)


def _renamed(plan: ServerPlan, observed: Observed) -> list[str]:
    """The Deployments of earlier names, which go on serving until their successors do."""
    server = plan.server
    must_go = server.access and observed.backend.has_control_plane and unguarded(observed)
    # A group is replaced by leaving it out, and its successor needs the GPUs that others hold.
    if must_go or server.has_groups:
        return []
    current = {name for each in plan.components for name in slot_names(each.served.name)}
    current |= {server.gateway_name, *(slot.name for slot in plan.slots)}
    return sorted(observed.children.get(DEPLOYMENT, {}).keys() - current)


def _outgoing(
    plan: ServerPlan, renamed: Sequence[str], observed: Observed, *, frozen: bool
) -> Iterator[DesiredChild]:
    """The children that the spec no longer describes, and that must stay for now."""
    if plan.gateway:
        names = (*plan.gateway.left, *plan.gateway.fronted, *map(pods_service, renamed))
        yield from (DesiredChild(SERVICE, name) for name in names)
    for kind in (SERVICE, DEPLOYMENT, AUTOSCALER, SCALED_OBJECT):
        yield from (DesiredChild(kind, name) for name in renamed)
    if frozen:
        for kind in SERVER_KINDS:
            yield from (DesiredChild(kind, name) for name in observed.children.get(kind, ()))


def _left_as_it_is(child: DesiredChild) -> DesiredChild:
    """A child with no manifest is kept if it exists, and is neither created nor updated."""
    return child._replace(build=None)
