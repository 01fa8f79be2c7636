"""The names of children that are named after another."""

import hashlib

from slipway.kube.rules import MAX_NAME

OTHER_SLOT = "alt"


def suffixed(name: str, suffix: str) -> str:
    """NAME-SUFFIX. If that is too long for a Service or a label, a digest stands for the name's end."""
    if len(name) + len(suffix) < MAX_NAME:
        return f"{name}-{suffix}"
    ending = f"-{hashlib.sha256(name.encode()).hexdigest()[:8]}-{suffix}"
    return name[: MAX_NAME - len(ending)].rstrip("-.") + ending


def slot_names(component: str) -> tuple[str, str]:
    """A component's two Deployments. The second exists only for `canaryTrafficPercent`."""
    return component, suffixed(component, OTHER_SLOT)


def pods_service(deployment: str) -> str:
    """The headless Service by which a gateway finds a Deployment's pods."""
    return suffixed(deployment, "pods")
