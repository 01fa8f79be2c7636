"""What the restricted Pod Security level asks of a container."""

from slipway.kube.merging import merge
from slipway.kube.objects import Json


def restricted(user: int | None = None) -> Json:
    """A container's securityContext. With no `user`, the image must name a numeric user other than root."""
    context: Json = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "runAsNonRoot": True,
        "seccompProfile": {"type": "RuntimeDefault"},
    }
    if user is not None:
        context["runAsUser"] = user
    return context


def under_the_users_choices(defaults: Json, written: Json, pod: Json) -> Json:
    """Lay `written` over a container's `defaults`, less those that would overrule or contradict the user.

    A container's securityContext outranks its pod's, so a default must go where the pod's has that field.
    """
    of_pod = pod.get("securityContext", {})
    chosen = of_pod | written
    kept = {key: value for key, value in defaults.items() if key not in of_pod}
    if chosen.get("runAsUser") == 0:
        kept.pop("runAsNonRoot", None)
    if chosen.get("runAsNonRoot") is False:
        kept.pop("runAsUser", None)
    return merge(kept, written)
