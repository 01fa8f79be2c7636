"""The dashboard's view of a folder's runs."""

from collections.abc import Sequence

import msgspec

from slipway.backends.local import LocalBackend
from slipway.kube.objects import RelatedObject, Resource, Workload
from slipway.planning.summary import Summary
from slipway.serving.catalog import cluster_runtimes
from slipway.ui.ttl_cache import TtlCache
from slipway.ui.view import Detail, Listing, Row, Runtimes


class FolderView:
    """A `View` of the runs in one folder. Its user may read everything, and change nothing."""

    cluster = None

    def __init__(self, backend: LocalBackend) -> None:
        self.backend = backend
        self.place = str(backend.folder)
        self.cache = TtlCache()

    async def user(self) -> str:
        return ""

    async def default_namespace(self) -> str:
        return "default"

    async def namespaces(self) -> Sequence[str]:
        workloads = await self.backend.list_workloads(all_namespaces=True)
        return sorted({workload.metadata.namespace for workload in workloads})

    async def sees_all_namespaces(self) -> bool:
        return True

    async def may(self, verb: str, resource: Resource, namespace: str, name: str = "") -> bool:
        return False

    async def may_read_logs(self, namespace: str) -> bool:
        return True

    async def listing(self, kinds: Sequence[str], namespace: str) -> Listing:
        rows = []
        for workload in reversed(await self.backend.list_workloads(all_namespaces=True)):
            if workload.kind in kinds and namespace in ("", workload.metadata.namespace):
                rows.append(self._row(workload))
        return Listing(rows)

    def summary(self, workload: Workload) -> Summary:
        return self.backend.summary(workload)

    async def detail(self, workload: Workload) -> Detail:
        outcome = await self.backend.outcome(workload)
        return Detail(outcome, self.summary(workload), await self.backend.replica_names(workload))

    async def runtimes(self, namespace: str) -> Runtimes:
        return Runtimes(msgspec.convert(cluster_runtimes({}), list[RelatedObject]))

    def _row(self, workload: Workload) -> Row:
        metadata = workload.metadata
        return Row(
            workload.kind,
            metadata.namespace,
            metadata.name,
            metadata.creation_timestamp,
            self.summary(workload),
            run=metadata.uid,
        )
