"""The fields of the form that deploys and edits a model, and where each lies in an InferenceService.

A field that the user has not changed is never written, so an edit keeps all that the form does not show.
"""

import copy
from collections.abc import Mapping
from typing import Any

import msgspec

from slipway.api.kserve import INFERENCE_SERVICE, ODH, PROFILE_ANNOTATIONS
from slipway.kube.objects import Json, RelatedObject
from slipway.serving.checks.auth import asks_for_auth
from slipway.serving.inference_service import implementations
from slipway.submission.callers import AUTH_ANNOTATION
from slipway.ui.hardware import Hardware, profile_key

Values = Mapping[str, str]

LARGEST_NUMBER = 1000
CHECKED = "on"
_CONNECTION = f"{ODH}connections"
_CONNECTION_PATH = f"{ODH}connection-path"


def new_service(name: str, namespace: str) -> Json:
    """What the form starts from when it deploys."""
    # With this label, Open Data Hub's dashboard lists it too.
    metadata = {"name": name, "namespace": namespace, "labels": {f"{ODH}dashboard": "true"}}
    return {
        "apiVersion": INFERENCE_SERVICE.api_version,
        "kind": INFERENCE_SERVICE.kind,
        "metadata": metadata,
        "spec": {"predictor": {"minReplicas": 1, "model": {"modelFormat": {"name": ""}}}},
    }


def number(text: str, lowest: int = 1, highest: int = LARGEST_NUMBER) -> int | None:
    return int(text) if text.isdecimal() and len(text) < 9 and lowest <= int(text) <= highest else None


def values_of(manifest: Json) -> dict[str, str]:
    """Return the value of each field. One that cannot stand for what the manifest says is left out."""
    predictor = manifest["spec"]["predictor"]
    annotations = manifest["metadata"].get("annotations", {})
    minimum = predictor.get("minReplicas", 1)
    values = {
        "replicas": str(minimum or 1),
        "most": str(predictor.get("maxReplicas") or ""),
        "sleeps": "" if minimum else CHECKED,
    }
    if not _is_protected_otherwise(manifest):
        values["auth"] = "" if annotations.get(AUTH_ANNOTATION, "false").lower() == "false" else CHECKED
    # A service may have canaries in only one of the two spellings.
    if not manifest["spec"].get("canary"):
        values["canary"] = str(predictor.get("canaryTrafficPercent", ""))
    key = next(implementations(predictor), None)
    if key is None:
        return values
    model = predictor[key]
    values["format"] = model.get("modelFormat", {}).get("name", "") if key == "model" else key
    values["runtime"] = model.get("runtime", "")
    if not predictor.get("storageUris"):
        values |= _source_of(model, annotations)
    return values | _hardware_of(model, manifest["metadata"])


def _is_protected_otherwise(manifest: Json) -> bool:
    """Whether it would ask for tokens even without the one annotation that the form writes."""
    without = copy.deepcopy(manifest)
    without["metadata"].get("annotations", {}).pop(AUTH_ANNOTATION, None)
    return asks_for_auth(msgspec.convert(without, RelatedObject))


def _source_of(model: Json, annotations: Json) -> dict[str, str]:
    storage = model.get("storage", {})
    connection = storage.get("key") or annotations.get(_CONNECTION, "")
    if model.get("storageUri") or not (storage or connection):
        return {"connection": "", "location": model.get("storageUri", "")}
    if not connection:
        return {}
    return {
        "connection": connection,
        "location": storage.get("path") or annotations.get(_CONNECTION_PATH, ""),
    }


def _hardware_of(model: Json, metadata: Json) -> dict[str, str]:
    annotations = metadata.get("annotations", {})
    for kind, (name_key, namespace_key) in PROFILE_ANNOTATIONS.items():
        if name := annotations.get(name_key):
            return {"hardware": profile_key(kind, annotations.get(namespace_key, ""), name), "count": "1"}
    limits = model.get("resources", {}).get("limits", {})
    # The name of an extended resource has a domain.
    accelerator = next((name for name in limits if "/" in name), "")
    return {"hardware": accelerator, "count": str(limits.get(accelerator, 1))}


def changed_fields(manifest: Json, typed: Values) -> set[str]:
    return {name for name, value in values_of(manifest).items() if typed.get(name, "") != value}


def edited(manifest: Json, typed: Values, hardware: Mapping[str, Hardware]) -> Json:
    """Return a copy of the manifest with the fields in which `typed` differs from it."""
    before = values_of(manifest)
    values = {name: typed.get(name, "") for name in before}
    changed = changed_fields(manifest, typed)
    result = copy.deepcopy(manifest)
    annotations = result["metadata"].setdefault("annotations", {})
    predictor = result["spec"]["predictor"]
    if changed & {"replicas", "sleeps"}:
        predictor["minReplicas"] = 0 if values["sleeps"] else number(values["replicas"]) or 1
    if "most" in changed:
        _set(predictor, "maxReplicas", number(values["most"]))
    if "canary" in changed:
        _set(predictor, "canaryTrafficPercent", number(values["canary"], 0, 100))
    if "auth" in changed:
        _set(annotations, AUTH_ANNOTATION, "true" if values["auth"] else None)
    if key := next(implementations(predictor), None):
        model = predictor[key]
        if "format" in changed:
            # A shorthand, such as `sklearn`, is itself the format.
            predictor["model"] = predictor.pop(key)
            model["modelFormat"] = {"name": values["format"]}
        if "runtime" in changed:
            _set(model, "runtime", values["runtime"] or None)
        if changed & {"connection", "location"}:
            _set_source(model, annotations, before, values)
        if changed & {"hardware", "count"}:
            _set_hardware(model, annotations, before, values, hardware)
    if not annotations:
        del result["metadata"]["annotations"]
    return result


def _set(fields: Json, key: str, value: Any) -> None:
    if value is None:
        fields.pop(key, None)
    else:
        fields[key] = value


def _set_source(model: Json, annotations: Json, before: Values, values: Values) -> None:
    connection = values["connection"]
    if not connection:
        model["storageUri"] = values["location"]
        # Beside a URI that was there already, these give its credentials.
        if before["connection"]:
            model.pop("storage", None)
            annotations.pop(_CONNECTION, None)
            annotations.pop(_CONNECTION_PATH, None)
        return
    path = values["location"].strip("/")
    model.pop("storageUri", None)
    if _CONNECTION in annotations:
        annotations |= {_CONNECTION: connection, _CONNECTION_PATH: path}
    if "storage" in model or _CONNECTION not in annotations:
        model["storage"] = model.get("storage", {}) | {"key": connection, "path": path}


def _set_hardware(
    model: Json, annotations: Json, before: Values, values: Values, offered: Mapping[str, Hardware]
) -> None:
    resources = model.setdefault("resources", {})
    limits = resources.setdefault("limits", {})
    # Kubernetes takes the request from the limit.
    resources.get("requests", {}).pop(before["hardware"], None)
    limits.pop(before["hardware"], None)
    if values["hardware"] != before["hardware"]:
        for keys in PROFILE_ANNOTATIONS.values():
            for key in keys:
                annotations.pop(key, None)
    if chosen := offered.get(values["hardware"]):
        annotations |= chosen.annotations
        if chosen.accelerator:
            limits[chosen.accelerator] = number(values["count"]) or 1
    _set(model, "resources", {group: amounts for group, amounts in resources.items() if amounts} or None)
