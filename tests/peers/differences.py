"""Says, a line each, how two operators' answers to one story differ."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any

from tests.peers.stories import Moment, Trace

_ABSENT = "absent"
_TOKEN_VOLUME = "kube-api-access-"


def differences(theirs: Trace, ours: Trace) -> Iterator[str]:
    """Each is `STEP: PLACE: THEIRS => OURS`, given at the step where it first shows."""
    if theirs.refusal or ours.refusal:
        if not (theirs.refusal and ours.refusal):
            yield f"create: refusal: {theirs.refusal or _ABSENT} => {ours.refusal or _ABSENT}"
        return
    standing: set[str] = set()
    for (step, there), (_, here) in zip(_views(theirs), _views(ours), strict=True):
        found = list(compare("", there, here))
        yield from (f"{step}: {each}" for each in found if each not in standing)
        standing = set(found)


def _views(trace: Trace) -> Iterator[tuple[str, Any]]:
    """`states` is what `kubectl get` would have shown in turn, from one step to the next."""
    states: list[str] = []
    # A step that is repeated counts as one.
    for step, group in groupby(trace.moments, lambda each: each.step):
        moments = list(group)
        statuses = (each.get("status", {}) for moment in moments for each in moment.versions)
        shown = (state for status in statuses for state in _conditions(status)[-1:])
        states = [state for state, _ in groupby([*states[-1:], *shown])]
        yield step, _view(moments[-1]) | {"states": " ".join(states)}


def _view(moment: Moment) -> Any:
    view: dict[str, Any] = {}
    for (kind, name), each in moment.objects.items():
        metadata = each["metadata"]
        if kind.endswith("Job"):
            view["status"] = _status(each.get("status", {}))
        elif metadata.get("ownerReferences"):
            body = {key: each[key] for key in each.keys() - {"metadata", "status"}}
            body |= {key: metadata.get(key, {}) for key in ("labels", "annotations", "finalizers")}
            body["data"] = {key: text.rstrip("\n") for key, text in each.get("data", {}).items()}
            if kind == "Secret":
                body["data"] = sorted(body["data"])
            # A Job's pod has a random suffix.
            name = metadata.get("generateName", "").rstrip("-") or name
            body["owners"] = [owner | {"uid": ""} for owner in metadata["ownerReferences"]]
            view[f"{kind}/{name}"] = body | ({"phase": each["status"]["phase"]} if kind == "Pod" else {})
    return view


def _status(status: Any) -> Any:
    return {
        "conditions": " ".join(_conditions(status)),
        "replicaStatuses": status.get("replicaStatuses") or {},
        **{key: "set" for key in ("startTime", "completionTime") if status.get(key)},
    }


def _conditions(status: Any) -> list[str]:
    return [f"{each['type']}={each['status']}({each['reason']})" for each in status.get("conditions") or ()]


def compare(place: str, theirs: Any, ours: Any) -> Iterator[str]:
    if _is_named_list(theirs) and _is_named_list(ours):
        theirs = _by_name(theirs)
        ours = _by_name(ours)
        # Order decides what $(NAME) means, and which container runs first.
        orders = [[name for name in each if name in theirs and name in ours] for each in (theirs, ours)]
        if place.endswith((".env", "ontainers")):
            yield from compare(f"{place}.order", *map(",".join, orders))
    if isinstance(theirs, dict) and isinstance(ours, dict):
        for key in sorted(theirs.keys() | ours.keys()):
            inner = f"{place}.{key}".lstrip(".")
            yield from compare(inner, theirs.get(key, _ABSENT), ours.get(key, _ABSENT))
    elif theirs != ours:
        yield f"{place}: {_show(theirs)} => {_show(ours)}"


def _is_named_list(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(each, dict) and "name" in each for each in value)


def _by_name(items: list[Any]) -> dict[str, Any]:
    """Of two variables with one name, the later counts. The server names the token's volume at random."""
    return {each["name"]: each for each in items if not each["name"].startswith(_TOKEN_VOLUME)}


def _show(value: Any) -> str:
    if isinstance(value, dict) and "owners" in value:
        return value.get("phase", "present")
    return (value or "none") if isinstance(value, str) and "\n" not in value else json.dumps(value)
