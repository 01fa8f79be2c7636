"""The labels and annotations that a service hands down to its children and pods."""

import re
from collections.abc import Mapping

from slipway.api.kserve import SCRAPE
from slipway.kube.objects import AUTOSCALER_CLASS, GUARD_LABEL, LAST_APPLIED, SERVICE_LABEL, Workload
from slipway.kube.rules import MAX_NAME
from slipway.serving.containers import first_port
from slipway.serving.inference_service import Component, InferenceService
from slipway.serving.pod.build import ComponentPod

# Other tools' records of the service itself. On a child they would restart the model at each release, or
# make the tool take the child for its own and prune it.
_BOOKKEEPING = re.compile(
    rf"{re.escape(LAST_APPLIED)}$|modelFormat$|autoscaling\.knative\.dev/m(in|ax)-?[sS]cale$"
    r"|app\.kubernetes\.io/(managed-by|instance)$|serving\.kserve\.io/(stop|disable-auto-update)$"
    r"|([^/]+\.)?(slipway\.dev|helm\.sh|argoproj\.io|fluxcd\.io|internal\.serving\.kserve\.io)/"
)
# These describe the service, its route or its autoscaler. Changing one is no reason to load the model again.
_NOT_FOR_PODS = re.compile(
    r"openshift\.io/(display-name|description)$|haproxy\.router\.openshift\.io/|app\.kubernetes\.io/version$"
    r"|networking\.kserve\.io/visibility$"
    r"|serving\.kserve\.io/(autoscalerClass|metrics|targetUtilizationPercentage)$"
)


def for_pods(metadata: Mapping[str, str]) -> dict[str, str]:
    """Leave out the labels or annotations that mean nothing to a pod."""
    return {key: value for key, value in metadata.items() if not _NOT_FOR_PODS.match(key)}


def inheritable(metadata: Mapping[str, str]) -> dict[str, str]:
    """Leave out the labels or annotations that belong to the InferenceService alone."""
    return {key: value for key, value in metadata.items() if not _BOOKKEEPING.match(key)}


def pod_metadata_of(workload: Workload) -> dict[str, dict[str, str]]:
    """The service's own labels and annotations that reach its pods."""
    return {
        "labels": for_pods(inheritable(workload.metadata.labels)),
        "annotations": for_pods(inheritable(workload.metadata.annotations)),
    }


def selector_of(component: Component) -> dict[str, str]:
    return {"app": f"isvc.{component.name}"[:MAX_NAME].rstrip("-")}


def labels_of(service: InferenceService, pod: ComponentPod) -> dict[str, str]:
    component = pod.component
    written = {
        **(pod.runtime.options.labels if pod.runtime else {}),
        **inheritable(service.workload.metadata.labels),
        **pod.labels,
        **component.options.labels,
    }
    # Only a pod that has a guard may say so.
    written.pop(GUARD_LABEL, None)
    return {
        **written,
        SERVICE_LABEL: service.name,
        "component": component.role,
        **selector_of(component),
    }


def annotations_of(service: InferenceService, pod: ComponentPod) -> dict[str, str]:
    return {key: value for layer in _annotation_layers(service, pod) for key, value in layer.items()}


def pod_annotations_of(service: InferenceService, pod: ComponentPod) -> dict[str, str]:
    """Only pods are marked for scraping: with their Service marked too, each would be read twice."""
    annotations = for_pods(annotations_of(service, pod))
    if annotations.get(SCRAPE, "").lower() != "true":
        return annotations
    port = first_port(pod.spec["containers"][0])
    scraping = {"scrape": "true", "port": str(port), "path": "/metrics"}
    for layer in _annotation_layers(service, pod):
        for name, value in scraping.items():
            kserve_value = layer.get(f"prometheus.kserve.io/{name}", value)
            scraping[name] = layer.get(f"prometheus.io/{name}", kserve_value)
    return annotations | {f"prometheus.io/{name}": value for name, value in scraping.items()}


def _annotation_layers(service: InferenceService, pod: ComponentPod) -> list[dict[str, str]]:
    """The runtime's, the service's and the component's annotations. A later layer wins."""
    from_runtime = dict(pod.runtime.options.annotations) if pod.runtime else {}
    # A Deployment's annotation must say which class it was really made under.
    from_runtime.pop(AUTOSCALER_CLASS, None)
    return [from_runtime, inheritable(service.annotations), pod.component.options.annotations]
