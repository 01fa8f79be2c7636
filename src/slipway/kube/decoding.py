"""Decodes stored objects into records. Whatever one holds, a record comes out, so that a list survives it."""

import re
from functools import cache
from typing import Any, TypeVar, cast

import msgspec

from slipway.kube.limits import (
    MAX_DEPTH,
    MAX_SPEC_VALUES,
    TOO_DEEP,
    TOO_MANY_VALUES,
    Unreadable,
    count_values,
    cut_to_depth,
)
from slipway.kube.objects import Json, Workload

T = TypeVar("T")

# Well past MAX_DEPTH, so that an object in a list or a watch event is still seen to be too deep.
_DECODED_DEPTH = 2 * MAX_DEPTH
_TEXT_OR_BRACKETS = re.compile(rb'"(?:[^"\\]++|\\.)*+"|(?P<opening>[\[{]+)|(?P<closing>[\]}]+)')
# Of a spec that is too large, the fields up to this size stay. They say who manages the job.
_SMALL_FIELD = 100


def decode_json(data: bytes | msgspec.Raw, into: type[T]) -> T:
    """Decode JSON of any depth. The API server stores 10,000 levels, and Python's stack holds fewer."""
    try:
        return msgspec.json.decode(data, type=into)
    except RecursionError:
        return msgspec.json.decode(_flattened(bytes(data)), type=into)


def decode_object(data: bytes | msgspec.Raw, record: type[T]) -> T:
    """Fields of the wrong type are left out. A Workload that loses anything comes back as an Unreadable."""
    try:
        return within_limits(decode_json(data, record))
    except msgspec.ValidationError as error:
        salvaged = within_limits(_readable_fields(decode_json(data, Json), record))
        if isinstance(salvaged, Workload):
            return cast(T, _unreadable(salvaged, str(error)))
        return salvaged


def within_limits(stored: T) -> T:
    """Cut a newly decoded record down, so that comparing, copying and printing it are safe."""
    record: type = type(stored)
    too_deep = [name for name in _untyped_fields(record) if cut_to_depth(getattr(stored, name))]
    if not isinstance(stored, Workload):
        return stored
    if count_values(stored.spec) > MAX_SPEC_VALUES:
        small = {key: value for key, value in stored.spec.items() if count_values(value) <= _SMALL_FIELD}
        if count_values(small) > MAX_SPEC_VALUES:
            small = {}
        return cast(T, _unreadable(msgspec.structs.replace(stored, spec=small), f"spec: {TOO_MANY_VALUES}"))
    if too_deep:
        return cast(T, _unreadable(stored, f"{too_deep[0]}: is {TOO_DEEP}"))
    return stored


def is_object(record: type) -> bool:
    """Whether this is the record of a Kubernetes object."""
    return "metadata" in getattr(record, "__struct_fields__", ())


@cache
def _untyped_fields(record: type) -> list[str]:
    if not is_object(record):
        return []
    return [field.name for field in msgspec.structs.fields(record) if field.type == Json]


def _unreadable(workload: Workload, cause: str) -> Unreadable:
    return Unreadable(
        workload.api_version, workload.kind, workload.metadata, workload.spec, workload.status, cause
    )


def _readable_fields(manifest: Json, record: type[T]) -> T:
    """Decode `manifest` without those of its top-level and metadata fields that have the wrong type."""

    def decoded(fields: Json) -> T:
        return msgspec.json.decode(msgspec.json.encode(fields), type=record)

    def is_readable(fields: Json) -> bool:
        try:
            decoded(identity | fields)
        except msgspec.ValidationError:
            return False
        return True

    identity: Json = {key: manifest[key] for key in ("apiVersion", "kind") if key in manifest} | {
        "metadata": {}
    }
    body = {key: manifest[key] for key in _stored_names(record) & manifest.keys()}
    metadata: Any = body.get("metadata")
    if isinstance(metadata, dict):
        body["metadata"] = {
            key: item for key, item in metadata.items() if is_readable({"metadata": {key: item}})
        }
    return decoded({key: item for key, item in body.items() if is_readable({key: item})})


def _stored_names(record: type) -> set[str]:
    return {field.encode_name for field in msgspec.structs.fields(record)}


def _flattened(data: bytes) -> bytes:
    """The same JSON, with null for each mapping or list that lies deeper than _DECODED_DEPTH."""
    pieces = []
    depth = 0
    kept_from = 0
    for token in _TEXT_OR_BRACKETS.finditer(data):
        start, end = token.span()
        before = depth
        if token.lastgroup == "opening":
            depth += end - start
            if before <= _DECODED_DEPTH < depth:
                pieces += [data[kept_from : start + _DECODED_DEPTH - before], b"null"]
        elif token.lastgroup == "closing":
            depth -= end - start
            if depth <= _DECODED_DEPTH < before:
                kept_from = start + before - _DECODED_DEPTH
    return b"".join([*pieces, data[kept_from:]])
