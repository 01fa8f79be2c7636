"""Checks the objects stored under another operator's CRD against our CRD, which is to replace it."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from slipway.errors import FieldPath, format_path
from slipway.install.names import title
from slipway.kube.decoding import decode_object
from slipway.kube.limits import Unreadable
from slipway.kube.objects import Json, Workload
from slipway.kube.schema import Schema
from slipway.registry.kinds import KINDS


def storage_version(crd: Json) -> str:
    return next(str(version["name"]) for version in crd["spec"]["versions"] if version["storage"])


def with_storage_of(live: Json, wanted: Json) -> Json:
    """Our CRD, with the storage version of the live one if we serve that, so that there is a way back."""
    stored = storage_version(live)
    versions = wanted["spec"]["versions"]
    if stored not in _served(wanted):
        return wanted
    versions = [version | {"storage": version["name"] == stored} for version in versions]
    return wanted | {"spec": wanted["spec"] | {"versions": versions}}


def version_obstacle(live: Json, wanted: Json) -> str:
    """Say why the stored versions forbid replacing the CRD. Empty if they do not."""
    stored = live["status"].get("storedVersions", [])
    ours = _served(wanted)
    remedy = (
        "have the old operator migrate them to one version, and set the CRD's status.storedVersions to it"
    )
    if lost := [version for version in stored if version not in ours]:
        lacks = f"which Slipway does not serve (it has {', '.join(ours)})"
        return f"{title(live)} may hold objects stored as {', '.join(lost)}, {lacks}; {remedy}"
    if len(stored) > 1 and live["spec"].get("conversion", {}).get("strategy") == "Webhook":
        return f"{title(live)} may hold objects that only its conversion webhook can read; {remedy}"
    return ""


def versions_no_longer_served(live: Json, wanted: Json) -> list[str]:
    return [version for version in _served(live) if version not in _served(wanted)]


def hidden_fields(stored: Json, wanted: Json) -> list[str]:
    """The fields that our CRD lacks. The server would hide them, and lose them at the next write."""
    version = stored["apiVersion"].rpartition("/")[2]
    (schema,) = (each["schema"] for each in wanted["spec"]["versions"] if each["name"] == version)
    # Status is left out, since whichever controller runs writes it anew.
    body = {key: stored[key] for key in stored.keys() - {"apiVersion", "kind", "metadata", "status"}}
    return sorted(map(format_path, _pruned(body, schema["openAPIV3Schema"], ())))


def why_invalid(stored: Json) -> str:
    """Why the operator would make no new pod for an unfinished workload."""
    if not (kind := KINDS.get(stored["kind"])):
        return ""
    try:
        workload = decode_object(msgspec.json.encode(stored), Workload)
        if isinstance(workload, Unreadable):
            return workload.cause
        if kind.summarize(workload).finished:
            return ""
        return next((str(problem) for problem in kind.check(workload) if not problem.warning), "")
    except msgspec.ValidationError as error:
        return str(error)


def _served(crd: Json) -> Sequence[str]:
    return [version["name"] for version in crd["spec"]["versions"] if version["served"]]


def _pruned(value: Any, schema: Schema, path: FieldPath) -> Iterator[FieldPath]:
    if isinstance(value, list) and "items" in schema:
        for index, item in enumerate(value):
            yield from _pruned(item, schema["items"], (*path, index))
    elif isinstance(value, dict):
        for key, item in value.items():
            if inner := schema.get("properties", {}).get(key) or schema.get("additionalProperties"):
                yield from _pruned(item, inner, (*path, key))
            elif item not in (None, {}, []) and not schema.get("x-kubernetes-preserve-unknown-fields"):
                yield (*path, key)
