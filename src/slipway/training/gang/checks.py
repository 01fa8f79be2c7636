"""The rules for a pod template that hold in every kind of job."""

from collections.abc import Iterator

from slipway.api.annotations import check_pod_annotations
from slipway.errors import FieldPath, Problem
from slipway.kube.objects import Json
from slipway.kube.rules import check_metadata


def check_template_metadata(template: Json, path: FieldPath) -> Iterator[Problem]:
    metadata = template.get("metadata", {})
    yield from check_metadata(metadata, (*path, "metadata"))
    yield from check_pod_annotations(metadata.get("annotations", {}), (*path, "metadata", "annotations"))
    for key in sorted(metadata.keys() - {"labels", "annotations", "finalizers"}):
        if metadata[key]:
            yield Problem(
                (*path, "metadata", key), "has no effect on a job's pods", "remove it", warning=True
            )
    for key in sorted(template.keys() - {"metadata", "spec"}):
        yield Problem((*path, key), "has no effect in a template", "remove it", warning=True)
