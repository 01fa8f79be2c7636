"""Finds out, with any user's rights, under which name a cluster has Slipway's image."""

from contextlib import suppress

from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME
from slipway.client.client import ApiError, Client, path_of
from slipway.kube.objects import RelatedObject
from slipway.planning.settings import OWN_IMAGE

_BUILT_IN = {"labelSelector": "app.kubernetes.io/managed-by=slipway"}
_INITIALIZER = "slipway.storage.initializer"


async def own_image(client: Client, *, otherwise: str = OWN_IMAGE) -> str:
    """The operator writes it into the initializers of its built-in runtimes, which everyone may read."""
    runtimes: list[RelatedObject] = []
    with suppress(ApiError):
        runtimes, _ = await client.list_all(path_of(CLUSTER_TRAINING_RUNTIME), RelatedObject, _BUILT_IN)
    for runtime in runtimes:
        with suppress(KeyError):
            for job in runtime.spec["template"]["spec"]["replicatedJobs"]:
                for container in job["template"]["spec"]["template"]["spec"]["containers"]:
                    if _INITIALIZER in container.get("command", ()):
                        return str(container["image"])
    return otherwise
