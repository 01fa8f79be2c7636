"""Sends a user's manifests to the cluster, after the server has tried every one without effect."""

import asyncio
import dataclasses
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

import msgspec

from slipway.api.run_annotations import FLAGS, NAMED_AFTER_LABEL, PIP, POD_SECURITY, WORKDIR
from slipway.backends import cluster_deletion
from slipway.backends.attachments import AttachedSecrets
from slipway.backends.cluster_references import check_references
from slipway.backends.foundations import (
    FOUNDATIONS,
    NAMESPACE,
    brings_namespace,
    is_wrong_anywhere,
    require_namespace,
    scope_of_brought_kind,
)
from slipway.backends.pod_security import needs_restricted_pods
from slipway.backends.suspension import is_stopped
from slipway.client.client import ApiError, Client, group_path, path_of
from slipway.errors import Finding, Problem, RejectedError
from slipway.kube.objects import CONFIG_MAP, SECRET, SERVER_OWNED_METADATA, Child, Json, Resource, Workload
from slipway.manifests.reader import Document
from slipway.registry.bundle import Bundle
from slipway.registry.kinds import KINDS, definition_of, kind_of
from slipway.registry.summaries import summarize
from slipway.submission.attachments import is_attached
from slipway.training.kubeflow.restricted import USER

T = TypeVar("T")


async def submit(
    client: Client, bundle: Bundle, namespace: str, note: Callable[[str], None], *, replace: bool = False
) -> list[Workload]:
    """Apply the bundle, and return its workloads as the server stored them.

    With `replace`, the workloads that hold their names are deleted first, once every document has passed.
    """
    return await _ClusterSubmission(client, namespace, note, replace).run(bundle)


@dataclass
class _ClusterSubmission:
    client: Client
    namespace: str
    note: Callable[[str], None]
    replace: bool
    _replaced: list[Workload] = field(default_factory=list)
    _resources: dict[tuple[str, str], Resource] = field(default_factory=dict)

    async def run(self, bundle: Bundle) -> list[Workload]:
        others = [document for document in bundle.others if not is_attached(document.value)]
        workloads = [await self._fitted(document) for document, _ in bundle.workloads]
        # Workloads go last, so that whatever they need exists when they start.
        foundations = [document for document in others if document.value["kind"] in FOUNDATIONS]
        rest = [document for document in others if document.value["kind"] not in FOUNDATIONS]
        await self._try_all([*foundations, *rest, *workloads], [each.value for each in foundations])
        await check_references(self.client, bundle, self.namespace, self._replaced, self.note)

        attached = AttachedSecrets(self.client, await self._attached_secrets(bundle), self.note)
        stored = []
        try:
            for document in foundations:
                await self._apply(document)
            await attached.send(self._replaced)
            await asyncio.gather(*map(self._remove, self._replaced))
            for document in rest:
                await self._apply(document)
            for document in workloads:
                # A job that an interruption left without its Secrets would wait for them for ever.
                stored.append(await _to_the_end(asyncio.create_task(self._start(document, attached))))
        except BaseException:
            await _to_the_end(asyncio.create_task(attached.take_back()))
            raise
        return stored

    async def _fitted(self, document: Document) -> Document:
        """Annotate a job that flags have shaped, if its namespace would refuse the pods of a stock image."""
        metadata = document.value["metadata"]
        annotations = metadata.get("annotations", {})
        namespace = self._namespace_of(document.value)
        if FLAGS.key not in annotations or not await needs_restricted_pods(self.client, namespace):
            return document
        self.note(f"namespace {namespace} admits only restricted pods; those that name no user run as {USER}")
        metadata = metadata | {"annotations": annotations | {POD_SECURITY.key: "restricted"}}
        return dataclasses.replace(document, value=document.value | {"metadata": metadata})

    async def _attached_secrets(self, bundle: Bundle) -> list[Json]:
        manifests = [document.value for document in bundle.others if is_attached(document.value)]
        placed = [_in_namespace(manifest, self._namespace_of(manifest)) for manifest in manifests]
        if bundle.upload:
            # Imported late, since few submissions need an object store's client.
            from slipway.backends.staging import stage

            namespaces = {self._namespace_of(document.value) for document, _ in bundle.workloads}
            if link := await stage(bundle.upload, self.note):
                placed += (_in_namespace(link, namespace) for namespace in namespaces)
        return placed

    async def _try_all(self, documents: Sequence[Document], foundations: Sequence[Json]) -> None:
        findings: list[Finding] = []
        for document in documents:
            try:
                await self._try_before(document.value, foundations)
            except ApiError as error:
                if error.status in (0, 401):
                    raise
                problem = Problem((), f"the cluster refuses this: {error}", "nothing was changed")
                findings.append(document.locate(problem))
        if findings:
            raise RejectedError(findings)

    async def _try_before(self, manifest: Json, foundations: Sequence[Json]) -> None:
        """Try a manifest, as far as that can be done before its namespace and its kind have been made."""
        namespace = self._namespace_of(manifest)
        try:
            await self._try(manifest)
        except ApiError as error:
            if error.status != 404:
                raise
            if error.details.get("kind") == NAMESPACE.plural and brings_namespace(foundations, namespace):
                await self._try_elsewhere(manifest)
                return
            scope = scope_of_brought_kind(foundations, manifest)
            if not scope:
                raise
            if scope == "Namespaced" and not brings_namespace(foundations, namespace):
                await require_namespace(self.client, namespace)

    async def _try_elsewhere(self, manifest: Json) -> None:
        """Have the server validate an object of a namespace that has yet to be made, in one that exists."""
        elsewhere = "default" if self._namespace_of(manifest) == self.namespace else self.namespace
        try:
            await self._send(_in_namespace(manifest, elsewhere), {"dryRun": "All"}, as_new=True)
        except ApiError as error:
            if is_wrong_anywhere(manifest, error):
                raise

    async def _try(self, manifest: Json) -> None:
        existing = await self._existing_workload(manifest)
        if existing and (self.replace or _is_an_earlier_run(existing, manifest)):
            await self._try_in_place_of(existing, manifest)
            self._replaced.append(existing)
            return
        if existing and _only_shares_a_name(existing, manifest):
            remedy = "add --name to choose a name or to update that one, or --replace"
            raise ApiError(409, f"{existing.metadata.name} serves another model ({remedy})")
        if existing is None or KINDS[existing.kind].long_running:
            await self._send(manifest, {"dryRun": "All"})
        elif reason := await self._why_not_the_same_run(existing, manifest):
            # Following it would report on the wrong run.
            remedy = "add --replace, or give it another --name"
            raise ApiError(409, f"{existing.metadata.name} {reason} ({remedy})")

    async def _why_not_the_same_run(self, existing: Workload, manifest: Json) -> str:
        if summarize(existing).finished or existing.metadata.deletion_timestamp:
            return "has already run"
        annotations = manifest["metadata"].get("annotations", {})
        if any(
            annotations.get(key) != existing.metadata.annotations.get(key) for key in (WORKDIR.key, PIP.key)
        ):
            return "is under way with other files"
        try:
            trial = await self._send(manifest, {"dryRun": "All"})
        except ApiError as error:
            # A TrainJob's command and size cannot be changed.
            if error.status != 422 or FLAGS.key not in annotations:
                raise
            trial = {"spec": None}
        return "" if trial["spec"] == existing.spec else "is under way with another spec"

    async def _try_in_place_of(self, existing: Workload, manifest: Json) -> None:
        """Try the manifest as a new object, since an update would be refused for its immutable fields."""
        await cluster_deletion.try_deleting(self.client, existing)
        try:
            await self._send(manifest, {"dryRun": "All"}, as_new=True)
        except ApiError as error:
            # The server finds the name taken only after validation and admission have passed the object.
            if error.reason != "AlreadyExists":
                raise

    async def _existing_workload(self, manifest: Json) -> Workload | None:
        kind = kind_of(manifest)
        name = manifest["metadata"].get("name")
        if kind is None or not name:
            return None
        return await self.client.get(path_of(kind.resource, self._namespace_of(manifest), name), Workload)

    async def _remove(self, old: Workload) -> None:
        """Delete a workload, and those of its children whose names its successor could not free by itself."""
        await cluster_deletion.delete(self.client, old, self.note)
        resources = [resource for resource in (CONFIG_MAP, SECRET) if resource in KINDS[old.kind].children]
        # Without these rights, the successor waits for the garbage collector.
        with suppress(ApiError):
            await asyncio.gather(*(self._delete_children(old, resource) for resource in resources))

    async def _delete_children(self, old: Workload, resource: Resource) -> None:
        namespace = old.metadata.namespace
        selector = {"labelSelector": f"{KINDS[old.kind].child_label}={old.metadata.name}"}
        children, _ = await self.client.list_all(path_of(resource, namespace), Child, selector)
        for metadata in (child.metadata for child in children):
            if metadata.controller and metadata.controller.uid == old.metadata.uid:
                await self.client.delete(path_of(resource, namespace, metadata.name), metadata.uid)

    async def _start(self, document: Document, attached: AttachedSecrets) -> Workload:
        workload = msgspec.convert(await self._apply(document), Workload)
        await attached.give_to(workload)
        return workload

    async def _apply(self, document: Document) -> Json:
        stored = await self._send(document.value, {})
        self.note(f"applied {stored['kind']} {stored['metadata']['name']}")
        return stored

    async def _send(self, manifest: Json, params: dict[str, str], *, as_new: bool = False) -> Json:
        resource = await self._discover(manifest["apiVersion"], manifest["kind"])
        written = manifest["metadata"]
        metadata = {key: value for key, value in written.items() if key not in SERVER_OWNED_METADATA}
        if resource.namespaced:
            metadata["namespace"] = self._namespace_of(manifest)
        send = self.client.apply if metadata.get("name") and not as_new else self.client.create
        body = {key: value for key, value in manifest.items() if key != "status"} | {"metadata": metadata}
        return await send(resource, body, Json, params=params)

    async def _discover(self, api_version: str, kind: str) -> Resource:
        """Ask the server for the kind's plural name, and whether it is namespaced."""
        if (api_version, kind) not in self._resources:
            group = await self.client.get(group_path(api_version), Json) or {}
            for entry in group.get("resources", ()):
                if "/" not in entry["name"]:
                    resource = Resource(api_version, entry["kind"], entry["name"], entry["namespaced"])
                    self._resources[api_version, entry["kind"]] = resource
        if (api_version, kind) not in self._resources:
            ours = definition_of({"apiVersion": api_version, "kind": kind})
            hint = " (install Slipway first: see `slipway install --help`)" if ours else ""
            raise ApiError(404, f"it has no kind {kind} in {api_version}{hint}")
        return self._resources[api_version, kind]

    def _namespace_of(self, manifest: Json) -> str:
        return manifest["metadata"].get("namespace") or self.namespace


def _only_shares_a_name(existing: Workload, manifest: Json) -> bool:
    """Many models lie in a folder named `out`, and a name that nobody chose must not take over a service."""
    source = manifest["metadata"].get("labels", {}).get(NAMED_AFTER_LABEL)
    return source is not None and source != existing.metadata.labels.get(NAMED_AFTER_LABEL)


def _is_an_earlier_run(existing: Workload, manifest: Json) -> bool:
    """Whether flags made both jobs, and the stored one is over or stopped. Running again then replaces it."""
    if KINDS[existing.kind].long_running or FLAGS.key not in manifest["metadata"].get("annotations", {}):
        return False
    is_over = summarize(existing).settled or existing.metadata.deletion_timestamp is not None
    return (is_over or is_stopped(existing)) and FLAGS.key in existing.metadata.annotations


def _in_namespace(manifest: Json, namespace: str) -> Json:
    return manifest | {"metadata": manifest["metadata"] | {"namespace": namespace}}


async def _to_the_end(task: asyncio.Task[T]) -> T:
    """Wait for the task, and let it finish even if the caller is cancelled once."""
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.wait([task])
        raise
