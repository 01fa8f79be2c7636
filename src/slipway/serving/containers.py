"""Merges a user's container into a runtime's, and reads a container's port and probes."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from slipway.api.kserve import DEFAULT_PORT
from slipway.kube.merging import PROBES, merge
from slipway.kube.objects import Json
from slipway.kube.quantities import parse_quantity

_DEFAULT_RESOURCES = {"cpu": "1", "memory": "2Gi"}


def merge_container(runtime: Json, user: Json) -> Json:
    """The user's fields win. Arguments are added to the runtime's, and replace flags of the same name."""
    merged = merge(runtime, user)
    if "args" in user:
        merged["args"] = [*_not_overridden(runtime.get("args", []), user["args"]), *user["args"]]
    if "resources" in user:
        merged["resources"] = _consistent(merged["resources"], user["resources"])
    return merged


def with_default_resources(container: Json) -> Json:
    """Give the container KServe's default requests and limits, where it sets none."""
    return merge_container(
        {"resources": dict.fromkeys(("requests", "limits"), _DEFAULT_RESOURCES)}, container
    )


def first_port(container: Json) -> int:
    return int(next((port["containerPort"] for port in container.get("ports", ())), DEFAULT_PORT))


def probe_targets(container: Json) -> Iterator[Json]:
    """The `httpGet` and `tcpSocket` actions of the container's probes."""
    for probe in PROBES:
        yield from (
            container[probe][key] for key in ("httpGet", "tcpSocket") if key in container.get(probe, ())
        )


def _not_overridden(arguments: Sequence[str], user_arguments: Sequence[str]) -> Iterator[str]:
    """The runtime's arguments, without the flags that the user also gives, or their values."""
    # Each of the user's flags, and whether they gave it a value.
    flags = {
        word.partition("=")[0]: "=" in word or not following.startswith("-")
        for word, following in zip(user_arguments, [*user_arguments[1:], "-"], strict=False)
        if word.startswith("--") and word != "--"
    }
    skips_value = False
    for word in arguments:
        if (flag := word.partition("=")[0]) in flags:
            skips_value = flags[flag] and "=" not in word
        elif word.startswith("-") or not skips_value:
            skips_value = False
            yield word


def _consistent(resources: Json, written: Json) -> Json:
    """Keep each request within its limit, by changing whichever of the two the user did not write."""
    result: dict[str, Any] = {
        group: dict(value) if isinstance(value, dict) else value for group, value in resources.items()
    }
    requests = result.get("requests", {})
    limits = result.get("limits", {})
    for name in requests.keys() & limits.keys():
        # A malformed quantity is left for the API server to report, when the Deployment is written.
        with suppress(ValueError):
            if parse_quantity(requests[name]) > parse_quantity(limits[name]):
                if name not in written.get("limits", {}):
                    limits[name] = requests[name]
                elif name not in written.get("requests", {}):
                    requests[name] = limits[name]
    return result
