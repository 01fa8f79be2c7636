"""Decides whether a Deployment gets the pod template that has just been rendered, or keeps its own.

A new template loads the model again. Users ask for that by editing something. An upgrade of Slipway also
changes what is rendered, for every service at once, and nobody has asked for that. To tell the two apart,
status records a digest of each thing that users wrote, and of the template that came of them.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping, Sequence
from enum import Enum, auto
from typing import Any

import msgspec

from slipway.api.kserve import CLUSTER_RUNTIME, KSERVE, RUNTIME, ComponentState, ServiceStatus
from slipway.kube.objects import (
    DIGEST_ANNOTATION,
    LIMIT_RANGE,
    RESOURCE_QUOTA,
    SUPPLIED_AS,
    Deployment,
    Json,
    RelatedObject,
    Resource,
)
from slipway.planning.observed import Lookup
from slipway.serving.deployment.metadata import pod_metadata_of
from slipway.serving.inference_service import InferenceService
from slipway.serving.pod.build import ComponentPod
from slipway.serving.status import conditions

# A component's fields that never reach its pods.
_NOT_IN_PODS = (
    "autoScaling",
    "canaryTrafficPercent",
    "deploymentStrategy",
    "maxReplicas",
    "minReplicas",
    "scaleMetric",
    "scaleTarget",
    "timeout",
)
# Of all the runtimes, only the chosen one counts. A namespace's limits say nothing to pods that already run.
_NOT_INPUTS = (RUNTIME, CLUSTER_RUNTIME, LIMIT_RANGE, RESOURCE_QUOTA)
# LatestDeploymentReady has one of these while an edit may not have reached the Deployment.
_EDIT_NOT_APPLIED = ("AutoUpdateDisabled", "ComponentRemoved", "ReconcileFailed")


class TemplateChange(Enum):
    """Why a Deployment's template is not the one that has been rendered."""

    # It is that one, or there are no pods of ours to keep, or it is on its way to that one already.
    NONE = auto()
    EDIT = auto()
    UPGRADE = auto()


class RecordingLookup:
    """Surroundings that note what they are asked for: the Secrets, profiles and so on that shape a pod."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._found: defaultdict[Resource, dict[str, RelatedObject]] = defaultdict(dict)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lookup, name)

    def find(self, resource: Resource, namespace: str, name: str) -> RelatedObject | None:
        found = self._lookup.find(resource, namespace, name)
        self._note(resource, [found] if found else [])
        return found

    def find_all(self, resource: Resource, namespace: str) -> Sequence[RelatedObject]:
        found = self._lookup.find_all(resource, namespace)
        self._note(resource, found)
        return found

    def _note(self, resource: Resource, found: Sequence[RelatedObject]) -> None:
        if resource not in _NOT_INPUTS:
            self._found[resource].update({each.metadata.name: each for each in found})

    def digests(self) -> dict[str, str]:
        return {
            resource.kind: digest_of({name: _content(each) for name, each in found.items()})
            for resource, found in self._found.items()
        }


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def inputs_of(service: InferenceService, pod: ComponentPod, looked_up: Mapping[str, str]) -> dict[str, str]:
    """Digests of what users wrote. To compute one of them differently is to reload every model."""
    written = service.workload.spec[pod.component.role]
    fields = {key: value for key, value in written.items() if key not in _NOT_IN_PODS}
    inputs = {**looked_up, "spec": digest_of([fields, pod_metadata_of(service)])}
    if pod.runtime is None:
        return inputs
    runtime = pod.runtime.source
    content = digest_of(_content(runtime))
    annotations = runtime.metadata.annotations
    if pod.runtime.namespaced or annotations.get(SUPPLIED_AS) != runtime.metadata.name:
        return inputs | {"runtime": content}
    # An upgrade changes this key, so it is not compared. An administrator's edit changes only its value.
    return inputs | {"runtime": "built-in", f"runtime-{annotations.get(DIGEST_ANNOTATION)}": content}


def _content(source: RelatedObject) -> list[object]:
    annotations = {key: value for key, value in source.metadata.annotations.items() if key.startswith(KSERVE)}
    secrets = [each.name for each in source.secrets]
    return [
        source.spec,
        source.disabled,
        secrets,
        sorted(source.data),
        source.ca_config_maps,
        annotations,
    ]


def change_since(before: ComponentState, now: ComponentState, live: Deployment) -> TemplateChange:
    if live.revision in ("", now.revision):
        return TemplateChange.NONE
    # An input that only one side has was looked up because of another input, or by another release.
    edited = any(before.inputs[key] != now.inputs[key] for key in before.inputs.keys() & now.inputs.keys())
    if edited and before.revision != now.revision:
        return TemplateChange.EDIT
    if before.kept_template:
        # After `kubectl rollout restart` or a hand edit, its pods are being replaced in any case.
        is_untouched = before.kept_template == digest_of(live.template)
        return TemplateChange.UPGRADE if is_untouched else TemplateChange.NONE
    return TemplateChange.UPGRADE if live.revision == before.revision else TemplateChange.NONE


def change_without_record(
    service: InferenceService, old: ServiceStatus, template: Json, live: Deployment
) -> TemplateChange:
    """With no digests to compare, go by whether status says that this very spec was carried out."""
    if live.revision in ("", template["metadata"]["annotations"][DIGEST_ANNOTATION]):
        return TemplateChange.NONE
    was_applied = (
        old.model_status is not None
        and old.model_status.transition_status != "InvalidSpec"
        and old.observed_generation == service.workload.metadata.generation
        and conditions.find(old, "LatestDeploymentReady").reason not in _EDIT_NOT_APPLIED
    )
    # To edit labels or annotations does not raise the generation.
    running = live.template["metadata"]
    has_same_metadata = all(
        running.get(group, {}).get(key) == template["metadata"][group].get(key)
        for group, written in pod_metadata_of(service).items()
        for key in written
    )
    return TemplateChange.UPGRADE if was_applied and has_same_metadata else TemplateChange.EDIT
