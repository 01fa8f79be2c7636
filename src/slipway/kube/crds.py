"""Builds CustomResourceDefinitions that fit plain `kubectl apply` and need no webhook."""

from collections.abc import Sequence

from slipway.kube.objects import Json, Resource
from slipway.kube.schema import Schema, kubernetes_schema

MAX_CONTAINERS = 100
_EMBEDDED_METADATA = ("name", "namespace", "labels", "annotations", "finalizers")


def rule(expression: str, message: str) -> Json:
    """An entry of `x-kubernetes-validations`."""
    return {"rule": expression, "message": message}


def column(name: str, path: str, kind: str = "string", *, wide: bool = False) -> Json:
    """A column of `kubectl get`. A `wide` one shows only with `-o wide`."""
    return {"name": name, "type": kind, "jsonPath": path, **({"priority": 1} if wide else {})}


AGE_COLUMN = column("Age", ".metadata.creationTimestamp", "date")
WHY_COLUMN = column("Why", ".status.slipway.message", wide=True)


def definition(
    resource: Resource,
    schema: Schema,
    columns: Sequence[Json],
    scale: Json | None = None,
    short_names: Sequence[str] = (),
) -> Json:
    """The whole CustomResourceDefinition of `resource`."""
    root = _structural(schema)
    # The server owns the top-level metadata, and allows no schema for it.
    root["properties"]["metadata"] = {"type": "object"}
    root["required"] = ["spec"]
    version = {
        "name": resource.version,
        "served": True,
        "storage": True,
        "additionalPrinterColumns": list(columns),
        "subresources": {"status": {}} | ({"scale": scale} if scale else {}),
        "schema": {"openAPIV3Schema": root},
    }
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{resource.plural}.{resource.group}"},
        "spec": {
            "group": resource.group,
            "scope": "Namespaced" if resource.namespaced else "Cluster",
            "names": {
                "kind": resource.kind,
                "listKind": f"{resource.kind}List",
                "plural": resource.plural,
                "singular": resource.kind.lower(),
                **({"shortNames": list(short_names)} if short_names else {}),
            },
            "versions": [
                *(version | {"name": each, "storage": False} for each in resource.older_versions),
                version,
            ],
        },
    }


def _structural(schema: Schema) -> Schema:
    """Turn one of our schemas into one that the API server accepts in a CRD."""
    if schema.get("format") == "quantity":
        # Any type that a CRD can state would refuse `cpu: 0.5`, which a pod accepts.
        return {"x-kubernetes-preserve-unknown-fields": True}
    if schema is kubernetes_schema("ObjectMeta"):
        # Left open, a template's metadata would be pruned to nothing. Go clients always send the time.
        fields = {name: schema["properties"][name] for name in _EMBEDDED_METADATA}
        return {
            "type": "object",
            "properties": fields | {"creationTimestamp": {"type": "string", "nullable": True}},
        }
    if schema.get("open"):
        # Too large to repeat in a CRD. The planner checks it, and reports in status.
        return {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    result = dict(schema)
    result.pop("remedies", None)
    if "description" not in schema:
        # Kubernetes's own enumerations grow with its releases; the pod's creation checks them.
        result.pop("enum", None)
    for mark in ("extensible", "grows"):
        if result.pop(mark, False):
            result["x-kubernetes-preserve-unknown-fields"] = True
    if "rules" in schema:
        result["x-kubernetes-validations"] = result.pop("rules")
    for key in ("items", "additionalProperties"):
        if key in schema:
            result[key] = _structural(schema[key])
    if "properties" in schema:
        result["properties"] = {name: _structural(field) for name, field in schema["properties"].items()}
    if schema.get("items") is kubernetes_schema("Container"):
        # The server prices a rule by the longest list that it could meet.
        result["maxItems"] = MAX_CONTAINERS
    return result
