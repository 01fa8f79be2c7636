"""What a job adds to its pods' containers: variables, and small init containers of its own."""

import re
from collections.abc import Collection, Mapping

from slipway.kube.objects import Json

_REFERENCE = re.compile(r"\$\(([^$()]+)\)")
# Those that a LimitRange or a quota may demand of every container.
_BASIC_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def env_entry(name: str, value: object) -> Json:
    """An entry of a container's `env`. A dictionary becomes `valueFrom`, and anything else `value`."""
    if isinstance(value, dict):
        return {"name": name, "valueFrom": value}
    return {"name": name, "value": str(value)}


def add_env(
    container: Json, variables: Mapping[str, object], *, defaults: Collection[str] = ("PYTHONUNBUFFERED",)
) -> None:
    """Add variables. They replace the user's of the same names, except those named in `defaults`."""
    written = container.get("env", ())
    users_choices = {entry["name"] for entry in written if entry["name"] in defaults}
    ours = {name: value for name, value in variables.items() if name not in users_choices}
    kept = [entry for entry in written if entry["name"] not in ours]
    added = [env_entry(name, value) for name, value in ours.items()]
    # Kubernetes expands $(NAME) only from the variables that come earlier.
    referred_to = (name for entry in kept for name in _REFERENCE.findall(entry.get("value", "")))
    container["env"] = [*added, *kept] if any(name in ours for name in referred_to) else [*kept, *added]


def written_value(container: Json, name: str) -> str:
    """The plain value that a container's `env` gives a variable. Empty if it gives none."""
    values = [entry.get("value", "") for entry in container.get("env", ()) if entry.get("name") == name]
    return str(values[-1]) if values else ""


def keep_last_words(container: Json) -> None:
    """Have the kubelet copy the end of a failed container's log into the pod's status, which lasts longer."""
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")


def init_container(name: str, image: str, main_container: Json) -> Json:
    """An init container of our own, which is admitted wherever the main container is.

    It has the main container's user and size, so it passes the same Pod Security level, LimitRange and
    quota. That costs nothing, since it has ended before the main container starts.
    """
    written = main_container.get("securityContext", {})
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    context |= {
        key: written[key] for key in ("runAsNonRoot", "runAsUser", "seccompProfile") if key in written
    }
    resources = {}
    for bound in ("requests", "limits"):
        amounts = main_container.get("resources", {}).get(bound, {})
        if basic := {key: amounts[key] for key in _BASIC_RESOURCES if key in amounts}:
            resources[bound] = basic
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "resources": resources,
        "securityContext": context,
    }
