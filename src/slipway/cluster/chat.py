"""Reaches a served model through the API server, with nothing exposed and no port forwarded."""

from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

import aiohttp

from slipway.api.objects import SERVICE, Json, Workload
from slipway.cluster.client import STREAM, Client, group_path
from slipway.serving.service import Service


@dataclass(frozen=True)
class ProxiedModel:
    client: Client
    workload: Workload

    def open(self, path: str, body: Json | None) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        namespace, name = self.workload.metadata.namespace, Service.read(self.workload).entry.name
        proxy = f"{group_path(SERVICE.api_version)}/namespaces/{namespace}/services/{name}:80/proxy"
        return self.client.open("POST" if body else "GET", proxy + path, body=body, limits=STREAM)
