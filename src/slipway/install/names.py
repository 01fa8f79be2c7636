"""The names and labels that every packaging shares."""

from slipway.api.platform import INSTALLATION_LABEL
from slipway.install.template import TemplateValue
from slipway.kube.objects import Json

NAME = "slipway"
DASHBOARD_NAME = f"{NAME}-dashboard"
NAMESPACE = "slipway-system"
RHOAI_MONITOR = "kubeflow-training-operator-metrics-monitor"
RBAC = "rbac.authorization.k8s.io"

# A Deployment's selector cannot change, so this must not either.
SELECTOR = {"app.kubernetes.io/name": NAME}
# The Application selects the second, and an upgrade prunes by it.
LABELS = SELECTOR | {INSTALLATION_LABEL: NAME}

HOME = TemplateValue(".Release.Namespace", lambda release: release.namespace)


def manifest(
    api_version: str, kind: str, name: str, namespace: TemplateValue | None = None, **body: object
) -> Json:
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(LABELS)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def labelled(each: Json, labels: Json) -> Json:
    return each | {"metadata": each["metadata"] | {"labels": each["metadata"]["labels"] | labels}}


def title(each: Json) -> str:
    metadata = each["metadata"]
    return f"{each['kind']} {'/'.join(filter(None, [metadata.get('namespace'), metadata['name']]))}"
