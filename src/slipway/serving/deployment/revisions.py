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
    Workload,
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

    # It is the same, or there are no pods of ours to keep, or they are being replaced already.
    NONE = auto()
    # A user changed something, so the new template is applied.
    EDIT = auto()
    # Only Slipway or its settings changed, so the Deployment keeps its template.
    UPGRADE = auto()


class RecordingLookup:
    """A Lookup that remembers what it finds: the Secrets, profiles and so on that shape a pod."""

    def __init__(self, lookup: Lookup) -> None:
        self._lookup = lookup
        self._found: defaultdict[Resource, dict[str, RelatedObject]] = defaultdict(dict)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._lookup, name)

    def find(self, resource: Resource, namespace: str, name: str) -> RelatedObject | None:
        found = self._lookup.find(resource, namespace, name)
        self._record(resource, [found] if found else [])
        return found

    def find_all(self, resource: Resource, namespace: str) -> Sequence[RelatedObject]:
        found = self._lookup.find_all(resource, namespace)
        self._record(resource, found)
        return found

    def _record(self, resource: Resource, found: Sequence[RelatedObject]) -> None:
        if resource not in _NOT_INPUTS:
            self._found[resource].update({source.metadata.name: source for source in found})

    def digests(self) -> dict[str, str]:
        """One digest for each kind of object that was asked for."""
        return {
            resource.kind: digest_of({name: _content(source) for name, source in found.items()})
            for resource, found in self._found.items()
        }


def digest_of(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="sorted")).hexdigest()[:16]


def inputs_of(service: InferenceService, pod: ComponentPod, looked_up: Mapping[str, str]) -> dict[str, str]:
    """Digests of what users wrote. Computing one of them differently would reload every running model."""
    written = service.workload.spec[pod.component.role]
    fields = {key: value for key, value in written.items() if key not in _NOT_IN_PODS}
    inputs = {**looked_up, "spec": digest_of([fields, pod_metadata_of(service.workload)])}
    if pod.runtime is None:
        return inputs
    runtime = pod.runtime.source
    content = digest_of(_content(runtime))
    annotations = runtime.metadata.annotations
    if pod.runtime.namespaced or annotations.get(SUPPLIED_AS) != runtime.metadata.name:
        return inputs | {"runtime": content}
    # The key names the release's version of this runtime. An upgrade makes a new key, which is not compared
    # with the old one. An administrator's edit keeps the key and changes the value, and so counts as an edit.
    return inputs | {"runtime": "built-in", f"runtime-{annotations.get(DIGEST_ANNOTATION)}": content}


def _content(source: RelatedObject) -> list[object]:
    """The parts of another object that can affect a pod. Of a Secret's data, only the keys count."""
    annotations = {key: value for key, value in source.metadata.annotations.items() if key.startswith(KSERVE)}
    secrets = [secret.name for secret in source.secrets]
    return [
        source.spec,
        source.disabled,
        secrets,
        sorted(source.data),
        source.ca_config_maps,
        annotations,
    ]


def is_edit(before: ComponentState, now: ComponentState) -> bool:
    """Whether the template has changed together with something that users wrote."""
    # An input that only one side has was looked up because of another input, or by another release.
    edited = any(before.inputs[key] != now.inputs[key] for key in before.inputs.keys() & now.inputs.keys())
    return edited and before.revision != now.revision


def change_since(before: ComponentState, now: ComponentState, live: Deployment) -> TemplateChange:
    """Compare the digests that the last pass stored with this pass's."""
    if live.revision in ("", now.revision):
        return TemplateChange.NONE
    if is_edit(before, now):
        return TemplateChange.EDIT
    if before.kept_template:
        # After `kubectl rollout restart` or a hand edit, its pods are being replaced in any case.
        is_untouched = before.kept_template == digest_of(live.template)
        return TemplateChange.UPGRADE if is_untouched else TemplateChange.NONE
    return TemplateChange.UPGRADE if live.revision == before.revision else TemplateChange.NONE


def change_without_record(
    workload: Workload, old: ServiceStatus, template: Json, live: Deployment
) -> TemplateChange:
    """For a status with no digests. It is an upgrade if status says that this very spec was applied."""
    if live.revision in ("", template["metadata"]["annotations"][DIGEST_ANNOTATION]):
        return TemplateChange.NONE
    was_applied = (
        old.model_status is not None
        and old.model_status.transition_status != "InvalidSpec"
        and old.observed_generation == workload.metadata.generation
        and conditions.find(old, "LatestDeploymentReady").reason not in _EDIT_NOT_APPLIED
    )
    # Editing labels or annotations does not raise the generation.
    running = live.template["metadata"]
    has_same_metadata = all(
        running.get(group, {}).get(key) == template["metadata"][group].get(key)
        for group, written in pod_metadata_of(workload).items()
        for key in written
    )
    return TemplateChange.UPGRADE if was_applied and has_same_metadata else TemplateChange.EDIT
