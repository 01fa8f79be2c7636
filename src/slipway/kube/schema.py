"""OpenAPI schemas: Kubernetes's own, and those derived from our typed records.

The same schema checks a file offline and, through `crds`, on the API server.
"""

from functools import cache
from pathlib import Path
from typing import Any

import msgspec
from msgspec import inspect

from slipway.kube.objects import Json

Schema = Json

_SCALARS: dict[type, Schema] = {
    inspect.StrType: {"type": "string"},
    inspect.BoolType: {"type": "boolean"},
    inspect.DateTimeType: {"type": "string", "format": "date-time"},
}


def about(
    description: str = "", *, required: bool = False, embeds: str = "", **keywords: Any
) -> msgspec.Meta:
    """Annotate a record's field. `embeds` names the Kubernetes type that an untyped field holds.

    Nothing here is enforced when a record is decoded, so that checks can run on an incomplete one.
    """
    if description:
        keywords["description"] = description
    return msgspec.Meta(extra_json_schema=keywords, extra={"required": required, "embeds": embeds})


@cache
def _definitions() -> dict[str, Schema]:
    definitions: dict[str, Schema] = msgspec.json.decode(
        Path(__file__).with_name("kubernetes.json").read_bytes()
    )
    return definitions


NEWEST_KUBERNETES = "1.37"
_TEXT = {"type": "string"}
_USER = {"type": "integer", "format": "int64"}
_OPEN = {"type": "object", "open": True}
# Newer than the server that the definitions were read from, up to NEWEST_KUBERNETES.
_LATER_FIELDS: dict[str, dict[str, Schema]] = {
    "ClusterTrustBundleProjection": {"user": _USER},
    "ConfigMapVolumeSource": {"defaultUser": _USER},
    "DownwardAPIVolumeFile": {"user": _USER},
    "DownwardAPIVolumeSource": {"defaultUser": _USER},
    "EmptyDirVolumeSource": {"mode": {"type": "integer", "format": "int32"}},
    "GRPCAction": {"mode": _TEXT},
    "HTTPGetAction": {"protocol": _TEXT},
    "KeyToPath": {"user": _USER},
    "PodCertificateProjection": {"user": _USER, "userAnnotations": _OPEN},
    "PodSpec": {
        "evictionResponders": {"type": "array", "items": _OPEN},
        "schedulingGroup": _OPEN,
        "workloadRef": _OPEN,
    },
    "ProjectedVolumeSource": {"defaultUser": _USER},
    "SecretVolumeSource": {"defaultUser": _USER},
    "ServiceAccountTokenProjection": {"user": _USER},
    "Toleration": {"operator": {"type": "string", "enum": ["Equal", "Exists", "Gt", "Lt"]}},
    "VolumeMount": {"bindMountOptions": {"type": "array", "items": _TEXT}},
}
# A CRD can either refuse unknown fields or keep them. Most parts of a pod keep them, and are marked as ones
# that grow. In these, mistakes are common and new fields rare, so kubectl should refuse a mistake at once.
_CLOSED = {"Container", "ContainerPort", "EnvVar", "ResourceRequirements"}
# Every kind has these, and Slipway reads them itself.
_NOT_OF_PODS = {"LabelSelector", "ObjectMeta"}


@cache
def _growing_types() -> set[str]:
    """The types within a pod to which a newer Kubernetes may have added fields."""
    found = {"PodSpec"}
    waiting = [_definitions()["PodSpec"]]
    while waiting:
        schema = waiting.pop()
        if (name := schema.get("$ref")) and name not in found and name not in _NOT_OF_PODS:
            found.add(name)
            waiting.append(_definitions()[name])
        waiting += schema.get("properties", {}).values()
        waiting += (schema[key] for key in ("items", "additionalProperties") if key in schema)
    return found - _CLOSED


@cache
def kubernetes_schema(name: str) -> Schema:
    """The schema of one of Kubernetes's own types, such as PodSpec, with its references expanded."""
    schema = _expand(_definitions()[name])
    if name in _growing_types() and "properties" in schema:
        schema = schema | {"properties": schema["properties"] | _LATER_FIELDS.get(name, {}), "grows": True}
    # People paste a whole Pod where its template goes.
    header = {"properties": {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}}
    return combine(schema, header) if name == "PodTemplateSpec" else schema


def _expand(schema: Schema) -> Schema:
    if "$ref" in schema:
        return kubernetes_schema(schema["$ref"])
    expanded = schema | {
        key: _expand(schema[key]) for key in ("items", "additionalProperties") if key in schema
    }
    if "properties" in schema:
        expanded["properties"] = {name: _expand(field) for name, field in schema["properties"].items()}
    return expanded


@cache
def record_schema(record: type) -> Schema:
    """Derive a schema from a record's fields and their `about` annotations."""
    return _derive(inspect.type_info(record))


def _derive(kind: inspect.Type) -> Schema:
    match kind:
        case inspect.Metadata():
            embeds = (kind.extra or {}).get("embeds")
            return (kubernetes_schema(embeds) if embeds else _derive(kind.type)) | (
                kind.extra_json_schema or {}
            )
        case inspect.UnionType():
            (only,) = (each for each in kind.types if not isinstance(each, inspect.NoneType))
            return _derive(only)
        case inspect.StructType():
            schema: Schema = {"type": "object"}
            schema["properties"] = {field.encode_name: _derive(field.type) for field in kind.fields}
            if required := [field.encode_name for field in kind.fields if _is_required(field)]:
                schema["required"] = required
            return schema
        case inspect.DictType():
            return {"type": "object", "additionalProperties": _derive(kind.value_type)}
        case inspect.VarTupleType():
            return {"type": "array", "items": _derive(kind.item_type)}
        case inspect.IntType():
            return {"type": "integer", "format": "int32"}
    return _SCALARS[type(kind)]


def _is_required(field: inspect.Field) -> bool:
    marked = isinstance(field.type, inspect.Metadata) and (field.type.extra or {}).get("required")
    return bool(marked or field.required)


def combine(*schemas: Schema) -> Schema:
    """A mapping with the fields of all of `schemas`, none of them required."""
    fields = {name: field for each in schemas for name, field in each["properties"].items()}
    combined: Schema = {"type": "object", "properties": fields}
    if any(each.get("grows") for each in schemas):
        combined["grows"] = True
    return combined


def extensible(schema: Schema) -> Schema:
    """For a status: an object exported from another operator brings fields that we never write."""
    if "properties" in schema:
        return schema | {
            "extensible": True,
            "properties": {name: extensible(each) for name, each in schema["properties"].items()},
        }
    return schema | {
        key: extensible(schema[key]) for key in ("items", "additionalProperties") if key in schema
    }


def object_schema(spec: Schema, status: Schema) -> Schema:
    """The schema of a whole object that has this spec and this status."""
    fields = {"apiVersion": {"type": "string"}, "kind": {"type": "string"}}
    return {
        "type": "object",
        "properties": {**fields, "metadata": kubernetes_schema("ObjectMeta"), "spec": spec, "status": status},
        "required": ["metadata", "spec"],
    }
