"""The optional dashboard. It acts with each caller's token, so it has no role and no token of its own."""

from slipway.install import deployment
from slipway.install.names import DASHBOARD_NAME, HOME, LABELS, labelled, manifest
from slipway.install.template import each_of
from slipway.kube.objects import SERVICE, Json

_SELECTOR = {"app.kubernetes.io/name": DASHBOARD_NAME}
_PORT = 8080


def objects() -> list[Json]:
    port = {"name": "http", "port": 80, "targetPort": "http"}
    spec = {
        "replicas": 1,
        "selector": {"matchLabels": _SELECTOR},
        "template": {"metadata": {"labels": LABELS | _SELECTOR}, "spec": _pod()},
    }
    parts = [
        manifest("v1", "ServiceAccount", DASHBOARD_NAME, HOME, automountServiceAccountToken=False),
        manifest("v1", SERVICE.kind, DASHBOARD_NAME, HOME, spec={"selector": _SELECTOR, "ports": [port]}),
        manifest("apps/v1", "Deployment", DASHBOARD_NAME, HOME, spec=spec),
    ]
    return [labelled(part, _SELECTOR) for part in parts]


def _pod() -> Json:
    health = {"httpGet": {"path": "/healthz", "port": "http"}}
    container = deployment.own_container(
        "dashboard",
        args=["ui", "--shared", f"--port={_PORT}", each_of("dashboardArgs")],
        ports=[{"name": "http", "containerPort": _PORT}],
        readinessProbe=health | {"periodSeconds": 2},
        livenessProbe=health | {"timeoutSeconds": 5, "failureThreshold": 6},
        resources={"requests": {"cpu": "50m", "memory": "128Mi"}, "limits": {"memory": "2Gi"}},
        # Where a token would be, only the certificate by which it knows the API server.
        volumeMounts=[
            {
                "name": "authority",
                "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount",
                "readOnly": True,
            }
        ],
    )
    return deployment.own_pod(DASHBOARD_NAME, container) | {
        "automountServiceAccountToken": False,
        "volumes": [{"name": "authority", "configMap": {"name": "kube-root-ca.crt"}}],
    }
