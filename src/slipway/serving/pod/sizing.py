"""Fits the containers that Slipway has sized in a serving pod to the namespace's LimitRanges and quotas."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from slipway.api.kserve import ODH
from slipway.errors import Problem
from slipway.kube.limit_ranges import RESOURCES, Bounds, amount_in, bounds_of, fit
from slipway.kube.merging import merge
from slipway.kube.objects import LIMIT_RANGE, RESOURCE_QUOTA, Json, RelatedObject
from slipway.planning.observed import Observed
from slipway.serving.inference_service import Component, InferenceService
from slipway.serving.model_sources.fetcher import INITIALIZER
from slipway.serving.model_sources.modelcar import MODELCAR, MODELCAR_INIT
from slipway.serving.pod.built_in import is_built_in, written_containers
from slipway.serving.runtimes import ServingRuntime

# Each container is compared with all the others, so the work needs a bound. No real pod has this many.
_MAX_SIZED_CONTAINERS = 16
# A gateway has one thread, and may hold 128 MiB of bodies.
_SMALL_LIMITS = {"cpu": "1", "memory": "512Mi"}
# A quota with no other scope than these counts every serving pod that has a request.
_SCOPES_OF_SERVERS = ("NotTerminating", "NotBestEffort")


def fit_to_namespace(
    service: InferenceService,
    component: Component,
    runtime: ServingRuntime | None,
    pod: Json,
    observed: Observed,
) -> list[Problem]:
    """Change `pod` in place. Return a warning for each server that got a limit, or a lower one."""
    if not observed.backend.has_control_plane:
        return []
    limit_ranges = observed.lookup.find_all(LIMIT_RANGE, service.namespace)
    for container in _added_containers(component, runtime, pod):
        for resource in RESOURCES:
            bounds = bounds_of(limit_ranges, resource, is_main=False)
            container["resources"] = fit(container["resources"], resource, bounds, {})
    warnings = []
    for container, written in _servers_sized_by_us(service, component, runtime, pod):
        before = container.get("resources", {})
        after = before
        for resource in RESOURCES:
            is_main = container is pod["containers"][0]
            beside = _limits_beside(container, pod, resource)
            bounds = bounds_of(limit_ranges, resource, is_main=is_main, beside=beside)
            if resource not in before.get("limits", {}):
                # Quotas are looked up only when needed. A quota's status changes with every pod in the
                # namespace, and each change starts a pass for every service that looked it up.
                quotas = observed.lookup.find_all(RESOURCE_QUOTA, service.namespace)
                bounds = _with_quotas(bounds, quotas, resource)
            after = fit(after, resource, bounds, written)
        if after != before:
            container["resources"] = after
        if tightened := _tightened(before, after):
            cause = f"its namespace's LimitRange or quota holds {container.get('name')} to {tightened}"
            warnings.append(Problem(component.path, cause, "set `resources` if that is wrong", warning=True))
    return warnings


def small_container_resources(namespace: str, observed: Observed) -> Json:
    """For a gateway or a guard. Neither has a limit of CPU, unless the namespace insists on one."""
    resources: Json = {"requests": {"cpu": "50m", "memory": "64Mi"}}
    if not observed.backend.has_control_plane:
        return resources
    limit_ranges = observed.lookup.find_all(LIMIT_RANGE, namespace)
    quotas = observed.lookup.find_all(RESOURCE_QUOTA, namespace)
    for resource in RESOURCES:
        bounds = _with_quotas(bounds_of(limit_ranges, resource, is_main=False), quotas, resource)
        if bounds.needs_limit or bounds.default_limit:
            resources = merge(resources, {"limits": {resource: _SMALL_LIMITS[resource]}})
        resources = fit(resources, resource, bounds, {})
    return resources


def _added_containers(component: Component, runtime: ServingRuntime | None, pod: Json) -> Iterator[Json]:
    """The containers that Slipway has added to bring the model in."""
    written_specs = [component.pod, runtime.source.spec] if runtime else [component.pod]
    for group in ("initContainers", "containers"):
        written_names = {container.get("name") for spec in written_specs for container in spec.get(group, ())}
        added_names = {INITIALIZER, MODELCAR, MODELCAR_INIT} - written_names
        yield from (container for container in pod.get(group, ()) if container.get("name") in added_names)


def _servers_sized_by_us(
    service: InferenceService, component: Component, runtime: ServingRuntime | None, pod: Json
) -> Iterator[tuple[Json, Json]]:
    """Each container that has amounts of Slipway's choosing, and the resources that its user wrote."""
    has_profile = component.role == "predictor" and f"{ODH}hardware-profile-name" in service.annotations
    containers = pod["containers"]
    if runtime is None:
        own = component.pod.get("containers") or [component.written["art"]]
        pairs = list(zip(containers, own, strict=False))
    elif is_built_in(runtime):
        written = written_containers(service)
        runtime_containers = runtime.containers
        pairs = [
            (server, written.get(server["name"], {}))
            for server in containers
            if server.get("name") in runtime_containers
        ]
    else:
        return
    for container, user_container in pairs[:_MAX_SIZED_CONTAINERS]:
        if not (has_profile and container is containers[0]):
            yield container, user_container.get("resources", {})


def _limits_beside(container: Json, pod: Json, resource: str) -> Decimal:
    """The sum of the limits of the pod's other containers."""
    others = (other for other in pod["containers"] if other is not container)
    limits = (amount_in(other.get("resources", {}).get("limits", {}), resource) for other in others)
    return sum(filter(None, limits), Decimal(0))


def _with_quotas(bounds: Bounds, quotas: Sequence[RelatedObject], resource: str) -> Bounds:
    for quota in quotas:
        scopes = quota.spec.get("scopes") or ()
        if quota.spec.get("scopeSelector") or any(scope not in _SCOPES_OF_SERVERS for scope in scopes):
            continue
        hard = quota.spec.get("hard") or {}
        if f"limits.{resource}" in hard:
            bounds = replace(bounds, needs_limit=True)
        if resource in hard or f"requests.{resource}" in hard:
            bounds = replace(bounds, needs_request=True)
    return bounds


def _tightened(before: Json, after: Json) -> str:
    """The limits that are new or lower in `after`, as text for a warning."""
    changes = []
    for resource in RESOURCES:
        old = amount_in(before.get("limits", {}), resource)
        new = amount_in(after.get("limits", {}), resource)
        if new is not None and (old is None or new < old):
            changes.append(f"{resource} {after['limits'][resource]}")
    return " and ".join(changes)
