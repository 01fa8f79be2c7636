"""The names and labels of an LLMInferenceService's children, which are those that KServe gives them."""

from slipway.serving.child_names import child_name


def deployment_name(service: str) -> str:
    return child_name(service, "-kserve")


def workload_service_name(service: str) -> str:
    return child_name(service, "-kserve-workload-svc")


def route_name(service: str) -> str:
    return child_name(service, "-kserve-route")


def gateway_name(service: str) -> str:
    return child_name(service, "-kserve-gateway")


def selector_of(service: str) -> dict[str, str]:
    """A Deployment's selector cannot change, so only with all of these can one of KServe's be taken over."""
    return {
        "app.kubernetes.io/component": "llminferenceservice-workload",
        "app.kubernetes.io/name": service,
        "app.kubernetes.io/part-of": "llminferenceservice",
        "kserve.io/component": "workload",
        "llm-d.ai/role": "both",
    }
