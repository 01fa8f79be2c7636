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
from slipway.install.names import DEPLOYMENTS, RBAC, title
from slipway.install.stored import with_storage_of
from slipway.install.template import HelmRelease
from slipway.kube.objects import LAST_APPLIED, SERVER_OWNED_METADATA, Json
from slipway.manifests.writer import dump_yaml
from slipway.registry.components import COMPONENTS

_DRY_RUN = {"dryRun": "All"}


class Change(NamedTuple):
    """The creation, update or deletion of one object, which the server has accepted in a dry run."""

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
        if self.after is None:
            return "deleted"
        if self.before is None:
            return "created"
        return "unchanged" if _comparable(self.before) == _comparable(self.after) else "configured"

    def diff(self) -> Iterator[str]:
        before = _yaml_lines(self.before)
        after = _yaml_lines(self.after)
        name = title(self.subject)
        return difflib.unified_diff(before, after, f"{name} (now)", f"{name} ({self.action})", lineterm="")


async def plan_install(client: Client, release: HelmRelease, take_over: bool) -> list[Change]:
    existing = await inventory.installed(client)
    ours = [f"Deployment {release.namespace}/{name}" for name in DEPLOYMENTS]
    for manifest in existing:
        if manifest["kind"] == "Deployment" and title(manifest) not in ours:
            raise UserError(
                f"Slipway already runs as {title(manifest)}, and a cluster takes one; uninstall that"
            )
    objects = model.installation(release)
    live = {address(manifest): await client.get(address(manifest), Json) for manifest in objects}
    _check_owners([manifest for manifest in live.values() if manifest], take_over)
    home = live[address(model.namespace(release.namespace))]
    if home and home["metadata"].get("deletionTimestamp"):
        raise UserError(f"the namespace {release.namespace} is being deleted; wait until it has gone")
    changes = await _plan_job_set_stand_in(client, release)
    for manifest in objects:
        before = live[address(manifest)]
        if before and manifest["kind"] == CRD.kind:
            manifest = with_storage_of(before, manifest)
        # A namespace that was there already is someone else's to label.
        if not (before and manifest["kind"] == NAMESPACE.kind):
            namespace_is_new = not home and manifest["metadata"].get("namespace") == release.namespace
            after = await _dry_run(client, manifest, before, namespace_is_new)
            changes.append(Change(manifest, before, after))
    switched_off = [name for name, on in release.values["components"].items() if not on]
    stale = [manifest for manifest in existing if address(manifest) not in live]
    stale += await inventory.supplied(client, switched_off)
    return changes + await plan_removals(client, stale)


async def plan_uninstall(client: Client, namespace: str | None) -> list[Change]:
    existing = await inventory.installed(client)
    deployments = [manifest for manifest in existing if manifest["kind"] == "Deployment"]
    for manifest in deployments:
        if namespace not in (None, manifest["metadata"]["namespace"]):
            raise UserError(f"Slipway is not in the namespace {namespace}: it runs as {title(manifest)}")
    rest = [manifest for manifest in existing if manifest not in deployments]
    supplied = await inventory.supplied(client, COMPONENTS)
    guard = await inventory.unneeded_deletion_guard(client)
    return await plan_removals(client, deployments + supplied + rest + guard)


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
        # Only the message tells that the error is a webhook's: its Status has no reason or cause of its own.
        if "webhook" not in str(error):
            raise _reworded(error, f"the cluster refuses to change {title(before)}") from None
    return change


async def send(client: Client, change: Change, params: dict[str, str]) -> Json:
    """Make a change that is not a deletion, and return the server's reply."""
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
    return [Change(stand_in, None, await _dry_run(client, stand_in, None, namespace_is_new=False))]


def _check_owners(live: list[Json], take_over: bool) -> None:
    """Refuse to replace another operator's CRDs, unless that was asked for."""
    foreign = [
        manifest["metadata"]["name"]
        for manifest in live
        if manifest["kind"] == CRD.kind and not is_ours(manifest)
    ]
    if foreign and not take_over:
        raise UserError(
            f"another operator installed the CRDs {', '.join(foreign)}; leave their components out with"
            " --components, or see what --take-over --dry-run says"
        )


async def _dry_run(client: Client, wanted: Json, before: Json | None, namespace_is_new: bool) -> Json:
    """Have the server try one write, and return the object as it would be afterwards."""
    # Nothing can be tried in a namespace that does not exist yet, so one that always does stands in.
    trial = wanted
    if namespace_is_new:
        trial = wanted | {"metadata": wanted["metadata"] | {"namespace": "default"}}
    try:
        stored = await send(client, Change(trial, before, None), _DRY_RUN)
    except ApiError as error:
        if error.status == 404 and "roleRef" in wanted and error.details.get("group") == RBAC:
            # Its role is yet to be made, and has passed the same test of our rights.
            return wanted
        if error.status == 404 and not error.reason:
            # For an API group that it does not serve, the server answers in plain text, with no Status.
            raise UserError(f"the cluster has no kind {wanted['kind']} in {wanted['apiVersion']}") from None
        raise _reworded(error, f"the cluster refuses {title(wanted)}") from None
    return stored if before else wanted


def _reworded(error: ApiError, context: str) -> ApiError:
    return ApiError(error.status, f"{context}: {error}", error.reason, error.details)


async def plan_removals(client: Client, objects: list[Json]) -> list[Change]:
    for manifest in objects:
        await inventory.try_removal(client, manifest)
    return [Change(None, manifest, None) for manifest in objects]


def _yaml_lines(manifest: Json | None) -> list[str]:
    return dump_yaml([_comparable(manifest)]).splitlines() if manifest else []


def _comparable(manifest: Json) -> Json:
    """The object as a diff shows it: without its status, and without the fields that the server sets."""
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in SERVER_OWNED_METADATA}
    if annotations := metadata.get("annotations"):
        metadata["annotations"] = {key: value for key, value in annotations.items() if key != LAST_APPLIED}
    shown = {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}
    if manifest["kind"] == CRD.kind:
        # A schema is thousands of lines.
        versions = [
            version | {"schema": _digest(version.get("schema"))} for version in manifest["spec"]["versions"]
        ]
        shown["spec"] = manifest["spec"] | {"versions": versions}
    return shown


def _digest(schema: Json | None) -> str:
    return f"(sha256 {hashlib.sha256(msgspec.json.encode(schema, order='sorted')).hexdigest()[:16]})"
