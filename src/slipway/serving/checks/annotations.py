"""Warns of the annotations of KServe, Open Data Hub and Slipway that do nothing where they were put."""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from slipway.api.annotations import (
    AFTER,
    BALANCE,
    GATEWAY_REPLICAS,
    HOLD_TIMEOUT,
    LISTEN_ON,
    LOCAL_PORT,
    TLS_SECRET,
)
from slipway.api.inference_graph import PROPAGATE_HEADERS
from slipway.api.kserve import (
    FREEZE,
    KSERVE,
    LOCAL_COMMAND,
    ODH,
    PROFILE_ANNOTATIONS,
    SCALE_METRIC,
    SCALE_TARGET,
    SCRAPE,
    STOP,
)
from slipway.errors import FieldPath, Problem, closest, quoted
from slipway.kube.objects import AUTOSCALER_CLASS, DIGEST_ANNOTATION, SUPPLIED_AS, Json
from slipway.planning.plan import MAX_WARNINGS
from slipway.serving.checks.auth import is_auth_switch, resembles_auth_switch

_CHECKED_PREFIXES = re.compile(r"([^/]+\.)?(kserve\.io|opendatahub\.io|slipway\.dev)/")

# What Open Data Hub's dashboard and operator, and Slipway itself, note down for their own use.
_RECORDS = re.compile(
    r"(dashboard|internal|modelregistry|platform|runtimes)\.opendatahub\.io/"
    r"|security\.opendatahub\.io/auth-proxy-type$"
    r"|opendatahub\.io/(apiProtocol|dashboard|disable-gpu|display-name|fast-version|genai-asset"
    r"|genai-use-case|hardware-profile-resource-version|kserve-runtime|legacy-hardware-profile-name|managed"
    r"|model-capabilities|model-type|modelServingSupport|ootb|recommended-accelerators|runtime-version"
    r"|serving-runtime-scope|support-status|template-display-name|template-name"
    r"|unsupported-status-accepted)$"
    rf"|({re.escape(DIGEST_ANNOTATION)}|{re.escape(SUPPLIED_AS)})$"
)

_PROFILES = {key for keys in PROFILE_ANNOTATIONS.values() for key in keys}
_ON_POD = {SCRAPE, "prometheus.kserve.io/port", "prometheus.kserve.io/path"}
_ON_COMPONENT = _ON_POD | {
    AUTOSCALER_CLASS,
    SCALE_METRIC,
    SCALE_TARGET,
    BALANCE.key,
    HOLD_TIMEOUT.key,
    LISTEN_ON.key,
}
_FOR_STORAGE = {
    f"{KSERVE}storage-initializer-uid",
    f"{KSERVE}storageSecretName",
    f"{ODH}connection-path",
    "storage.kserve.io/readonly",
}
_ON_SERVICE = {
    *_FOR_STORAGE,
    *_ON_COMPONENT,
    *_PROFILES,
    AFTER.key,
    FREEZE,
    GATEWAY_REPLICAS.key,
    LOCAL_PORT.key,
    TLS_SECRET.key,
    STOP,
    f"{KSERVE}deploymentMode",
    f"{KSERVE}gke-accelerator",
    f"{ODH}connections",
    "storage.kserve.io/ovms-auto-versioning",
}
_ON_GRAPH = {
    AUTOSCALER_CLASS,
    LOCAL_PORT.key,
    PROPAGATE_HEADERS,
    STOP,
    TLS_SECRET.key,
    f"{KSERVE}deploymentMode",
}
_SWITCHES = (FREEZE, SCRAPE, STOP)
_NEEDS_ANOTHER = {
    f"{ODH}accelerator-profile-namespace": f"{ODH}accelerator-name",
    f"{ODH}hardware-profile-namespace": f"{ODH}hardware-profile-name",
}
# The dashboard notes on a runtime which profile it was deployed with.
_ON_RUNTIME = _PROFILES | {LISTEN_ON.key, LOCAL_COMMAND, f"{KSERVE}server-type"}

_METADATA = ("metadata", "annotations")


def unused_on_service(annotations: Mapping[str, str]) -> Iterator[Problem]:
    yield from _unused(annotations, _METADATA, _ON_SERVICE)
    for key, needed in _NEEDS_ANOTHER.items():
        if annotations.get(key) and needed not in annotations:
            yield Problem((*_METADATA, key), f"has no effect without {needed}", "add that", warning=True)


def unused_on_graph(annotations: Mapping[str, str]) -> Iterator[Problem]:
    for problem in _unused(annotations, _METADATA, _ON_GRAPH):
        is_for_a_service = problem.path[-1] in _ON_SERVICE - _ON_GRAPH
        yield replace(problem, remedy="move it to a step's InferenceService") if is_for_a_service else problem


def unused_without_storage(annotations: Mapping[str, str]) -> Iterator[Problem]:
    """For a service that fetches and mounts nothing."""
    for key in sorted(_FOR_STORAGE & annotations.keys()):
        cause = "has no effect, since the service names no storage"
        yield Problem((*_METADATA, key), cause, "remove it", warning=True)


def unused_on_component(annotations: Mapping[str, str], path: FieldPath) -> Iterator[Problem]:
    return _unused(annotations, (*path, "annotations"), _ON_COMPONENT)


def unused_on_runtime(annotations: Mapping[str, str], spec: Json) -> Iterator[Problem]:
    yield from _unused(annotations, _METADATA, _ON_RUNTIME)
    yield from _unused(spec.get("annotations", {}), ("spec", "annotations"), _ON_POD)


def _unused(annotations: Mapping[str, str], path: FieldPath, honoured: Collection[str]) -> Iterator[Problem]:
    unused = (
        key
        for key, value in annotations.items()
        if _CHECKED_PREFIXES.match(key)
        and key not in honoured
        and not _RECORDS.match(key)
        and not is_auth_switch(key)
        and not _switches_off(key, value)
    )
    for key in islice(unused, MAX_WARNINGS):
        if resembles_auth_switch(key) and annotations[key].lower() != "false":
            remedy = "write security.opendatahub.io/enable-auth"
            yield Problem((*path, key), "is not known, and would leave the model open", remedy)
        else:
            yield Problem((*path, key), "has no effect here", _remedy(key, honoured), warning=True)
    for key in _SWITCHES:
        if key in honoured and annotations.get(key, "false").lower() not in ("true", "false"):
            cause = f"{quoted(annotations[key])} has no effect"
            yield Problem((*path, key), cause, 'write "true" or "false"', warning=True)


def _switches_off(key: str, value: str) -> bool:
    """Turning off a feature that Slipway lacks needs no warning, since the user gets what they asked for."""
    return key.startswith(f"{KSERVE}enable-") and value.lower() == "false"


def _remedy(key: str, honoured: Collection[str]) -> str:
    if key in _ON_SERVICE:
        return "move it to the InferenceService's metadata.annotations"
    if key in _ON_RUNTIME:
        return "move it to the runtime's metadata.annotations"
    if key.startswith(f"{KSERVE}exp-dra-"):
        return "make a ResourceClaimTemplate, and name it in the pod's resourceClaims"
    if key.startswith(f"{KSERVE}s3-"):
        return "move it to the Secret that holds the keys"
    match = closest(key, honoured, cutoff=0.9)
    return f"did you mean {match!r}?" if match else "remove it"
