"""Data connections: Secrets that name a bucket and hold its keys, in Open Data Hub's layout."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import msgspec

from slipway.api.kserve import KSERVE, ODH
from slipway.kube.objects import SECRET, Record, Workload, WorkloadMetadata
from slipway.registry.kinds import SERVING_KINDS
from slipway.storage.report import without_credentials
from slipway.ui.cluster_view import ClusterView, if_allowed

LABELS = {f"{ODH}dashboard": "true", f"{ODH}managed": "true"}
FIELD_KEYS = {
    "access_key": "AWS_ACCESS_KEY_ID",
    "secret_key": "AWS_SECRET_ACCESS_KEY",
    "endpoint": "AWS_S3_ENDPOINT",
    "bucket": "AWS_S3_BUCKET",
    "region": "AWS_DEFAULT_REGION",
}
_NAMING_ANNOTATIONS = (f"{ODH}connections", f"{KSERVE}storageSecretName")


class _Place(Record, frozen=True):
    """The part of a Secret that says where the bucket is. The keys are never decoded, so cannot be shown."""

    endpoint: bytes = msgspec.field(default=b"", name=FIELD_KEYS["endpoint"])
    bucket: bytes = msgspec.field(default=b"", name=FIELD_KEYS["bucket"])
    region: bytes = msgspec.field(default=b"", name=FIELD_KEYS["region"])


class ConnectionSecret(Record, frozen=True):
    """A Secret, as far as a page may know it."""

    metadata: WorkloadMetadata
    data: _Place = _Place()


class Connection(NamedTuple):
    """A data connection as the pages show it: where its bucket is, but never its keys."""

    name: str
    namespace: str
    uid: str
    created: datetime | None
    endpoint: str
    bucket: str
    region: str


async def connections_in(cluster: ClusterView, namespace: str) -> list[Connection]:
    selector = {"labelSelector": ",".join(f"{key}={value}" for key, value in LABELS.items())}
    return list(map(connection_of, await cluster.list_all(SECRET, namespace, ConnectionSecret, selector)))


def connection_of(secret: ConnectionSecret) -> Connection:
    metadata = secret.metadata
    endpoint, bucket, region = (
        each.decode(errors="replace") for each in msgspec.structs.astuple(secret.data)
    )
    endpoint = without_credentials(endpoint) if "://" in endpoint else endpoint.rpartition("@")[2]
    return Connection(
        metadata.name, metadata.namespace, metadata.uid, metadata.creation_timestamp, endpoint, bucket, region
    )


class ConnectionUsers(NamedTuple):
    """The models that name each Secret, by its namespace and its name."""

    by_secret: dict[tuple[str, str], list[Workload]]
    # False if the user may not list some kind of model.
    complete: bool

    def of(self, connection: Connection) -> list[Workload]:
        return self.by_secret.get((connection.namespace, connection.name), [])


async def users_in(cluster: ClusterView, namespace: str) -> ConnectionUsers:
    by_secret: dict[tuple[str, str], list[Workload]] = {}
    complete = True
    for kind in SERVING_KINDS.values():
        models = await if_allowed(cluster.list_all(kind.resource, namespace, Workload))
        complete = complete and models is not None
        for model in models or ():
            for name in secrets_named_by(model):
                by_secret.setdefault((model.metadata.namespace, name), []).append(model)
    return ConnectionUsers(by_secret, complete)


def secrets_named_by(model: Workload) -> set[str]:
    annotations = model.metadata.annotations
    annotated = {annotations[key] for key in _NAMING_ANNOTATIONS if key in annotations}
    return annotated | set(_references(model.spec))


def _references(value: Any) -> Iterator[str]:
    """Search a whole spec, since a canary or a transformer may name a connection too."""
    if isinstance(value, list):
        for item in value:
            yield from _references(item)
    elif isinstance(value, dict):
        for field, item in value.items():
            match field, item:
                case ("storage", {"key": str(name)}) | ("secretRef" | "secretKeyRef", {"name": str(name)}):
                    yield name
                case _:
                    yield from _references(item)
