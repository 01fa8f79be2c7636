"""Deletes a workload on a cluster, and no claim but those that were named."""

from collections.abc import Sequence

from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, TRAIN_JOB, TRAINING_RUNTIME
from slipway.backends.base import Note
from slipway.backends.cluster_life import until_gone, until_pods_have_ended
from slipway.backends.pods import CLAIM_READER, list_pods, pods_that_use
from slipway.backends.removals import announce_removal
from slipway.client.client import ApiError, Client, path_of
from slipway.errors import UserError
from slipway.kube.objects import CLAIM, Json, Metadata, Record, Workload
from slipway.registry.kinds import KINDS


class _Claim(Record, frozen=True):
    metadata: Metadata


async def delete(
    client: Client,
    workload: Workload,
    note: Note,
    claims: Sequence[str] = (),
    *,
    dry_run: bool = False,
    wait: bool = True,
) -> None:
    metadata = workload.metadata
    # Whatever can be refused is tried first, so that a refusal changes nothing.
    await try_deleting(client, workload)
    doomed = [await _claim_to_delete(client, workload, name) for name in claims]
    kept = [claim for claim in await _owned_claims(client, workload) if claim.metadata.name not in claims]
    title = f"{workload.kind} {metadata.name} in namespace {metadata.namespace}"
    announce_removal(f"{title}, with its pods and their logs", note, dry_run=dry_run)
    for claim in doomed:
        announce_removal(f"the claim {claim.metadata.name}, with all that it holds", note, dry_run=dry_run)
    for claim in kept:
        note(f"keeping the claim {claim.metadata.name}, which was made for it")
    if dry_run:
        return
    for claim in kept:
        await _disown(client, claim, workload)
    await client.delete(_path_of(workload), metadata.uid)
    for claim in doomed:
        await client.delete(path_of(CLAIM, metadata.namespace, claim.metadata.name), claim.metadata.uid)
    if wait:
        await until_gone(client, workload)
        await until_pods_have_ended(client, workload)


async def try_deleting(client: Client, workload: Workload) -> None:
    await client.delete(_path_of(workload), workload.metadata.uid, dry_run=True)


def _path_of(workload: Workload) -> str:
    metadata = workload.metadata
    return path_of(KINDS[workload.kind].written_as(workload), metadata.namespace, metadata.name)


async def _claim_to_delete(client: Client, workload: Workload, name: str) -> _Claim:
    namespace = workload.metadata.namespace
    path = path_of(CLAIM, namespace, name)
    claim = await client.get(path, _Claim) if name else None
    if claim is None:
        raise UserError(f"there is no claim named {name!r} in namespace {namespace}; nothing was deleted")
    own = {pod.metadata.uid for pod in await list_pods(client, workload)}
    for pod in await pods_that_use(client, namespace, [name]):
        metadata = pod["metadata"]
        # Kubernetes keeps the claim until such a pod has gone.
        is_leaving = (
            "deletionTimestamp" in metadata or CLAIM_READER.items() <= metadata.get("labels", {}).items()
        )
        if metadata["uid"] not in own and not is_leaving:
            raise UserError(f"the claim {name} is in use by the pod {metadata['name']}; nothing was deleted")
    await client.delete(path, claim.metadata.uid, dry_run=True)
    return claim


async def _owned_claims(client: Client, workload: Workload) -> list[_Claim]:
    """Return the claims that the garbage collector would delete after the workload."""
    try:
        claims, _ = await client.list_all(path_of(CLAIM, workload.metadata.namespace), _Claim, {})
    except ApiError as error:
        # Someone who may not see claims can still delete a workload that was given none.
        if error.status != 403 or await _is_given_claims(client, workload):
            raise
        return []
    uid = workload.metadata.uid
    return [claim for claim in claims if any(owner.uid == uid for owner in claim.metadata.owner_references)]


async def _is_given_claims(client: Client, workload: Workload) -> bool:
    if workload.kind != TRAIN_JOB.kind:
        return False
    reference = workload.spec["runtimeRef"]
    resource = (
        TRAINING_RUNTIME if reference.get("kind") == TRAINING_RUNTIME.kind else CLUSTER_TRAINING_RUNTIME
    )
    runtime = await client.get(path_of(resource, workload.metadata.namespace, reference["name"]), Json) or {}
    return "volumeClaimPolicies" in runtime.get("spec", {}).get("template", {}).get("spec", {})


async def _disown(client: Client, claim: _Claim, workload: Workload) -> None:
    removal = {"$patch": "delete", "uid": workload.metadata.uid}
    await client.request(
        "PATCH",
        path_of(CLAIM, claim.metadata.namespace, claim.metadata.name),
        _Claim,
        body={"metadata": {"ownerReferences": [removal]}},
        content_type="application/strategic-merge-patch+json",
    )
