"""Says, a line each, how two controllers' answers to the life of one service differ."""

from collections.abc import Iterator, Mapping
from typing import Any

from tests.peers.differences import compare
from tests.peers.serving_stories import SERVED, Snapshot

# The API server chooses these, or they tell only when something happened.
_INCIDENTAL = {
    "clusterIP",
    "clusterIPs",
    "deployment.kubernetes.io/revision",
    "lastTransitionTime",
    "pod-template-hash",
    "time",
    "uid",
}


def differences(theirs: Mapping[str, Snapshot], ours: Mapping[str, Snapshot]) -> Iterator[str]:
    """Each is `STEP: PLACE: THEIRS => OURS`, given at the step where it first shows."""
    seen: set[str] = set()
    for step in theirs:
        found = [each for each in compare("", _view(theirs[step]), _view(ours[step])) if each not in seen]
        yield from (f"{step}: {each}" for each in found)
        seen.update(found)


def _view(snapshot: Snapshot) -> Any:
    view: dict[str, Any] = {}
    for (kind, name), each in sorted(snapshot.items(), key=lambda item: _age(item[1])):
        metadata = each["metadata"]
        if kind in SERVED:
            view[f"{kind}/{name}"] = {"status": _status(each.get("status", {}))}
            continue
        spec = dict(each["spec"])
        owners = metadata.get("ownerReferences", [])
        if kind == "Deployment":
            # KServe's webhook completes each pod, so the newest pod is compared in place of the template.
            del spec["template"]
        if kind == "Ingress":
            spec["rules"] = {rule["host"]: rule for rule in spec["rules"]}
        if kind == "Pod":
            name = metadata["generateName"].rsplit("-", 2)[0]
            owners = []
        body = {key: metadata.get(key, {}) for key in ("labels", "annotations")}
        view[f"{kind}/{name}"] = body | {"spec": spec, "owners": owners}
    return _without_incidentals(view)


def _age(manifest: Any) -> str:
    return manifest["metadata"]["creationTimestamp"]


def _status(status: Any) -> Any:
    """Messages are each controller's own words."""
    conditions = {
        each["type"]: f"{each['status']}({each.get('reason', '')})" for each in status.get("conditions", ())
    }
    return status | {"conditions": conditions}


def _without_incidentals(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_incidentals(item) for key, item in value.items() if key not in _INCIDENTAL}
    return [_without_incidentals(item) for item in value] if isinstance(value, list) else value
