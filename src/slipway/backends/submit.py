"""Sends a user's manifests to the cluster, after the server has tried every one without effect."""

import asyncio
from collections.abc import Callable, Sequence

import msgspec

from slipway.backends import cluster_deletion
from slipway.client.client import ApiError, Client, group_path, path_of
from slipway.errors import Finding, Problem, RejectedError
from slipway.kube.objects import SERVER_OWNED_METADATA, Json, Resource, Workload
from slipway.manifests.reader import Document
from slipway.registry.kinds import KINDS, definition_of, kind_of
from slipway.registry.summaries import summarize

# Other objects cannot be tried, or made, until these exist.
_FOUNDATIONS = ("Namespace", "CustomResourceDefinition")


async def submit(
    client: Client,
    documents: Sequence[Document],
    namespace: str,
    note: Callable[[str], None],
    *,
    replace: bool = False,
) -> list[Workload]:
    """Apply the documents, and return the workloads among them as the server stored them.

    With `replace`, the workloads that hold their names are deleted first, once every document has passed.
    """
    ordered = sorted(documents, key=_order)
    brings_foundations = any(document.value["kind"] in _FOUNDATIONS for document in documents)
    findings: list[Finding] = []
    replaced: list[Workload] = []
    for document in ordered:
        try:
            existing = await _existing_workload(client, document.value, namespace)
            if existing and replace:
                await _try_in_place_of(existing, client, document.value, namespace)
                replaced.append(existing)
                continue
            trial = await _send(client, document.value, namespace, {"dryRun": "All"})
            if existing and not KINDS[existing.kind].long_running:
                _check_same_run(existing, trial)
        except ApiError as error:
            if error.status in (0, 401):
                raise
            # A namespace or a kind that is not found may be one that these very documents create.
            if not (error.status == 404 and brings_foundations):
                findings.append(
                    document.locate(Problem((), f"the cluster refuses this: {error}", "nothing was changed"))
                )
    if findings:
        raise RejectedError(findings)
    await asyncio.gather(*(cluster_deletion.delete(client, workload, note) for workload in replaced))
    workloads = []
    for document in ordered:
        stored = await _send(client, document.value, namespace, {})
        note(f"applied {stored['kind']} {stored['metadata']['name']}")
        if kind_of(document.value):
            workloads.append(msgspec.convert(stored, Workload))
    return workloads


def _order(document: Document) -> int:
    """Workloads go last, so that whatever they need exists when they start."""
    if document.value["kind"] in _FOUNDATIONS:
        return 0
    return 2 if kind_of(document.value) else 1


async def _existing_workload(client: Client, manifest: Json, namespace: str) -> Workload | None:
    kind = kind_of(manifest)
    metadata = manifest["metadata"]
    if kind is None or "name" not in metadata:
        return None
    return await client.get(
        path_of(kind.resource, metadata.get("namespace") or namespace, metadata["name"]), Workload
    )


def _check_same_run(existing: Workload, trial: Json) -> None:
    """Refuse a job whose name is taken by one that has ended or differs. We would report on the wrong run."""
    metadata = existing.metadata
    ended = summarize(existing).finished or metadata.deletion_timestamp
    if ended or trial["spec"] != existing.spec:
        state = "has already run" if ended else "is under way with another spec"
        raise ApiError(409, f"{metadata.name} {state} (add --replace, or give it another --name)")


async def _try_in_place_of(existing: Workload, client: Client, manifest: Json, namespace: str) -> None:
    """Try the manifest as a new object, since an update would be refused for its immutable fields."""
    await cluster_deletion.try_deleting(client, existing)
    try:
        await _send(client, manifest, namespace, {"dryRun": "All"}, as_new=True)
    except ApiError as error:
        # The server finds the name taken only after validation and admission have passed the object.
        if error.reason != "AlreadyExists":
            raise


async def _send(
    client: Client, manifest: Json, namespace: str, params: dict[str, str], *, as_new: bool = False
) -> Json:
    resource = await _discover(client, manifest["apiVersion"], manifest["kind"])
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in SERVER_OWNED_METADATA}
    if resource.namespaced:
        metadata["namespace"] = metadata.get("namespace") or namespace
    send = client.apply if metadata.get("name") and not as_new else client.create
    body = {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}
    return await send(resource, body, Json, params=params)


async def _discover(client: Client, api_version: str, kind: str) -> Resource:
    """Ask the server for the kind's plural name, and whether it is namespaced."""
    group = await client.get(group_path(api_version), Json) or {}
    for entry in group.get("resources", ()):
        if entry["kind"] == kind and "/" not in entry["name"]:
            return Resource(api_version, kind, entry["name"], entry["namespaced"])
    ours = definition_of({"apiVersion": api_version, "kind": kind})
    hint = " (install Slipway first: see `slipway install --help`)" if ours else ""
    raise ApiError(404, f"it has no kind {kind} in {api_version}{hint}")
