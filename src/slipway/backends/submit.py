"""Sends a user's manifests to the cluster, after the server has tried every one without effect."""

from collections.abc import Callable, Sequence

import msgspec

from slipway.client.client import ApiError, Client, group_path, path_of
from slipway.errors import Finding, Problem, RejectedError
from slipway.kube.objects import SERVER_OWNED_METADATA, Json, Resource, Workload
from slipway.manifests.reader import Document
from slipway.registry.kinds import definition_of, kind_of
from slipway.registry.summaries import summarize

# Other objects cannot be tried, or made, until these exist.
_FOUNDATIONS = ("Namespace", "CustomResourceDefinition")


async def submit(
    client: Client, documents: Sequence[Document], namespace: str, note: Callable[[str], None]
) -> list[Workload]:
    """Apply the documents, and return the workloads among them as the server stored them."""
    ordered = sorted(documents, key=_order)
    brings_foundations = any(document.value["kind"] in _FOUNDATIONS for document in documents)
    findings: list[Finding] = []
    for document in ordered:
        try:
            existing = await _existing_job(client, document.value, namespace)
            trial = await _send(client, document.value, namespace, {"dryRun": "All"})
            if existing:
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


async def _existing_job(client: Client, manifest: Json, namespace: str) -> Workload | None:
    kind = kind_of(manifest)
    metadata = manifest["metadata"]
    if kind is None or kind.long_running or "name" not in metadata:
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
        command = f"kubectl -n {metadata.namespace} delete {existing.kind.lower()} {metadata.name}"
        raise ApiError(409, f"{metadata.name} {state} (`{command}`, or use metadata.generateName)")


async def _send(client: Client, manifest: Json, namespace: str, params: dict[str, str]) -> Json:
    resource = await _discover(client, manifest["apiVersion"], manifest["kind"])
    metadata = {key: value for key, value in manifest["metadata"].items() if key not in SERVER_OWNED_METADATA}
    if resource.namespaced:
        metadata["namespace"] = metadata.get("namespace") or namespace
    send = client.apply if metadata.get("name") else client.create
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
