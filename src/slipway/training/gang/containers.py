"""What a job adds to its pods' containers: variables, and small init containers of its own."""

import re
from collections.abc import Collection, Mapping

from slipway.kube.objects import Json

_REFERENCE = re.compile(r"\$\(([^$()]+)\)")
# Those that a LimitRange or a quota may demand of every container.
_BASIC_RESOURCES = ("cpu", "memory", "ephemeral-storage")


def env_entry(name: str, value: object) -> Json:
    """A mapping stands for `valueFrom`."""
    return {"name": name} | ({"valueFrom": value} if isinstance(value, dict) else {"value": str(value)})


def add_env(
    container: Json, variables: Mapping[str, object], *, defaults: Collection[str] = ("PYTHONUNBUFFERED",)
) -> None:
    """`variables` replace the user's of the same names, except those that are only `defaults`."""
    written = container.get("env", ())
    names = {each["name"] for each in written}
    ours = {name: value for name, value in variables.items() if not (name in defaults and name in names)}
    users = [each for each in written if each["name"] not in ours]
    added = [env_entry(name, value) for name, value in ours.items()]
    # Kubernetes expands $(NAME) only from the variables that come earlier.
    referred_to = (name for each in users for name in _REFERENCE.findall(each.get("value", "")))
    container["env"] = [*added, *users] if any(name in ours for name in referred_to) else [*users, *added]


def written_value(container: Json, name: str) -> str:
    values = [each.get("value", "") for each in container.get("env", ()) if each.get("name") == name]
    return str(values[-1]) if values else ""


def keep_last_words(container: Json) -> None:
    """For a container whose log may be gone before anyone asks why it failed."""
    container.setdefault("terminationMessagePolicy", "FallbackToLogsOnError")


def init_container(name: str, image: str, main_container: Json) -> Json:
    """One of ours, which is admitted wherever the main container is.

    It has the main container's user and size, so it passes the same Pod Security level, LimitRange and
    quota. That costs nothing, since it has ended before the main container starts.
    """
    users = main_container.get("securityContext", {})
    context = {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}}
    context |= {key: users[key] for key in ("runAsNonRoot", "runAsUser", "seccompProfile") if key in users}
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
