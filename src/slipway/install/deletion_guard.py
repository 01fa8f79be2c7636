"""Keeps a removal of the installation from deleting users' jobs and services.

They go with their CRDs or with their namespace, and `kubectl delete` deletes all that its files name.
"""

from slipway.api.platform import INSTALLATION_LABEL
from slipway.install.names import NAME, NAMESPACE, manifest
from slipway.kube.objects import Json, Resource

_API_VERSION = "admissionregistration.k8s.io/v1"
POLICY = Resource(_API_VERSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", False)
BINDING = Resource(
    _API_VERSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", False
)
GUARD_NAME = f"{NAME}-deletion-guard"
ALLOW_DELETION = "slipway.dev/allow-deletion"
# No policy can refuse the deletion of a policy. One that a finalizer holds stays in force, so it also stops
# a second `kubectl delete`. kubectl does not wait for it, since by then it has an error to report.
FINALIZER = "slipway.dev/deletion-guard"

_KEEP = {
    "helm.sh/resource-policy": "keep",
    "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
    "kustomize.toolkit.fluxcd.io/prune": "disabled",
}


def kept(resource: Json) -> Json:
    """Ask Helm, Argo CD and Flux not to delete it. They would meet a refusal, and never finish."""
    metadata = resource["metadata"]
    return resource | {"metadata": metadata | {"annotations": metadata.get("annotations", {}) | _KEEP}}


def objects() -> list[Json]:
    binding = {"policyName": GUARD_NAME, "validationActions": ["Deny"]}
    return [_with_finalizer(POLICY, _policy()), _with_finalizer(BINDING, binding)]


def _with_finalizer(resource: Resource, spec: Json) -> Json:
    guard = kept(manifest(resource.api_version, resource.kind, GUARD_NAME, spec=spec))
    guard["metadata"]["finalizers"] = [FINALIZER]
    return guard


def _policy() -> Json:
    labelled = _has_entry("labels", INSTALLATION_LABEL, NAME)
    # The files in deploy/ name this namespace even where Helm or a user made it, without our label.
    named = f"oldObject.metadata.name == '{NAMESPACE}'"
    # Kubernetes may itself delete an object again, to end a deletion that has begun.
    begun = "has(oldObject.metadata.deletionTimestamp)"
    message = (
        "Deleting this would delete the jobs and services that it holds. `slipway uninstall` keeps them."
        f" To delete them too, first annotate it with {ALLOW_DELETION}=true"
    )
    return {
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [
                _deletions_of("apiextensions.k8s.io", "customresourcedefinitions"),
                _deletions_of("", "namespaces"),
            ],
            # The server's defaults. Left out, they would count as a change at every server-side apply.
            "matchPolicy": "Equivalent",
            "namespaceSelector": {},
            "objectSelector": {},
        },
        "matchConditions": [{"name": "installed", "expression": f"{labelled} || {named}"}],
        "validations": [
            {
                "expression": f"{_has_entry('annotations', ALLOW_DELETION, 'true')} || {begun}",
                "message": message,
                "reason": "Forbidden",
            }
        ],
    }


def _deletions_of(group: str, plural: str) -> Json:
    return {
        "apiGroups": [group],
        "apiVersions": ["v1"],
        "resources": [plural],
        "operations": ["DELETE"],
        "scope": "Cluster",
    }


def _has_entry(field: str, key: str, value: str) -> str:
    """A CEL expression that is true if the object has this label or annotation."""
    return f"oldObject.metadata.?{field}[?'{key}'].orValue('') == '{value}'"
