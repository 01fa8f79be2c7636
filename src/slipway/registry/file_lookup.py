"""Answers planners' questions about other objects when there is no cluster to ask."""

import base64
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from slipway.kube.events import ObjectEvent
from slipway.kube.objects import SUPPLIED_AS, Json, KillEvent, RelatedObject, Resource, SelectedObject
from slipway.planning.plan import stamp
from slipway.planning.settings import Settings
from slipway.planning.summary import Summary
from slipway.registry.built_ins import built_in


@dataclass(frozen=True)
class FileLookup:
    """A `Lookup` that knows only the user's manifests and the built-in runtimes."""

    manifests: Iterable[Json]
    namespace: str
    settings: Settings
    summaries: Callable[[str, str, str], Summary | None] = lambda kind, namespace, name: None

    @property
    def sees_all_objects(self) -> bool:
        return not self.settings.backend.has_control_plane

    def find(self, resource: Resource, namespace: str, name: str) -> RelatedObject | None:
        named = (manifest for manifest in self.manifests if manifest["metadata"].get("name") == name)
        return self._matching(named, resource, namespace).get(name)

    def find_all(self, resource: Resource, namespace: str) -> Sequence[RelatedObject]:
        return list(self._matching(self.manifests, resource, namespace).values())

    def _matching(
        self, manifests: Iterable[Json], resource: Resource, namespace: str
    ) -> dict[str, RelatedObject]:
        found = {supplied.metadata.name: supplied for supplied in self._built_in(resource)}
        for manifest in manifests:
            if manifest["kind"] == resource.kind and resource.is_named_by(manifest["apiVersion"]):
                home = ""
                if resource.namespaced:
                    home = manifest["metadata"].get("namespace") or self.namespace
                if home == namespace and (related := _related_object(manifest, home)):
                    found[related.metadata.name] = related
        return found

    def members(self, resource: Resource, namespace: str) -> Sequence[SelectedObject]:
        return ()

    def kill_events(self, namespace: str) -> Sequence[KillEvent]:
        return ()

    def events_about(self, resource: Resource, namespace: str, name: str) -> Sequence[ObjectEvent]:
        return ()

    def has_resource(self, resource: Resource) -> bool:
        # To render, suppose that the cluster has what the files ask for.
        return self.settings.backend.has_control_plane

    def summary_of(self, kind: str, namespace: str, name: str) -> Summary | None:
        return self.summaries(kind, namespace, name)

    def _built_in(self, resource: Resource) -> list[RelatedObject]:
        if resource not in self._supplied:
            self._supplied[resource] = [
                msgspec.convert(as_supplied(manifest), RelatedObject)
                for manifest in built_in(resource, self.settings)
            ]
        return self._supplied[resource]

    @cached_property
    def _supplied(self) -> dict[Resource, list[RelatedObject]]:
        return {}


def as_supplied(manifest: Json) -> Json:
    """A built-in object with the annotations that say it is ours, and which version of it this is."""
    metadata = manifest["metadata"]
    annotations = metadata.get("annotations", {}) | {SUPPLIED_AS: metadata["name"]}
    annotated = manifest | {"metadata": metadata | {"annotations": annotations}}
    stamp(annotated)
    return annotated


def _related_object(manifest: Json, namespace: str) -> RelatedObject | None:
    metadata = {
        key: manifest["metadata"][key]
        for key in manifest["metadata"].keys() & {"name", "labels", "annotations"}
    }
    fields = manifest | {"metadata": metadata | {"namespace": namespace}}
    if isinstance(plain := manifest.get("stringData"), dict):
        encoded = {key: base64.b64encode(str(value).encode()).decode() for key, value in plain.items()}
        written = manifest.get("data")
        fields["data"] = written | encoded if isinstance(written, dict) else encoded
    try:
        # Through JSON, since a RelatedObject empties the values that it is given.
        return msgspec.json.decode(msgspec.json.encode(fields), type=RelatedObject)
    except msgspec.ValidationError:
        return None
