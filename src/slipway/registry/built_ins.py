"""The runtimes that come with Slipway."""

from slipway.api.kserve import CLUSTER_RUNTIME
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME
from slipway.kube.objects import Json, Resource
from slipway.planning.settings import Settings
from slipway.serving.catalog import cluster_runtimes, default_images
from slipway.training.trainjob.catalog import training_runtimes


def built_in(resource: Resource, settings: Settings) -> list[Json]:
    """The manifests of this kind that Slipway supplies. Most kinds have none."""
    if resource == CLUSTER_TRAINING_RUNTIME:
        return training_runtimes({**default_images(), **settings.runtime_images}, settings.storage_image)
    if resource == CLUSTER_RUNTIME:
        return cluster_runtimes(settings.runtime_images)
    return []
