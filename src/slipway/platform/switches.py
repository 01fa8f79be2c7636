"""Which components the DataScienceCluster in force switches on, and which manifests it asks for."""

import posixpath
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import unquote, urlsplit

import msgspec

from slipway.api.platform import DATA_SCIENCE_CLUSTER, ClusterMetadata, ClusterSpec, ManifestSource, Switch
from slipway.kube.objects import LAST_APPLIED, Record, RelatedObject, Workload
from slipway.planning.observed import Lookup
from slipway.platform.components import SWITCHABLE

# The version that has no key for `trainer`.
V1 = f"{DATA_SCIENCE_CLUSTER.group}/v1"


class _Applied(Record, frozen=True):
    api_version: str


def active_cluster(lookup: Lookup) -> RelatedObject | None:
    """The DataScienceCluster in force, which is the oldest. With no webhook, nothing can refuse a second."""
    living = (
        cluster
        for cluster in lookup.find_all(DATA_SCIENCE_CLUSTER, "")
        if not cluster.metadata.deletion_timestamp
    )
    return min(
        living,
        key=lambda cluster: (str(cluster.metadata.creation_timestamp), cluster.metadata.name),
        default=None,
    )


def switch_of(cluster: RelatedObject, component: str) -> Switch:
    if component == "trainer" and leaves_trainer_on(cluster):
        return Switch("Managed")
    return msgspec.convert(cluster.spec, ClusterSpec).components.get(component, Switch())


def leaves_trainer_on(cluster: RelatedObject | Workload) -> bool:
    """Whether it is silent on `trainer` because it was written in a version that cannot name it."""
    switch = msgspec.convert(cluster.spec, ClusterSpec).components.get("trainer", Switch())
    return not switch.management_state and _is_written_as_v1(cluster)


def _is_written_as_v1(cluster: RelatedObject | Workload) -> bool:
    metadata = cluster.metadata
    if not isinstance(metadata, ClusterMetadata):
        # It comes from a file.
        return isinstance(cluster, Workload) and cluster.api_version == V1
    # `kubectl apply` sends only what differs, so the record of writes may not show its last file.
    with suppress(msgspec.DecodeError):
        applied = msgspec.json.decode(metadata.annotations.get(LAST_APPLIED, ""), type=_Applied)
        return applied.api_version == V1
    # Any write counts, and not only the newest, since `kubectl edit` always writes in v2.
    return any(write.api_version == V1 and "f:spec" in write.fields for write in metadata.managed_fields)


def why_off(component: str, lookup: Lookup) -> str:
    """Say why a component is off. Empty if it is on, as all are when there is no DataScienceCluster."""
    cluster = active_cluster(lookup) if component in SWITCHABLE else None
    if cluster is None or switch_of(cluster, component).management_state == "Managed":
        return ""
    return (
        f"left as it is, because {component} is not Managed in the DataScienceCluster {cluster.metadata.name}"
    )


def wanted_manifests(lookup: Lookup, prefixes: Sequence[str]) -> list[ManifestSource]:
    cluster = active_cluster(lookup)
    switch = switch_of(cluster, "kserve") if cluster else Switch()
    # Even while kserve is off, since switching it off and on must not move running models to other images.
    return [source for source in switch.dev_flags.manifests if is_allowed(source.uri, prefixes)]


def is_allowed(uri: str, prefixes: Sequence[str]) -> bool:
    """Whether `uri` lies under one of `prefixes`.

    URLs are compared by their parts. As text, https://a.example would also admit https://a.example.evil.
    """
    try:
        url = urlsplit(uri)
        allowed = [urlsplit(prefix) for prefix in prefixes]
    except ValueError:
        return False
    path = unquote(url.path)
    unambiguous = (
        "\\" not in uri
        and "%" not in path
        and posixpath.normpath(path) == path.rstrip("/")
        and uri.isprintable()
    )
    return (
        unambiguous
        and url.scheme in ("http", "https")
        and any(
            (url.scheme, url.netloc) == (prefix.scheme, prefix.netloc)
            and f"{path}/".startswith(f"{prefix.path.rstrip('/')}/")
            for prefix in allowed
        )
    )
