"""The three seams on a cluster: a watched ConfigMap and EndpointSlices, `deployments/scale`, and reviews."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from msgspec import field

from slipway.client.client import ApiError, Client, connect, path_of
from slipway.client.credentials import Login
from slipway.client.informer import Informer
from slipway.errors import UserError
from slipway.gateway.access_reviews import cluster_reviewer
from slipway.gateway.seams import DeploymentScale, SeamError, Seams, TableSink
from slipway.kube.objects import CONFIG_MAP, DEPLOYMENT, Metadata, Record
from slipway.traffic.endpoints import (
    ENDPOINT_SLICE,
    GATEWAY_LABEL,
    EndpointSlice,
    ready_endpoints,
    starting_endpoints,
)
from slipway.traffic.table import TABLE_KEY, TableError, decode_table

log = logging.getLogger(__name__)

# Not the operator's name, so that `replicas` never counts among the fields that it applies.
_FIELD_MANAGER = "slipway-gateway"
_SCALE_TIMEOUT_SECONDS = 5
_PROBLEM_CHECK_SECONDS = 0.5


class _TableConfigMap(Record, frozen=True):
    metadata: Metadata
    data: dict[str, str] = field(default_factory=dict)


class _ScaleSpec(Record, frozen=True):
    # The API server leaves it out when it is zero.
    replicas: int = 0


class _Scale(Record, frozen=True):
    metadata: Metadata
    spec: _ScaleSpec = _ScaleSpec()


class _Watches:
    """Passes what two watches see on to a sink. Through an outage, the sink keeps what it was last told."""

    def __init__(self, client: Client, namespace: str, config_map: str, sink: TableSink) -> None:
        self._namespace = namespace
        self._config_map = config_map
        self._sink = sink
        self._has_table = False
        by_label = {"labelSelector": f"{GATEWAY_LABEL}={config_map}"}
        by_name = {"fieldSelector": f"metadata.name={config_map}"}
        self._slices = Informer(
            client, ENDPOINT_SLICE, EndpointSlice, self._slice_changed, namespace, by_label, _service_of
        )
        self._tables = Informer(client, CONFIG_MAP, _TableConfigMap, self._table_changed, namespace, by_name)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._explain_the_wait())
            tasks.create_task(self._slices.run())
            # With a table and no endpoints, the gateway would take a running model for a sleeping one.
            await self._slices.synced.wait()
            await self._tables.run()

    def _slice_changed(self, old: EndpointSlice | None, new: EndpointSlice | None) -> None:
        for service in {each.service for each in (old, new) if each}:
            slices = self._slices.group(self._namespace, service).values()
            self._sink.set_endpoints(service, ready_endpoints(slices), starting_endpoints(slices))

    def _table_changed(self, _: _TableConfigMap | None, new: _TableConfigMap | None) -> None:
        if new is None:
            # The operator will put it back, or delete this pod too.
            return
        try:
            table = decode_table(new.data.get(TABLE_KEY, ""))
        except TableError as error:
            log.warning("ignoring ConfigMap %s: %s", self._config_map, error)
            if not self._has_table:
                self._sink.set_problem(str(error))
            return
        self._has_table = True
        self._sink.set_table(table)

    async def _explain_the_wait(self) -> None:
        while not self._has_table:
            if not self._slices.synced.is_set():
                self._sink.set_problem(_cannot_list("EndpointSlices", self._slices.error))
            elif not self._tables.synced.is_set():
                self._sink.set_problem(_cannot_list("ConfigMaps", self._tables.error))
            elif not self._tables.objects:
                self._sink.set_problem(f"there is no ConfigMap {self._config_map} in {self._namespace}")
            await asyncio.sleep(_PROBLEM_CHECK_SECONDS)


def _service_of(endpoints: EndpointSlice) -> str:
    return endpoints.service


def _cannot_list(kind: str, error: str) -> str:
    if error:
        return f"cannot list {kind}: {error}"
    return f"waiting for the API server to list {kind}; a NetworkPolicy must let this pod reach it"


class ClusterTableSource:
    """The table from its ConfigMap, and the pods from the EndpointSlices that carry the gateway's label."""

    def __init__(self, client: Client, namespace: str, config_map: str) -> None:
        self._client = client
        self._namespace = namespace
        self._config_map = config_map

    async def follow(self, sink: TableSink) -> None:
        await _Watches(self._client, self._namespace, self._config_map, sink).run()


class ClusterScaler:
    """Resizes Deployments through their `scale` subresource, which gives no say over their pods."""

    def __init__(self, client: Client, namespace: str) -> None:
        self._client = client
        self._namespace = namespace

    async def read(self, deployment: str) -> DeploymentScale:
        try:
            scale = await self._request("GET", deployment)
        except ApiError as error:
            raise SeamError(str(error)) from None
        return DeploymentScale(scale.spec.replicas, scale.metadata.resource_version)

    async def write(self, deployment: str, scale: DeploymentScale) -> bool:
        body = {
            "apiVersion": "autoscaling/v1",
            "kind": "Scale",
            "metadata": {"name": deployment, "resourceVersion": scale.resource_version},
            "spec": {"replicas": scale.replicas},
        }
        try:
            await self._request("PUT", deployment, body=body, params={"fieldManager": _FIELD_MANAGER})
        except ApiError as error:
            if error.status == 409:
                return False
            raise SeamError(str(error)) from None
        return True

    async def _request(self, method: str, deployment: str, **options: Any) -> _Scale:
        path = path_of(DEPLOYMENT, self._namespace, deployment, "scale")
        try:
            async with asyncio.timeout(_SCALE_TIMEOUT_SECONDS):
                return await self._client.request(method, path, _Scale, **options)
        except TimeoutError:
            raise SeamError(f"the API server did not answer in {_SCALE_TIMEOUT_SECONDS} seconds") from None
        except UserError as error:
            raise SeamError(str(error)) from None


@asynccontextmanager
async def cluster_seams(
    config_map: str, namespace: str | None, kubeconfig: str | None, context: str | None
) -> AsyncIterator[Seams]:
    async with (
        connect(Login(kubeconfig, context)) as client,
        cluster_reviewer(kubeconfig, context) as reviewer,
    ):
        namespace = namespace or client.credentials.namespace
        yield Seams(
            ClusterTableSource(client, namespace, config_map), ClusterScaler(client, namespace), reviewer
        )
