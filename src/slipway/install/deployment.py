"""The operator's Deployment, and how Prometheus finds it."""

import re
from typing import Any

from slipway import __version__
from slipway.install.names import HOME, LABELS, NAME, SELECTOR, labelled, manifest
from slipway.install.template import (
    MORE,
    Each,
    HelmRelease,
    IfSet,
    TemplateValue,
    When,
    between,
    each_of,
    unset,
    value,
)
from slipway.install.values import REGISTRY_HOST
from slipway.kube.objects import Json
from slipway.registry.components import COMPONENTS
from slipway.serving.catalog import default_images

# Pods wait for their master and fetch their model in the operator's own image, which this variable names.
IMAGE_VARIABLE = "SLIPWAY_IMAGE"

# `_image` and `_components`, in Helm's language.
_HELPERS = """\
{{- define "slipway.image" -}}
{{- $name := .Values.image.repository -}}
{{- with .Values.mirror -}}
{{- $name = printf "%s/%s" . (regexReplaceAll "REGISTRY_HOST" $name "") -}}
{{- end -}}
{{- if .Values.image.digest -}}
{{ $name }}@{{ .Values.image.digest }}
{{- else -}}
{{ $name }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end -}}
{{- end -}}

{{- define "slipway.components" -}}
{{- $operator := list OPERATOR_COMPONENTS -}}
{{- $names := list -}}
{{- range $name, $on := .Values.components -}}
{{- if and $on (has $name $operator) }}{{ $names = append $names $name }}{{ end -}}
{{- end -}}
{{ join "," $names | required "every component of the operator is off; turn one on" }}
{{- end -}}
"""
_QUOTED_COMPONENTS = " ".join(f'"{name}"' for name in COMPONENTS)
HELM_HELPERS = _HELPERS.replace("REGISTRY_HOST", REGISTRY_HOST).replace(
    "OPERATOR_COMPONENTS", _QUOTED_COMPONENTS
)


def _image(release: HelmRelease) -> str:
    image = release.values["image"]
    mirror = release.values["mirror"]
    name = f"{mirror}/{_without_host(image['repository'])}" if mirror else image["repository"]
    return f"{name}@{image['digest']}" if image["digest"] else f"{name}:{image['tag'] or __version__}"


def _components(release: HelmRelease) -> str:
    return ",".join(sorted(name for name in COMPONENTS if release.values["components"][name]))


def _without_host(image: str) -> str:
    return re.sub(REGISTRY_HOST, "", image)


def mirrored_runtimes(mirror: TemplateValue) -> list[TemplateValue]:
    """The flags that make the operator pull each built-in runtime's image from a mirror."""
    return [
        between(f"--runtime-image={key}=", mirror, f"/{_without_host(image)}")
        for key, image in default_images().items()
    ]


def _packaged_model_server() -> list[str]:
    """Only a package from `make dist` knows where the images are. The operator inside the image does not."""
    key = "slipway-transformers-image"
    image = default_images()[key]
    return [] if image == f"slipway-transformers:{__version__}" else [f"--runtime-image={key}={image}"]


def _flags() -> list[Any]:
    mirror = value("mirror")
    watched = value("watchNamespace")
    return [
        "--leader-elect",
        f"--storage-image=$({IMAGE_VARIABLE})",
        between("--components=", TemplateValue('include "slipway.components" .', _components)),
        When(value("components.application"), [f"--application={NAME}"]),
        When(unset(value("jobSetDefinition")), ["--disable-job-set-definition"]),
        When(watched, [between("--namespace=", watched)]),
        *_packaged_model_server(),
        When(mirror, mirrored_runtimes(mirror)),
        # After the mirror's, since the last flag for a key wins.
        Each(
            "$key, $image := .Values.runtimeImages",
            'printf "--runtime-image=%s=%s" $key $image',
            lambda release: [
                f"--runtime-image={key}={image}"
                for key, image in sorted(release.values["runtimeImages"].items())
            ],
        ),
        each_of("allowManifestsFrom", "--allow-manifests-from="),
        each_of("extraArgs"),
    ]


_IMAGE = TemplateValue('include "slipway.image" .', _image)


def own_container(name: str, **fields: Any) -> Json:
    """A container that runs Slipway's own image, with a restricted security context."""
    restricted = {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
    }
    image = {"image": _IMAGE, "imagePullPolicy": value("image.pullPolicy")}
    return {"name": name, **image, **fields, "securityContext": restricted}


def own_pod(account: str, container: Json, *more_values: str) -> Json:
    """A pod spec for one of our Deployments. `more_values` names further values to copy into it."""
    return {
        "serviceAccountName": account,
        # No UID: OpenShift assigns one, and refuses a pod that asks for another.
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
        **{
            name: IfSet(value(name))
            for name in ("imagePullSecrets", "nodeSelector", "tolerations", *more_values)
        },
    }


def _container() -> Json:
    return own_container(
        "operator",
        # Scripts for Kubeflow's operator replace the command to set this flag. In `args`, ours would win.
        command=["/manager", f"--pytorch-init-container-image=$({IMAGE_VARIABLE})"],
        args=_flags(),
        env=[{"name": IMAGE_VARIABLE, "value": _IMAGE}],
        ports=[{"name": "metrics", "containerPort": 8080}, {"name": "health", "containerPort": 8081}],
        readinessProbe={"httpGet": {"path": "/readyz", "port": "health"}, "periodSeconds": 2},
        livenessProbe={
            "httpGet": {"path": "/healthz", "port": "health"},
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        },
        resources=IfSet(value("resources")),
    )


def deployment() -> Json:
    pod = own_pod(NAME, _container(), "affinity", "topologySpreadConstraints", "priorityClassName")
    metadata = {"labels": {**LABELS, MORE: value("podLabels")}, "annotations": IfSet(value("podAnnotations"))}
    spec = {
        "replicas": value("replicas"),
        "selector": {"matchLabels": SELECTOR},
        "template": {"metadata": metadata, "spec": pod},
    }
    return manifest("apps/v1", "Deployment", NAME, HOME, spec=spec)


def pod_monitor(name: str = NAME, selector: Json = SELECTOR) -> Json:
    spec = {"selector": {"matchLabels": selector}, "podMetricsEndpoints": [{"port": "metrics"}]}
    monitor = manifest("monitoring.coreos.com/v1", "PodMonitor", name, HOME, spec=spec)
    return labelled(monitor, {MORE: value("monitoring.labels")})
