"""The account whose tokens open a protected service, under the names that Open Data Hub's dashboard uses."""

from slipway.kube.objects import ROLE, ROLE_BINDING, SERVICE_ACCOUNT, Json, Resource, Workload
from slipway.manifests.reader import Document
from slipway.registry.kinds import KINDS
from slipway.submission.attachments import is_generated

AUTH_ANNOTATION = "security.opendatahub.io/enable-auth"
CALLER_RESOURCES = {resource.kind: resource for resource in (SERVICE_ACCOUNT, ROLE, ROLE_BINDING)}


def account_of(workload: Workload) -> str:
    return f"{workload.metadata.name}-sa"


def caller_objects(workload: Workload, namespace: str | None) -> list[Json]:
    """A ServiceAccount, and the Role and RoleBinding that let it call this one service."""
    name = workload.metadata.name
    served = KINDS[workload.kind].resource
    rule = {
        "apiGroups": [served.group],
        "resources": [served.plural],
        "resourceNames": [name],
        "verbs": ["get"],
    }
    role = {"apiGroup": ROLE.group, "kind": ROLE.kind, "name": f"{name}-view-role"}
    # A subject with no namespace is in the binding's own.
    subject = {"kind": SERVICE_ACCOUNT.kind, "name": account_of(workload)}
    # The account comes last. Many users may create one and no Role, and its tokens would then open nothing.
    return [
        _manifest(ROLE, role["name"], namespace) | {"rules": [rule]},
        _manifest(ROLE_BINDING, f"{name}-view", namespace) | {"roleRef": role, "subjects": [subject]},
        _manifest(SERVICE_ACCOUNT, subject["name"], namespace),
    ]


def is_caller_object(document: Document) -> bool:
    """Whether `serve --auth` made it. A backend creates those once their service exists to own them."""
    return is_generated(document) and document.value["kind"] in CALLER_RESOURCES


def _manifest(resource: Resource, name: str, namespace: str | None) -> Json:
    metadata = {"name": name, "namespace": namespace} if namespace else {"name": name}
    return {"apiVersion": resource.api_version, "kind": resource.kind, "metadata": metadata}
