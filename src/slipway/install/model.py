"""Every object that Slipway needs on a cluster."""

from slipway.api.objects import Json
from slipway.api.plan import OWN_IMAGE
from slipway.components import COMPONENTS, rule
from slipway.kinds import DEFINITIONS

NAME = "slipway"
NAMESPACE = "slipway-system"

_SELECTOR = {"app.kubernetes.io/name": NAME}
_RBAC = "rbac.authorization.k8s.io"


def definitions() -> list[Json]:
    return [kind.crd() for kind in DEFINITIONS.values()]


def installation(image: str = OWN_IMAGE, namespace: str = NAMESPACE) -> list[Json]:
    """In an order that one `kubectl apply` can follow."""
    home_rules = [
        rule("coordination.k8s.io", ["leases"], "create"),
        rule("coordination.k8s.io", ["leases"], "get", "update") | {"resourceNames": [NAME]},
        *(each for component in COMPONENTS.values() for each in component.home_rules),
    ]
    return [
        *definitions(),
        _object("v1", "Namespace", None, name=namespace),
        _object("v1", "ServiceAccount", namespace),
        _object(f"{_RBAC}/v1", "ClusterRole", None) | {"rules": _operator_rules()},
        _binding("ClusterRole", None, namespace),
        _object(f"{_RBAC}/v1", "Role", namespace) | {"rules": home_rules},
        _binding("Role", namespace, namespace),
        _object("apps/v1", "Deployment", namespace) | {"spec": _deployment(image)},
    ]


def _object(api_version: str, kind: str, namespace: str | None, name: str = NAME) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(_SELECTOR)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata}


def _operator_rules() -> list[Json]:
    return [
        each for component in COMPONENTS.values() for each in (*component.rules, *component.cluster_rules)
    ]


def _binding(role_kind: str, namespace: str | None, account_namespace: str) -> Json:
    return _object(f"{_RBAC}/v1", f"{role_kind}Binding", namespace) | {
        "roleRef": {"apiGroup": _RBAC, "kind": role_kind, "name": NAME},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": account_namespace}],
    }


def _deployment(image: str) -> Json:
    container = {
        "name": "operator",
        "image": image,
        "args": [
            "operator",
            "--leader-elect",
            f"--pytorch-init-container-image={image}",
            f"--storage-image={image}",
        ],
        "ports": [{"name": "metrics", "containerPort": 8080}, {"name": "health", "containerPort": 8081}],
        "readinessProbe": {"httpGet": {"path": "/readyz", "port": "health"}, "periodSeconds": 2},
        "livenessProbe": {
            "httpGet": {"path": "/healthz", "port": "health"},
            "timeoutSeconds": 5,
            "failureThreshold": 6,
        },
        "resources": {"requests": {"cpu": "100m", "memory": "128Mi"}},
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    pod = {
        "serviceAccountName": NAME,
        "securityContext": {"runAsNonRoot": True, "seccompProfile": {"type": "RuntimeDefault"}},
        "containers": [container],
    }
    template = {"metadata": {"labels": dict(_SELECTOR)}, "spec": pod}
    return {"replicas": 1, "selector": {"matchLabels": dict(_SELECTOR)}, "template": template}
