"""Write src/slipway/kube/kubernetes.json from the OpenAPI of the server that kubectl points at.

Only structure is kept: types, required fields and enumerations. Descriptions would make a CRD too
large for `kubectl apply`, and defaults would be stored into users' jobs.
"""

import json
import subprocess
from pathlib import Path

TARGET = Path(__file__).parent.parent / "src/slipway/kube/kubernetes.json"
ROOTS = {
    "api/v1": ["core.v1.PodTemplateSpec", "core.v1.ConfigMap", "core.v1.Secret"],
    "apis/apps/v1": ["apps.v1.DeploymentStrategy"],
    "apis/autoscaling/v2": ["autoscaling.v2.MetricSpec"],
}
SCALARS = {"Quantity": {"format": "quantity"}, "IntOrString": {"x-kubernetes-int-or-string": True}}


def generate(read):
    """Return the definitions by short name. `read` fetches a path from the server as text."""
    definitions = {}
    for group, roots in ROOTS.items():
        published = json.loads(read(f"/openapi/v3/{group}"))["components"]["schemas"]
        for root in roots:
            define(f"io.k8s.api.{root}", published, definitions)
    return definitions


def define(name, published, definitions):
    short = name.rpartition(".")[2]
    if short not in definitions:
        definitions[short] = SCALARS.get(short) or reduce(published[name], published, definitions)
    return short


def reduce(schema, published, definitions):
    if reference := schema.get("allOf", [schema])[0].get("$ref"):
        return {"$ref": define(reference.rpartition("/")[2], published, definitions)}
    reduced = {key: schema[key] for key in ("type", "format", "enum", "required") if key in schema}
    if "properties" in schema:
        reduced["properties"] = {
            name: reduce(field, published, definitions) for name, field in schema["properties"].items()
        }
    for key in ("items", "additionalProperties"):
        if key in schema:
            reduced[key] = reduce(schema[key], published, definitions)
    return reduced


def main():
    definitions = generate(lambda path: subprocess.check_output(["kubectl", "get", "--raw", path]))
    lines = [f"{json.dumps(name)}: {json.dumps(definitions[name])}" for name in sorted(definitions)]
    TARGET.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
