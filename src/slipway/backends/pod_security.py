"""Finds out, with no more than a user's rights, whether a namespace admits only restricted pods."""

from slipway.client.client import ApiError, Client
from slipway.kube.objects import POD, Json
from slipway.kube.pod_security import restricted
from slipway.training.kubeflow.restricted import USER

_ENFORCE_LABEL = "pod-security.kubernetes.io/enforce"


async def needs_restricted_pods(client: Client, namespace: str) -> bool:
    """Pods are tried, since a label shows neither the cluster's default nor a webhook that mends each pod."""
    if not await _refuses(client, namespace, {}):
        return False
    if not await _refuses(client, namespace, restricted(USER)):
        return True
    # Something else refuses both, such as a quota that demands requests.
    try:
        found = await client.request("GET", f"/api/v1/namespaces/{namespace}", Json)
    except ApiError:
        return False
    return bool(found["metadata"].get("labels", {}).get(_ENFORCE_LABEL) == "restricted")


async def _refuses(client: Client, namespace: str, security_context: Json) -> bool:
    pod = {
        "apiVersion": POD.api_version,
        "kind": POD.kind,
        "metadata": {"generateName": "slipway-trial-", "namespace": namespace},
        "spec": {"containers": [{"name": "trial", "image": "trial", "securityContext": security_context}]},
    }
    try:
        await client.create(POD, pod, Json, params={"dryRun": "All"})
    except ApiError as error:
        return error.status == 403
    return False
