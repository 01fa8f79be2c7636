"""The list of hardware in the form that deploys and edits a model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from slipway.api.kserve import ODH, PROFILE_ANNOTATIONS
from slipway.kube.objects import RelatedObject, Resource

DISPLAY_NAME = "openshift.io/display-name"


class Hardware(NamedTuple):
    """One entry of the list: a kind of accelerator, or a profile."""

    title: str
    group: str
    annotations: Mapping[str, str] = {}
    # An extended resource, of which the form asks how many.
    accelerator: str = ""


def profile_key(kind: Resource, namespace: str, name: str) -> str:
    return f"{kind.kind}/{namespace}/{name}"


def hardware_choices(
    accelerators: Iterable[str], objects: Mapping[Resource, Sequence[RelatedObject]]
) -> dict[str, Hardware]:
    """Return these accelerators and the enabled profiles, by their form values."""
    hardware = {name: _accelerator(name) for name in sorted(accelerators, reverse=True)}
    for kind, (name_key, namespace_key) in PROFILE_ANNOTATIONS.items():
        for profile in objects[kind]:
            if not profile.spec.get("enabled", True):
                continue
            metadata = profile.metadata
            title = profile.spec.get("displayName") or metadata.annotations.get(f"{ODH}display-name")
            hardware[profile_key(kind, metadata.namespace, metadata.name)] = Hardware(
                title=str(title or metadata.annotations.get(DISPLAY_NAME) or metadata.name),
                group=_group_of(kind),
                annotations={name_key: metadata.name, namespace_key: metadata.namespace},
            )
    return hardware


def with_current(offered: Mapping[str, Hardware], key: str) -> dict[str, Hardware]:
    """Add what a model has now, which no runtime may recommend, or its user may not list."""
    if not key or key in offered:
        return dict(offered)
    for kind in PROFILE_ANNOTATIONS:
        if key.startswith(f"{kind.kind}/"):
            return {**offered, key: Hardware(key.rpartition("/")[2], _group_of(kind))}
    return {**offered, key: _accelerator(key)}


def _accelerator(name: str) -> Hardware:
    return Hardware(name, "Accelerators", accelerator=name)


def _group_of(kind: Resource) -> str:
    return f"{kind.kind.removesuffix('Profile')} profiles"
