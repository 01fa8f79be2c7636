"""Starts a copy of a job on a cluster. The original stays, with its logs, to be compared with."""

import re
from collections.abc import Collection

from slipway.api.run_annotations import ATTACHED_LABEL, FLAGS, PIP, WORKDIR
from slipway.backends.attachments import ONLY_METADATA, owner_entry
from slipway.client.client import Client, path_of
from slipway.kube.objects import SECRET, Json, Metadata, Record, Workload
from slipway.registry.kinds import KINDS

_NUMBERED = re.compile(r"(?P<stem>.+)-run(?P<number>[0-9]{1,6})")
# Pods and Services are named after the job, so a long name must not grow.
_SHORT_NAME = 36
# What tools have noted about the original would be false of the copy.
_NOT_COPIED = ("kubectl.kubernetes.io/last-applied-configuration", "kueue.x-k8s.io/prebuilt-workload-name")


class _Named(Record, frozen=True):
    metadata: Metadata


class _NamedList(Record, frozen=True):
    items: list[_Named] | None = None


async def run_again(client: Client, workload: Workload) -> Workload:
    """Create the copy with the user's own rights, and return it."""
    resource = KINDS[workload.kind].resource
    namespace = workload.metadata.namespace
    # Asked first, so that someone who may not share these starts no job that would lose them.
    secrets = await _attached_secrets(client, workload)
    others, _ = await client.list_all(path_of(resource, namespace), _Named, {})
    name = next_name(workload.metadata.name, {other.metadata.name for other in others})
    copy = await client.create(resource, copy_of_job(workload, name), Workload)
    for secret in secrets:
        await client.request(
            "PATCH",
            path_of(SECRET, namespace, secret),
            _Named,
            body={"metadata": {"ownerReferences": [owner_entry(copy)]}},
            content_type="application/strategic-merge-patch+json",
            more_headers=ONLY_METADATA,
        )
    return copy


def next_name(name: str, taken: Collection[str]) -> str:
    """Return NAME-run2, or the next such name that is free."""
    numbered = _NUMBERED.fullmatch(name)
    stem = numbered["stem"] if numbered else name
    number = int(numbered["number"]) if numbered else 1
    candidate = name
    while candidate == name or candidate in taken:
        number += 1
        suffix = f"-run{number}"
        candidate = stem[: max(len(name), _SHORT_NAME) - len(suffix)].rstrip("-.") + suffix
    return candidate


def copy_of_job(workload: Workload, name: str) -> Json:
    old = workload.metadata
    metadata = {
        "name": name,
        "namespace": old.namespace,
        "labels": {key: value for key, value in old.labels.items() if key not in _NOT_COPIED},
        "annotations": {key: value for key, value in old.annotations.items() if key not in _NOT_COPIED},
    }
    return {
        "apiVersion": workload.api_version,
        "kind": workload.kind,
        "metadata": metadata,
        "spec": workload.spec,
    }


async def _attached_secrets(client: Client, workload: Workload) -> list[str]:
    """Those that hold the job's folder and secret variables. They would go with the original."""
    if not workload.metadata.annotations.keys() & {FLAGS.key, WORKDIR.key, PIP.key}:
        return []
    found = await client.request(
        "GET",
        path_of(SECRET, workload.metadata.namespace),
        _NamedList,
        params={"labelSelector": ATTACHED_LABEL},
        more_headers={"Accept": "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"},
    )
    return [
        secret.metadata.name
        for secret in found.items or ()
        if any(owner.uid == workload.metadata.uid for owner in secret.metadata.owner_references)
    ]
