"""One JSON Schema for every kind that Slipway reads, with which editors check and complete manifests."""

import msgspec

from slipway.api.platform import APPLICATION
from slipway.kube.objects import CONFIG_MAP, SECRET, Json, Resource
from slipway.kube.schema import Schema, kubernetes_schema
from slipway.registry.kinds import DEFINITIONS

# These mean the same in our OpenAPI schemas and in JSON Schema.
_SHARED_KEYWORDS = (
    "default",
    "description",
    "maxItems",
    "maxLength",
    "maxProperties",
    "maximum",
    "minimum",
    "pattern",
    "required",
)
# Other projects have kinds of these names too, such as Argo CD's Application.
_COMMON_NAMES = (APPLICATION.kind, CONFIG_MAP.kind, SECRET.kind)


def json_schema() -> Json:
    """Each document is checked by its `kind`. One of another kind passes, since a file may hold anything."""
    schemas = {definition.resource: definition.schema() for definition in DEFINITIONS.values()}
    schemas |= {resource: kubernetes_schema(resource.kind) for resource in (CONFIG_MAP, SECRET)}
    definitions = _Definitions()
    cases = [_case(resource, schema, definitions) for resource, schema in schemas.items()]
    is_a_list = {"required": ["kind"], "properties": {"kind": {"const": "List"}}}
    cases.append({"if": is_a_list, "then": {"properties": {"items": {"items": {"$ref": "#"}}}}})
    api_versions = {version for resource in schemas for version in _api_versions(resource)}
    return {
        # The newest draft that every editor knows.
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "Slipway manifest",
        "type": ["object", "null"],
        "required": ["apiVersion", "kind"],
        "properties": {
            "apiVersion": {"type": "string", "examples": sorted(api_versions)},
            "kind": {"type": "string", "examples": sorted(resource.kind for resource in schemas)},
        },
        "allOf": cases,
        "definitions": definitions.by_name,
    }


def _api_versions(resource: Resource) -> list[str]:
    return [resource.api_version, *(f"{resource.group}/{version}" for version in resource.older_versions)]


def _case(resource: Resource, schema: Schema, definitions: "_Definitions") -> Json:
    api_version = {"type": "string", "enum": _api_versions(resource)}
    identity: Json = {"kind": {"const": resource.kind}}
    if resource.kind in _COMMON_NAMES:
        identity["apiVersion"] = api_version
    # An exported object's status is ignored.
    fields = schema["properties"] | {"apiVersion": api_version, "status": {"type": "object", "open": True}}
    return {
        "if": {"type": "object", "required": list(identity), "properties": identity},
        "then": definitions.convert(schema | {"properties": fields}, resource.kind),
    }


class _Definitions:
    """Converts schemas, and keeps one copy of each mapping's. Written out in full, they take megabytes."""

    def __init__(self) -> None:
        self.by_name: dict[str, Json] = {}
        self._names: dict[bytes, str] = {}

    def convert(self, schema: Schema, name: str) -> Json:
        converted = {keyword: schema[keyword] for keyword in _SHARED_KEYWORDS if keyword in schema}
        # A field that is null counts as absent.
        converted["type"] = [*_types(schema), "null"]
        if "enum" in schema:
            converted["enum"] = list(schema["enum"])
        for keyword in ("items", "additionalProperties"):
            if keyword in schema:
                converted[keyword] = self.convert(schema[keyword], name)
        if "properties" not in schema:
            return converted
        converted["properties"] = {
            key: self.convert(field, key) for key, field in schema["properties"].items()
        }
        converted.setdefault("additionalProperties", bool(schema.get("extensible")))
        return self._reference_to(converted, name)

    def _reference_to(self, converted: Json, name: str) -> Json:
        content = msgspec.json.encode(converted)
        if content not in self._names:
            if name in self.by_name:
                name = f"{name}-{len(self.by_name)}"
            self._names[content] = name
            self.by_name[name] = converted
        return {"$ref": f"#/definitions/{self._names[content]}"}


def _types(schema: Schema) -> list[str]:
    if schema.get("format") == "quantity":
        return ["string", "number"]
    if schema.get("x-kubernetes-int-or-string"):
        return ["string", "integer"]
    return [schema["type"]]
