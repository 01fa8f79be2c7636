"""What Kubernetes demands of names and pods beyond their schema."""

import re
from collections.abc import Collection, Iterator
from itertools import islice

from slipway.errors import MAX_PROBLEMS, FieldPath, Problem, quoted, suggest
from slipway.kube.objects import Json
from slipway.kube.schema import kubernetes_schema
from slipway.kube.validate import check_unpruned

MAX_NAME = 63
SERVICE_NAME = "^[a-z]([-a-z0-9]*[a-z0-9])?$"

# The reason of a problem with a mount that names no volume of its pod.
UNKNOWN_VOLUME = "UnknownVolume"
# Of such mounts, this many are told the nearest name.
_MAX_SUGGESTIONS = 10

_LABEL = r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?"
_TOKEN = r"[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?"
_SUBDOMAIN = r"(?=[^/]{1,253}(/|$))[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*"
_KEY = rf"({_SUBDOMAIN}/)?{_TOKEN}"
_PORT_NAME = r"(?=.{1,15}$)(?=.*[a-z])[a-z0-9]+(-[a-z0-9]+)*"
_LABEL_REMEDY = "use up to 63 lower-case letters, digits and inner dashes"
_TOKEN_REMEDY = "use up to 63 letters, digits and inner dashes, dots or underscores"


def check_label_name(name: str, path: FieldPath) -> Iterator[Problem]:
    if not re.fullmatch(_LABEL, name):
        yield Problem(path, f"{quoted(name)} is not a valid name", _LABEL_REMEDY)


def check_workload_name(name: str, longest_service: str) -> Iterator[Problem]:
    path = ("metadata", "name")
    if not re.fullmatch(SERVICE_NAME, name):
        remedy = "use lower-case letters, digits and inner dashes, and start with a letter"
        yield Problem(path, f"{quoted(name)} cannot begin the name of a Service", remedy)
    yield from check_room(longest_service, "Service")


def check_room(longest_child: str, kind: str) -> Iterator[Problem]:
    """Refuse a workload's name if that of its longest child, a `kind`, would be too long."""
    if (excess := len(longest_child) - MAX_NAME) > 0:
        cause = f"is too long: the {kind} {quoted(longest_child)} would pass {MAX_NAME} characters"
        yield Problem(("metadata", "name"), cause, f"shorten it by {excess}")


def check_metadata(metadata: Json, path: FieldPath) -> Iterator[Problem]:
    for group in ("labels", "annotations"):
        for key, value in metadata.get(group, {}).items():
            if not re.fullmatch(_KEY, key):
                yield Problem(
                    (*path, group, key), "is not a valid key", f"after any `domain/`, {_TOKEN_REMEDY}"
                )
            elif group == "labels" and value and not re.fullmatch(_TOKEN, value):
                yield Problem((*path, group, key), f"{quoted(value)} is not a label value", _TOKEN_REMEDY)


def containers_of(spec: Json, path: FieldPath = ()) -> Iterator[tuple[FieldPath, Json]]:
    """Each container of a pod spec, init containers first, with its path."""
    for group in ("initContainers", "containers"):
        for index, container in enumerate(spec.get(group, ())):
            yield (*path, group, index), container


def check_pod_spec(spec: Json, path: FieldPath, *, needs_images: bool = True) -> Iterator[Problem]:
    return islice(_check_pod_spec(spec, path, needs_images), MAX_PROBLEMS + 1)


def _check_pod_spec(spec: Json, path: FieldPath, needs_images: bool) -> Iterator[Problem]:
    yield from check_unpruned(spec, kubernetes_schema("PodSpec"), path)
    volumes = [volume.get("name", "") for volume in spec.get("volumes", ())]
    yield from _check_names([((*path, "volumes", index), name) for index, name in enumerate(volumes)])
    for index, volume in enumerate(spec.get("volumes", ())):
        claim = volume.get("persistentVolumeClaim", {}).get("claimName")
        if claim is not None and not re.fullmatch(_SUBDOMAIN, claim):
            where = (*path, "volumes", index, "persistentVolumeClaim", "claimName")
            yield Problem(where, f"{quoted(claim)} is not a valid name", _LABEL_REMEDY)
    containers = list(containers_of(spec, path))
    yield from _check_names([(where, container.get("name", "")) for where, container in containers])
    for where, container in containers:
        if needs_images and not container.get("image"):
            yield Problem((*where, "image"), "is required", "name the image that a cluster should run")
        for index, variable in enumerate(container.get("env", ())):
            yield from _check_variable(variable, (*where, "env", index))
        for index, port in enumerate(container.get("ports", ())):
            if not 0 < port.get("containerPort", 1) < 65536:
                yield Problem((*where, "ports", index, "containerPort"), "is out of range", "use 1 to 65535")
            if (name := port.get("name")) and not re.fullmatch(_PORT_NAME, name):
                remedy = "use up to 15 lower-case letters, digits and inner dashes"
                yield Problem((*where, "ports", index, "name"), f"{quoted(name)} is not a port name", remedy)
    yield from _check_mounts(containers, dict.fromkeys(volumes))


def _check_names(named: list[tuple[FieldPath, str]]) -> Iterator[Problem]:
    seen = set()
    for path, name in named:
        yield from check_label_name(name, (*path, "name"))
        if name in seen:
            yield Problem((*path, "name"), f"{quoted(name)} is used twice", "give each its own name")
        seen.add(name)


def _check_mounts(containers: list[tuple[FieldPath, Json]], volumes: Collection[str]) -> Iterator[Problem]:
    mounts = [
        ((*where, "volumeMounts", index), mount)
        for where, container in containers
        for index, mount in enumerate(container.get("volumeMounts", ()))
    ]
    for path, mount in mounts:
        for key in ("subPath", "subPathExpr"):
            if escapes(mount.get(key, "")):
                yield Problem((*path, key), "leads out of its volume", "use a relative path without `..`")
    strays = [(path, mount.get("name", "")) for path, mount in mounts if mount.get("name", "") not in volumes]
    for number, (path, name) in enumerate(strays):
        remedy = "add it under the pod's `volumes`"
        if number < _MAX_SUGGESTIONS and any(volumes):
            remedy = suggest(name, volumes)
        cause = f"the pod has no volume named {quoted(name)}"
        yield Problem((*path, "name"), cause, remedy, reason=UNKNOWN_VOLUME)


def _check_variable(variable: Json, path: FieldPath) -> Iterator[Problem]:
    if not re.fullmatch(r"[ -<>-~]+", name := variable.get("name", "")):
        yield Problem((*path, "name"), f"{quoted(name)} is not a variable name", "use ASCII without `=`")
    if variable.get("value") and "valueFrom" in variable:
        yield Problem((*path, "valueFrom"), "is set together with `value`", "keep one")


def escapes(relative_path: str) -> bool:
    """Whether a path leads out of the folder that it is relative to."""
    return relative_path.startswith("/") or ".." in relative_path.split("/")
