"""Open Data Hub's hardware and accelerator profiles."""

from slipway.api.objects import Json, Referent, Resource
from slipway.api.plan import Observed
from slipway.api.problems import BlockedError, Problem, quoted
from slipway.api.services import ACCELERATOR_PROFILE, HARDWARE_PROFILE, ODH
from slipway.serving.merge import merge_container
from slipway.serving.service import Service


def apply_profiles(
    service: Service, pod: Json, observed: Observed, warnings: list[Problem]
) -> dict[str, str]:
    """Size and place `pod`, leaving what its user wrote. Return labels for it."""
    keys = (f"{ODH}accelerator-name", f"{ODH}accelerator-profile-namespace")
    if profile := _find(service, ACCELERATOR_PROFILE, keys, observed, warnings):
        _size(service, pod, {profile.spec["identifier"]: 1} if profile.spec.get("identifier") else {})
        _place(pod, profile.spec)
    keys = (f"{ODH}hardware-profile-name", f"{ODH}hardware-profile-namespace")
    if profile := _find(service, HARDWARE_PROFILE, keys, observed, warnings):
        identifiers = profile.spec.get("identifiers", ())
        _size(
            service,
            pod,
            {each["identifier"]: each["defaultCount"] for each in identifiers if "defaultCount" in each},
        )
        scheduling = profile.spec.get("scheduling", {})
        if queue := scheduling.get("kueue", {}).get("localQueueName"):
            return {"kueue.x-k8s.io/queue-name": queue}
        _place(pod, scheduling.get("node", {}))
    return {}


def _find(
    service: Service, resource: Resource, keys: tuple[str, str], observed: Observed, warnings: list[Problem]
) -> Referent | None:
    name, written = (service.annotations.get(key) for key in keys)
    if not name:
        return None
    path, around, shared = (
        ("metadata", "annotations", keys[0]),
        observed.around,
        observed.settings.profile_namespace,
    )
    if written and written not in (service.namespace, shared):
        remedy = f"use one in {service.namespace}, or one that an administrator has put in {shared}"
        raise BlockedError(("metadata", "annotations", keys[1]), "names another team's namespace", remedy)
    # The older dashboard recorded no namespace for the profiles in its own.
    places = [written] if written else [service.namespace, *[shared] * (resource == ACCELERATOR_PROFILE)]
    profile = next(filter(None, (around.find(resource, place, name) for place in places)), None)
    if profile is None and around.complete and around.serves(resource):
        raise BlockedError(
            path,
            f"there is no {resource.kind} {quoted(name)} in {' or '.join(places)}",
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
    elif profile.spec.get("enabled") is False:
        raise BlockedError(path, f"the {resource.kind} {name} is disabled", "name another")
    return profile


def _size(service: Service, pod: Json, defaults: Json) -> None:
    container = pod["containers"][0]
    # A profile's amounts replace a runtime's, but not the user's own.
    written = (service.served.container if service.served else container).get("resources", {})
    requests, limits = written.get("requests", {}), written.get("limits", {})
    amounts = {name: requests.get(name, limits.get(name, default)) for name, default in defaults.items()}
    sized = {
        "requests": amounts,
        "limits": {name: limits.get(name, amount) for name, amount in amounts.items()},
    }
    pod["containers"][0] = merge_container(container, {"resources": sized})


def _place(pod: Json, placement: Json) -> None:
    if selector := placement.get("nodeSelector"):
        pod["nodeSelector"] = selector | pod.get("nodeSelector", {})
    if added := [each for each in placement.get("tolerations", ()) if each not in pod.get("tolerations", ())]:
        pod["tolerations"] = [*pod.get("tolerations", ()), *added]
