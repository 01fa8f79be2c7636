"""A live copy of some of a cluster's objects, and writes that cost no process each."""

import http.client
import json
import socket
import ssl
import threading
import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from typing import Any, Self
from urllib.parse import urlsplit

from slipway.client.client import path_of
from slipway.kube.objects import Resource
from tests.harness.control_plane import ControlPlane
from tests.harness.waiting import eventually


class Mirror:
    """A copy of the objects of some kinds on a control plane, which watches keep up to date."""

    def __init__(self, plane: ControlPlane, resources: Iterable[Resource]) -> None:
        self._plane = plane
        self._resources = list(resources)
        self._tls = ssl.create_default_context(cafile=plane.ca_file)
        self._writes = self._connect()
        self._lock = threading.Lock()
        self._changed_at = time.monotonic()
        self._objects: dict[str, dict[tuple[str, str], Any]] = defaultdict(dict)
        self._history: dict[tuple[str, str], list[Any]] = defaultdict(list)

    def __enter__(self) -> Self:
        self._watches = [(self._connect(), each) for each in self._resources]
        streams = [(eventually(partial(self._watch, *each)), each[1]) for each in self._watches]
        self._threads = [threading.Thread(target=self._follow, args=each) for each in streams]
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        for connection, _resource in self._watches:
            with suppress(OSError, AttributeError):
                connection.sock.shutdown(socket.SHUT_RDWR)
        for thread in self._threads:
            thread.join()

    def objects_in(self, namespace: str) -> dict[tuple[str, str], Any]:
        """By kind and name."""
        with self._lock:
            return dict(self._objects[namespace])

    def take_history(self, namespace: str, kind: str) -> list[Any]:
        """Every version of that kind's objects since the last call."""
        with self._lock:
            return self._history.pop((namespace, kind), [])

    def settle(self, seconds: float) -> None:
        """Waits until nothing has changed for that long."""
        self._changed_at = time.monotonic()
        eventually(lambda: time.monotonic() - self._changed_at > seconds, 300, what="the cluster to be idle")
        assert all(thread.is_alive() for thread in self._threads), "a watch has ended"

    def send(self, method: str, path: str, body: object = None) -> tuple[bool, Any]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        self._writes.request(method, path, json.dumps(body or {}), self._headers(content_type))
        response = self._writes.getresponse()
        return response.status < 300, json.load(response)

    def write(self, method: str, path: str, body: object = None) -> None:
        accepted, answer = self.send(method, path, body)
        assert accepted, answer

    def _watch(self, connection: http.client.HTTPSConnection, resource: Resource) -> http.client.HTTPResponse:
        connection.request(
            "GET", f"{path_of(resource)}?watch=true&resourceVersion=0", headers=self._headers()
        )
        response = connection.getresponse()
        # A new kind is refused until the server has filled its cache.
        assert response.status == 200, response.read()
        return response

    def _follow(self, stream: http.client.HTTPResponse, resource: Resource) -> None:
        with suppress(OSError, http.client.HTTPException):
            for event in map(json.loads, stream):
                metadata = event["object"]["metadata"]
                with self._lock:
                    self._changed_at = time.monotonic()
                    self._history[metadata["namespace"], resource.kind].append(event["object"])
                    self._objects[metadata["namespace"]][resource.kind, metadata["name"]] = event["object"]
                    if event["type"] == "DELETED":
                        del self._objects[metadata["namespace"]][resource.kind, metadata["name"]]

    def _connect(self) -> http.client.HTTPSConnection:
        return http.client.HTTPSConnection(urlsplit(self._plane.url).netloc, context=self._tls)

    def _headers(self, content_type: str = "application/json") -> dict[str, str]:
        return {"Authorization": f"Bearer {self._plane.token}", "Content-Type": content_type}
