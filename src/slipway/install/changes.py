"""Works out what an install or an uninstall would change, and has the server try all of it without effect."""

import copy
import difflib
import hashlib
from collections.abc import Iterator, Sequence
from functools import reduce
from operator import getitem
from typing import NamedTuple

import msgspec

from slipway.api import jobset_stand_in
from slipway.api.jobset_stand_in import CRD, JOB_SETS, KUEUE_WORKLOADS
from slipway.client.client import FIELD_MANAGER, ApiError, Client, path_of
from slipway.errors import UserError
from slipway.install import inventory, model
from slipway.install.inventory import NAMESPACE, address, is_ours, resource_of
from slipway.install.names import DASHBOARD_NAME, NAME, RBAC, title
from slipway.install.stored import with_storage_of
from slipway.install.template import HelmRelease
from slipway.kube.objects import LAST_APPLIED, Json
from slipway.manifests.writer import dump_yaml
from slipway.registry.components import COMPONENTS

_DRY_RUN = {"dryRun": "All"}
_SERVER_OWNED = ("uid", "resourceVersion", "creationTimestamp", "generation", "managedFields")


class Change(NamedTuple):
    # What to send, or None to delete.
    wanted: Json | None
    before: Json | None
    # As the server would store it.
    after: Json | None
    # For an object that is another's: the JSON patch that makes `wanted` of `before`.
    patch: Sequence[Json] = ()

    @property
    def subject(self) -> Json:
        return self.wanted or self.before or {}

    @property
    def action(self) -> str:
        if self.before is None or self.after is None:
            return "created" if self.after else "deleted"
        return "unchanged" if _shown(self.before) == _shown(self.after) else "configured"

    def diff(self) -> Iterator[str]:
        before, after = (
            dump_yaml([_shown(each)]).splitlines() if each else [] for each in (self.before, self.after)
        )
        name = title(self.subject)
        return difflib.unified_diff(before, after, f"{name} (now)", f"{name} ({self.action})", lineterm="")


async def plan_install(client: Client, release: HelmRelease, take_over: bool) -> list[Change]:
    existing = await inventory.installed(client)
    ours = [f"Deployment {release.namespace}/{name}" for name in (NAME, DASHBOARD_NAME)]
    for each in existing:
        if each["kind"] == "Deployment" and title(each) not in ours:
            raise UserError(f"Slipway already runs as {title(each)}, and a cluster takes one; uninstall that")
    objects = model.installation(release)
    live = {address(each): await client.get(address(each), Json) for each in objects}
    _check_owners([each for each in live.values() if each], take_over)
    home = live[address(model.namespace(release.namespace))]
    if home and home["metadata"].get("deletionTimestamp"):
        raise UserError(f"the namespace {release.namespace} is being deleted; wait until it has gone")
    changes = await _plan_job_set_stand_in(client, release)
    for each in objects:
        before = live[address(each)]
        if before and each["kind"] == CRD.kind:
            each = with_storage_of(before, each)
        # A namespace that was there already is someone else's to label.
        if not (before and each["kind"] == NAMESPACE.kind):
            homeless = not home and each["metadata"].get("namespace") == release.namespace
            changes.append(Change(each, before, await _try(client, each, before, homeless)))
    off = [name for name, on in release.values["components"].items() if not on]
    stale = [each for each in existing if address(each) not in live] + await inventory.supplied(client, off)
    return changes + await plan_removals(client, stale)


async def plan_uninstall(client: Client, namespace: str | None) -> list[Change]:
    existing = await inventory.installed(client)
    operators = [each for each in existing if each["kind"] == "Deployment"]
    for each in operators:
        if namespace not in (None, each["metadata"]["namespace"]):
            raise UserError(f"Slipway is not in the namespace {namespace}: it runs as {title(each)}")
    rest = [each for each in existing if each not in operators]
    supplied = await inventory.supplied(client, COMPONENTS)
    return await plan_removals(client, operators + supplied + rest + await inventory.idle_guard(client))


async def plan_edit(client: Client, before: Json, path: Sequence[str], value: object) -> Change:
    """Replace one field of another's object, provided that the field stays as it was read."""
    after = copy.deepcopy(before)
    pointer = "/".join(["", *path])
    parent = reduce(getitem, path[:-1], after)
    patch: list[Json] = [
        {"op": "test", "path": pointer, "value": parent[path[-1]]},
        {"op": "replace", "path": pointer, "value": value},
    ]
    parent[path[-1]] = value
    change = Change(after, before, after, patch)
    try:
        await send(client, change, _DRY_RUN)
    except ApiError as error:
        # Our rights are tested before any webhook is called, and the old ones will have gone by then.
        if "webhook" not in str(error):
            raise ApiError(error.status, f"the cluster refuses to change {title(before)}: {error}") from None
    return change


async def send(client: Client, change: Change, params: dict[str, str]) -> Json:
    wanted = change.subject
    before = change.before
    if change.patch:
        options = {"body": change.patch, "content_type": "application/json-patch+json", "params": params}
        return await client.request("PATCH", address(wanted), Json, **options)
    if before and wanted["kind"] == CRD.kind and not is_ours(before):
        # Applying would keep the fields that only its last owner set, such as a conversion webhook.
        metadata = wanted["metadata"] | {"resourceVersion": before["metadata"]["resourceVersion"]}
        params = params | {"fieldManager": FIELD_MANAGER}
        return await client.request(
            "PUT", address(wanted), Json, body=wanted | {"metadata": metadata}, params=params
        )
    return await client.apply(resource_of(wanted), wanted, Json, params=params)


async def _plan_job_set_stand_in(client: Client, release: HelmRelease) -> list[Change]:
    """The operator would add it too, but Kueue exits if the operator takes two minutes to start."""
    kueue = await client.get(path_of(CRD, name=KUEUE_WORKLOADS), Json)
    job_sets = await client.get(path_of(CRD, name=JOB_SETS), Json)
    if job_sets or not kueue or not release.values["components"]["trainer"]:
        return []
    if not release.values["jobSetDefinition"]:
        raise UserError(
            "Kueue exits on a cluster that has the TrainJob CRD and no JobSet CRD;"
            " set the value jobSetDefinition to true, or leave trainer out with --components"
        )
    stand_in = jobset_stand_in.definition()
    return [Change(stand_in, None, await _try(client, stand_in, None, homeless=False))]


def _check_owners(live: list[Json], take_over: bool) -> None:
    foreign = [each["metadata"]["name"] for each in live if each["kind"] == CRD.kind and not is_ours(each)]
    if foreign and not take_over:
        raise UserError(
            f"another operator installed the CRDs {', '.join(foreign)}; leave their components out with"
            " --components, or see what --take-over --dry-run says"
        )


async def _try(client: Client, wanted: Json, before: Json | None, homeless: bool) -> Json:
    # Nothing can be tried in a namespace that does not exist yet, so one that always does stands in.
    trial = wanted | {"metadata": wanted["metadata"] | {"namespace": "default"}} if homeless else wanted
    try:
        stored = await send(client, Change(trial, before, None), _DRY_RUN)
    except ApiError as error:
        if error.status == 404 and "roleRef" in wanted and RBAC in str(error):
            # Its role is yet to be made, and has passed the same test of our rights.
            return wanted
        if error.status == 404 and str(error).startswith("HTTP 404"):
            raise UserError(f"the cluster has no kind {wanted['kind']} in {wanted['apiVersion']}") from None
        raise ApiError(error.status, f"the cluster refuses {title(wanted)}: {error}") from None
    return stored if before else wanted


async def plan_removals(client: Client, objects: list[Json]) -> list[Change]:
    for each in objects:
        await inventory.try_removal(client, each)
    return [Change(None, each, None) for each in objects]


def _shown(each: Json) -> Json:
    metadata = {key: value for key, value in each["metadata"].items() if key not in _SERVER_OWNED}
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {key: value for key, value in annotations.items() if key != LAST_APPLIED}
    shown = {key: value for key, value in each.items() if key != "status"} | {"metadata": metadata}
    if each["kind"] == CRD.kind:
        # A schema is thousands of lines.
        versions = [it | {"schema": _digest(it.get("schema"))} for it in each["spec"]["versions"]]
        shown["spec"] = each["spec"] | {"versions": versions}
    return shown


def _digest(schema: Json | None) -> str:
    return f"(sha256 {hashlib.sha256(msgspec.json.encode(schema, order='sorted')).hexdigest()[:16]})"
