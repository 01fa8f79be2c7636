"""Prepares the pods behind a gateway to come and go often: they are seen to be ready sooner, and end gently.

None of this is worth loading a model again, so it is no part of a template's digest. Pods that run without
it get it with their next edit.
"""

import copy

from slipway.api.kserve import DRAIN_SECONDS
from slipway.kube.objects import Json

# Long enough for every gateway to learn that the pod is going.
_PAUSE_SECONDS = 5
# The periods and thresholds of the probes that Slipway and its runtimes supply.
_OUR_TIMINGS = {"startupProbe": [(2, 1800)], "readinessProbe": [(5, 3), (10, 3)]}


def drain_seconds_of(template: Json) -> int:
    text = template.get("metadata", {}).get("annotations", {}).get(DRAIN_SECONDS, "")
    return int(text) if text.isascii() and text.isdecimal() else 0


def with_draining(template: Json, seconds: int) -> Json:
    """A copy whose pods get `seconds` to finish their requests. What the user has set stays."""
    template = copy.deepcopy(template)
    template["metadata"]["annotations"][DRAIN_SECONDS] = str(seconds)
    pod = template["spec"]
    grace = pod.setdefault("terminationGracePeriodSeconds", _PAUSE_SECONDS + seconds)
    for container in pod["containers"]:
        if grace > _PAUSE_SECONDS:
            container.setdefault("lifecycle", {}).setdefault(
                "preStop", {"sleep": {"seconds": _PAUSE_SECONDS}}
            )
        for name, timings in _OUR_TIMINGS.items():
            probe = container.get(name, {})
            if (probe.get("periodSeconds"), probe.get("failureThreshold")) in timings:
                probe["failureThreshold"] *= probe["periodSeconds"]
                probe["periodSeconds"] = 1
    return template
