"""The names and labels that every packaging shares."""

from slipway.api.platform import INSTALLATION_LABEL
from slipway.install.template import TemplateValue
from slipway.kube.objects import Json

NAME = "slipway"
DASHBOARD_NAME = f"{NAME}-dashboard"
# The installation's Deployments, each with what messages call it.
DEPLOYMENTS = {NAME: "operator", DASHBOARD_NAME: "dashboard"}
NAMESPACE = "slipway-system"
RHOAI_MONITOR = "kubeflow-training-operator-metrics-monitor"
RBAC = "rbac.authorization.k8s.io"

# A Deployment's selector cannot change, so this must not either.
SELECTOR = {"app.kubernetes.io/name": NAME}
# The Application selects by the installation label, and an upgrade prunes by it.
LABELS = SELECTOR | {INSTALLATION_LABEL: NAME}

# The namespace that Slipway is installed into.
HOME = TemplateValue(".Release.Namespace", lambda release: release.namespace)


def manifest(
    api_version: str, kind: str, name: str, namespace: TemplateValue | None = None, **body: object
) -> Json:
    """An object of the installation, with its labels."""
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), "labels": dict(LABELS)}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **body}


def labelled(resource: Json, labels: Json) -> Json:
    """A copy of the object with more labels."""
    return resource | {"metadata": resource["metadata"] | {"labels": resource["metadata"]["labels"] | labels}}


def title(resource: Json) -> str:
    """How messages name an object, such as `Deployment slipway-system/slipway`."""
    metadata = resource["metadata"]
    return f"{resource['kind']} {'/'.join(filter(None, [metadata.get('namespace'), metadata['name']]))}"
