"""Applies Open Data Hub's hardware and accelerator profiles, which give a pod resources and nodes."""

import msgspec
from msgspec import field

from slipway.api.kserve import ACCELERATOR_PROFILE, HARDWARE_PROFILE, PROFILE_ANNOTATIONS
from slipway.api.kubeflow import KUEUE_LABEL
from slipway.errors import BlockedError, Problem, quoted
from slipway.kube.objects import Json, Record, Resource
from slipway.planning.observed import Observed
from slipway.serving.containers import merge_container
from slipway.serving.inference_service import InferenceService


class _Placement(Record, frozen=True):
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: list[Json] = field(default_factory=list)


class _Identifier(Record, frozen=True):
    identifier: str
    default_count: str | int | float


class _Queue(Record, frozen=True):
    local_queue_name: str = ""


class _Scheduling(Record, frozen=True):
    kueue: _Queue = _Queue()
    node: _Placement = field(default_factory=_Placement)


class _Profile(_Placement, frozen=True):
    """The fields of both kinds: an accelerator profile has the first two, and tolerations."""

    enabled: bool = True
    identifier: str = ""
    identifiers: tuple[_Identifier, ...] = ()
    scheduling: _Scheduling = field(default_factory=_Scheduling)


def apply_profiles(
    service: InferenceService, pod: Json, observed: Observed, warnings: list[Problem]
) -> dict[str, str]:
    """Set the resources and placement of `pod`, where its user has not. Return labels to add to it."""
    if profile := _find_profile(service, ACCELERATOR_PROFILE, observed, warnings):
        _set_resources(service, pod, {profile.identifier: 1} if profile.identifier else {})
        _set_placement(pod, profile)
    if profile := _find_profile(service, HARDWARE_PROFILE, observed, warnings):
        _set_resources(service, pod, {entry.identifier: entry.default_count for entry in profile.identifiers})
        if queue := profile.scheduling.kueue.local_queue_name:
            return {KUEUE_LABEL: queue}
        _set_placement(pod, profile.scheduling.node)
    return {}


def _find_profile(
    service: InferenceService,
    resource: Resource,
    observed: Observed,
    warnings: list[Problem],
) -> _Profile | None:
    """Return the profile of this kind that the service's annotations name, if they name one."""
    name_key, namespace_key = PROFILE_ANNOTATIONS[resource]
    name = service.annotations.get(name_key)
    named_namespace = service.annotations.get(namespace_key)
    if not name:
        return None
    path = ("metadata", "annotations", name_key)
    lookup = observed.lookup
    shared_namespace = observed.settings.profile_namespace
    if named_namespace and named_namespace not in (service.namespace, shared_namespace):
        remedy = f"use one in {service.namespace}, or one that an administrator has put in {shared_namespace}"
        raise BlockedError(
            ("metadata", "annotations", namespace_key), "names another team's namespace", remedy
        )
    namespaces = [named_namespace or service.namespace]
    if not named_namespace and resource == ACCELERATOR_PROFILE:
        # The older dashboard recorded no namespace for the profiles in its own.
        namespaces.append(shared_namespace)
    profile = next(filter(None, (lookup.find(resource, namespace, name) for namespace in namespaces)), None)
    if profile is None and lookup.sees_all_objects and lookup.has_resource(resource):
        raise BlockedError(
            path,
            f"there is no {resource.kind} {quoted(name)} in {' or '.join(namespaces)}",
            "create it, or name another",
        )
    if profile is None:
        warnings.append(
            Problem(
                path,
                f"has no effect: no {resource.kind} is known here",
                "set `resources` instead",
                warning=True,
            )
        )
        return None
    try:
        spec = msgspec.convert(profile.spec, _Profile)
    except msgspec.ValidationError as error:
        raise BlockedError(path, f"the {resource.kind} {name} is malformed: {error}", "mend it") from None
    if not spec.enabled:
        raise BlockedError(path, f"the {resource.kind} {name} is disabled", "name another")
    return spec


def _set_resources(service: InferenceService, pod: Json, defaults: Json) -> None:
    container = pod["containers"][0]
    # A profile's amounts replace a runtime's, but not the user's own.
    written = (service.served.container if service.served else container).get("resources", {})
    requests = written.get("requests", {})
    limits = written.get("limits", {})
    amounts = {name: requests.get(name, limits.get(name, default)) for name, default in defaults.items()}
    sized = {
        "requests": amounts,
        "limits": {name: limits.get(name, amount) for name, amount in amounts.items()},
    }
    pod["containers"][0] = merge_container(container, {"resources": sized})


def _set_placement(pod: Json, placement: _Placement) -> None:
    if selector := placement.node_selector:
        pod["nodeSelector"] = selector | pod.get("nodeSelector", {})
    written = pod.get("tolerations", [])
    known = {msgspec.json.encode(toleration, order="sorted") for toleration in written}
    added = [
        toleration
        for toleration in placement.tolerations
        if msgspec.json.encode(toleration, order="sorted") not in known
    ]
    if added:
        pod["tolerations"] = [*written, *added]
