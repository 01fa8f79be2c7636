"""Writes the installation as a Kustomize base, and as components for the base or any overlay."""

from collections.abc import Mapping
from typing import Any

import yaml

from slipway.api.platform import INSTALLATION_LABEL
from slipway.install import dashboard, model, roles, values
from slipway.install.deployment import IMAGE_VARIABLE, mirrored_runtimes
from slipway.install.names import DASHBOARD_NAME, NAME, NAMESPACE, RHOAI_MONITOR
from slipway.install.template import HelmRelease, TemplateValue, fill
from slipway.kube.objects import Json
from slipway.manifests.writer import dump_yaml

_OURS = f"{INSTALLATION_LABEL}={NAME}"
_APP = "app.kubernetes.io/name"
# Kustomize also matches a name that an object once had, so this holds after an overlay has renamed it.
OPERATOR = {"kind": "Deployment", "name": NAME, "labelSelector": _OURS}
_DASHBOARD_PARTS = {"labelSelector": f"{_OURS},{_APP}={DASHBOARD_NAME}"}
_DASHBOARD = {"kind": "Deployment", **_DASHBOARD_PARTS}
CONTAINER = "/spec/template/spec/containers/0"
_CONTAINER_FIELD = "spec.template.spec.containers.0"
IMAGE_FIELDS = [f"{_CONTAINER_FIELD}.image", f"{_CONTAINER_FIELD}.env.[name={IMAGE_VARIABLE}].value"]


def kustomization(**fields: Any) -> str:
    return dump_yaml([{"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", **fields}])


def patch(target: Json, operations: list[Json]) -> Json:
    return {"target": target, "patch": yaml.safe_dump(operations, sort_keys=False)}


def setting(path: str, value: Any) -> Json:
    """The JSON patch operation that sets a field."""
    return {"op": "add", "path": path, "value": value}


def replacement(config_map: str, key: str, target: Json, fields: list[str], **options: Any) -> Json:
    """Copy a parameter into fields of `target`."""
    where = {"select": target, "fieldPaths": fields} | ({"options": options} if options else {})
    return {
        "source": {"kind": "ConfigMap", "name": config_map, "fieldPath": f"data.{key}"},
        "targets": [where],
    }


def within(folder: str, files: Mapping[str, str]) -> dict[str, str]:
    """The same files, moved into `folder`."""
    return {f"{folder}/{name}": text for name, text in files.items()}


def base_files(definitions: str) -> dict[str, str]:
    release = HelmRelease(NAMESPACE, values.defaults())
    parts = {"namespace": [model.namespace(NAMESPACE)]}
    parts |= {name: fill(part, release) for name, part in model.parts().items()}
    files = {f"{name}.yaml": dump_yaml(objects) for name, objects in parts.items() if objects}
    # Teaches `images:`, here and in any overlay, that the variable names the image too.
    image_fields = {"images": [{"kind": "Deployment", "path": "spec/template/spec/containers[]/env[]/value"}]}
    return files | {
        "image-fields.yaml": dump_yaml([image_fields]),
        "kustomization.yaml": kustomization(
            resources=[definitions, *files], configurations=["image-fields.yaml"]
        ),
    }


def component_files() -> dict[str, str]:
    release = HelmRelease(NAMESPACE, values.defaults())
    files = {"mirror/kustomization.yaml": _mirror(release), **within("dashboard", _dashboard(release))}
    files |= within("monitoring", _monitoring())
    files["jobset/kustomization.yaml"] = _already_in_base()
    for name, role in roles.optional_roles().items():
        if role.condition.read(release):
            files[f"{name}/kustomization.yaml"] = _already_in_base()
        else:
            files[f"{name}/roles.yaml"] = dump_yaml(fill(list(role.items), release))
            files[f"{name}/kustomization.yaml"] = _component(resources=["roles.yaml"])
    return files


def _component(**fields: Any) -> str:
    return kustomization(apiVersion="kustomize.config.k8s.io/v1alpha1", kind="Component", **fields)


def _already_in_base() -> str:
    """Kustomize refuses a second copy of an object, so an overlay that names this component gets nothing."""
    return "# The base already holds this.\n" + _component(resources=[])


def _from_operator(field: str, *targets: Json) -> Json:
    """Copy a field of the operator's Deployment, whatever an overlay has made of it."""
    source = {"kind": "Deployment", "name": NAME, "fieldPath": field}
    return {"source": source, "targets": [{"select": target, "fieldPaths": [field]} for target in targets]}


def _monitoring() -> dict[str, str]:
    chosen = values.choose({"monitoring": dict.fromkeys(("podMonitor", "alerts", "grafana"), True)})
    objects = fill(model.parts()["monitoring"], HelmRelease(NAMESPACE, chosen))
    targets = [{"kind": manifest["kind"], "name": manifest["metadata"]["name"]} for manifest in objects]
    copies = [
        _from_operator("metadata.namespace", *targets),
        _from_operator("spec.selector.matchLabels", {"kind": "PodMonitor", "name": NAME}),
    ]
    # Beside an overlay's own monitor, every sum would count the operator twice.
    others = {"kind": "PodMonitor", "name": RHOAI_MONITOR}
    deletion = {"kind": "PodMonitor", "metadata": {"name": RHOAI_MONITOR}, "$patch": "delete"}
    patches = [{"target": others, "patch": dump_yaml([deletion])}]
    return {
        "objects.yaml": dump_yaml(objects),
        "kustomization.yaml": _component(resources=["objects.yaml"], patches=patches, replacements=copies),
    }


def _dashboard(release: HelmRelease) -> dict[str, str]:
    copies = [
        _from_operator("metadata.namespace", _DASHBOARD_PARTS),
        _from_operator(IMAGE_FIELDS[0], _DASHBOARD),
    ]
    return {
        "dashboard.yaml": dump_yaml(fill(dashboard.objects(), release)),
        "kustomization.yaml": _component(resources=["dashboard.yaml"], replacements=copies),
    }


def _mirror(release: HelmRelease) -> str:
    """The user's kustomization generates the ConfigMap that names the registry."""
    variable = "SLIPWAY_MIRROR"
    source = f"{NAME}-mirror"
    flags = fill(mirrored_runtimes(TemplateValue("", lambda _: f"$({variable})")), release)
    operations = [
        setting(f"{CONTAINER}/env/-", {"name": variable, "value": "unset"}),
        *(setting(f"{CONTAINER}/args/-", flag) for flag in flags),
    ]
    return _component(
        patches=[patch(OPERATOR, operations)],
        replacements=[
            replacement(source, "registry", OPERATOR, [f"{_CONTAINER_FIELD}.env.[name={variable}].value"]),
            # Index -1 puts it in front.
            replacement(source, "registry", OPERATOR, IMAGE_FIELDS, delimiter="/", index=-1),
            replacement(source, "registry", _DASHBOARD, IMAGE_FIELDS[:1], delimiter="/", index=-1),
        ],
    )
