"""A model's canaries as its page shows them, and the edits that its buttons make, in both spellings."""

import copy
from typing import NamedTuple

import msgspec

from slipway.api.kserve import INFERENCE_SERVICE, ServiceStatus
from slipway.kube.objects import Json, Workload
from slipway.serving.named_canaries import promoted_predictor

_PERCENT = "canaryTrafficPercent"


class CanaryRow(NamedTuple):
    """A revision that is tried beside the stable one."""

    # The component's role or, for an entry of `spec.canary`, "canary/" and its name. Forms send it back.
    key: str
    name: str
    stable: str
    # The share that the spec asks for, and the one that is in force.
    wanted: int
    percent: int
    ready: bool

    @property
    def is_entry(self) -> bool:
        return self.key.startswith("canary/")

    @property
    def promoted(self) -> bool:
        return self.wanted == 100 and not self.is_entry


def canaries_of(workload: Workload) -> list[CanaryRow]:
    if workload.kind != INFERENCE_SERVICE.kind:
        return []
    try:
        status = msgspec.convert(workload.status, ServiceStatus)
    except msgspec.ValidationError:
        return []
    rows = []
    for role, revisions in status.components.items():
        wanted = workload.spec.get(role, {}).get(_PERCENT)
        newest = revisions.latest_created_revision
        earlier = (revisions.latest_rolledout_revision, revisions.previous_rolledout_revision)
        stable = next((name for name in earlier if name and name != newest), "")
        if wanted is not None and stable:
            percent = sum(share.percent or 0 for share in revisions.traffic if share.revision_name == newest)
            rows.append(
                CanaryRow(role, newest, stable, wanted, percent, revisions.latest_ready_revision == newest)
            )
    entries = {_name_of(entry): entry for entry in workload.spec.get("canary", ())}
    for canary in status.canary_statuses:
        if entry := entries.get(canary.name):
            wanted = entry.get("trafficPercent", 0)
            percent = canary.traffic_percent
            rows.append(CanaryRow(f"canary/{canary.name}", canary.name, "", wanted, percent, canary.ready))
    return rows


def with_share(manifest: Json, canary: CanaryRow, percent: int) -> Json:
    result = copy.deepcopy(manifest)
    if canary.is_entry:
        _entry_of(result, canary)["trafficPercent"] = percent
    else:
        result["spec"][canary.key][_PERCENT] = percent
    return result


def rolled_back(manifest: Json, canary: CanaryRow) -> Json:
    """The canary stays, with no share, so that nothing which its user wrote is lost."""
    return with_share(manifest, canary, 0)


def promoted(manifest: Json, canary: CanaryRow) -> Json:
    if not canary.is_entry:
        return with_share(manifest, canary, 100)
    result = copy.deepcopy(manifest)
    spec = result["spec"]
    entry = _entry_of(result, canary)
    spec["canary"].remove(entry)
    if not spec["canary"]:
        del spec["canary"]
    spec["predictor"] = promoted_predictor(spec["predictor"], entry["predictor"])
    return result


def _name_of(entry: Json) -> str:
    return str(entry.get("predictor", {}).get("name", ""))


def _entry_of(manifest: Json, canary: CanaryRow) -> Json:
    entries: list[Json] = manifest["spec"]["canary"]
    return next(entry for entry in entries if _name_of(entry) == canary.name)
