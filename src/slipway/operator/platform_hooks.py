"""What a DataScienceCluster means for the running operator, so that the controller need not know the kind."""

import asyncio
from collections.abc import Callable, Mapping
from contextlib import suppress

import msgspec

from slipway.api.platform import DATA_SCIENCE_CLUSTER, StoredCluster
from slipway.client.client import Client
from slipway.client.informer import Informer
from slipway.kube.objects import Resource, Workload
from slipway.operator.built_ins import BuiltIns
from slipway.operator.lookup import DependencyTracker
from slipway.operator.workload_state import WorkloadKey
from slipway.planning.observed import Lookup
from slipway.planning.settings import Settings
from slipway.platform.switches import wanted_manifests, why_off


def workload_record(resource: Resource) -> type[Workload]:
    """The type as which objects of this kind are read from the API server."""
    return StoredCluster if resource == DATA_SCIENCE_CLUSTER else Workload


class PlatformHooks:
    """Switches components off, and chooses the built-in runtimes, as the DataScienceCluster says."""

    def __init__(
        self,
        client: Client,
        settings: Settings,
        guard: Callable[[], None],
        component_of: Mapping[str, str],
        workloads: Mapping[str, Informer[Workload]],
        dependencies: DependencyTracker[WorkloadKey],
    ) -> None:
        self.built_ins = BuiltIns(client, settings, dependencies.namespace, guard, self._manifests_tried)
        self._settings = settings
        self._component_of = component_of
        self._dependencies = dependencies
        # None if the operator runs without the component `datasciencecluster`.
        self._clusters = workloads.get(DATA_SCIENCE_CLUSTER.kind)

    async def start(self, tasks: asyncio.TaskGroup) -> None:
        """Start supplying the built-in objects, once it is known whether a DataScienceCluster alters them."""
        if self._clusters:
            await self._clusters.synced.wait()
            self._request_manifests()
        tasks.create_task(self.built_ins.run())

    def workload_changed(self, kind: str) -> None:
        if kind == DATA_SCIENCE_CLUSTER.kind and self._clusters and self._clusters.synced.is_set():
            self._request_manifests()

    def why_switched_off(self, kind: str, lookup: Lookup) -> str:
        """Say why workloads of this kind are to be left alone. Empty while their component is on."""
        return why_off(self._component_of[kind], lookup) if self._clusters else ""

    def _request_manifests(self) -> None:
        lookup = self._dependencies.lookup_for(WorkloadKey(DATA_SCIENCE_CLUSTER.kind, "", ""))
        # An unreadable DataScienceCluster says so in its status. The manifests already loaded stay.
        with suppress(msgspec.ValidationError):
            self.built_ins.use_manifests(wanted_manifests(lookup, self._settings.manifest_prefixes))

    def _manifests_tried(self) -> None:
        # A DataScienceCluster's status says whether its manifests were loaded.
        self._dependencies.changed(DATA_SCIENCE_CLUSTER.kind, None, None)
