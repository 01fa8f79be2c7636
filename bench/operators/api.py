"""The benchmark's own client. It shares no code with the operator's, so that a slow one cannot hide."""

import asyncio
import ssl
import time
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from typing import Any, TypeVar

import aiohttp
import msgspec
from prometheus_client.parser import text_string_to_metric_families

from bench.operators.plane import WIDTH, Plane
from slipway.kube.objects import Json

T = TypeVar("T")

_PATIENCE = 900
_READS = ("GET", "LIST")


def collection(api_version: str, kind: str, namespace: str = "") -> str:
    scope = f"/namespaces/{namespace}" if namespace else ""
    plural = kind.lower() + ("es" if kind.endswith("s") else "s")
    return f"/{'apis' if '/' in api_version else 'api'}/{api_version}{scope}/{plural}"


def collection_of(manifest: Json) -> str:
    return collection(manifest["apiVersion"], manifest["kind"], manifest["metadata"].get("namespace", ""))


def path_of(manifest: Json) -> str:
    return f"{collection_of(manifest)}/{manifest['metadata']['name']}"


async def in_parallel(action: Callable[[T], Awaitable[object]], items: Iterable[T]) -> None:
    remaining = iter(items)

    async def work() -> None:
        for item in remaining:
            await action(item)

    await asyncio.gather(*(work() for _ in range(WIDTH)))


async def at_rate(rate: float, action: Callable[[T], Awaitable[object]], items: Iterable[T]) -> None:
    """Keeps to the rate however slowly the server answers."""
    start = time.monotonic()
    async with asyncio.TaskGroup() as tasks:
        for number, item in enumerate(items):
            await asyncio.sleep(start + number / rate - time.monotonic())
            tasks.create_task(action(item))


class _WatchedMetadata(msgspec.Struct, rename="camel"):
    name: str = ""
    uid: str = ""
    resource_version: str = ""
    deletion_timestamp: str = ""


class _Condition(msgspec.Struct):
    type: str
    status: str


class _WatchedStatus(msgspec.Struct):
    conditions: list[_Condition] | None = None


class WatchedObject(msgspec.Struct):
    """The few fields of a watched object that the benchmark reads."""

    metadata: _WatchedMetadata
    status: _WatchedStatus | None = None

    def holds(self, condition: str) -> bool:
        conditions = (self.status and self.status.conditions) or ()
        return any((each.type, each.status) == (condition, "True") for each in conditions)


class _WatchedChange(msgspec.Struct):
    type: str
    object: msgspec.Raw


class Watch:
    """Notes when it first saw each object pass a test."""

    def __init__(self, passes: Callable[[WatchedObject], object]) -> None:
        self.times: dict[str, float] = {}
        self._passes = passes
        self._changed = asyncio.Event()
        self._others: list[Watch] = []

    def also(self, passes: Callable[[WatchedObject], object]) -> "Watch":
        """Another test from now on, at no cost to the server."""
        self._others.append(Watch(passes))
        return self._others[-1]

    def see(self, seen: WatchedObject) -> None:
        for other in self._others:
            other.see(seen)
        if seen.metadata.name not in self.times and self._passes(seen):
            self.times[seen.metadata.name] = time.monotonic()
            self._changed.set()

    async def until(self, done: Callable[[], bool]) -> None:
        async with asyncio.timeout(_PATIENCE):
            while not done():
                self._changed.clear()
                await self._changed.wait()

    async def last_of(self, names: Iterable[str]) -> float:
        latest = 0.0
        for name in names:
            await self.until(lambda name=name: name in self.times)
            latest = max(latest, self.times[name])
        return latest


class Api:
    """The benchmark's own client of the API server, which also keeps its watches."""

    def __init__(self, session: aiohttp.ClientSession, tasks: asyncio.TaskGroup) -> None:
        self._session = session
        self._tasks = tasks
        self._headers = dict[str, str]()
        self._watching: list[asyncio.Task[None]] = []

    def with_token(self, token: str) -> "Api":
        other = Api(self._session, self._tasks)
        other._headers = {"Authorization": f"Bearer {token}"}
        return other

    async def send(self, method: str, path: str, body: Any = None, content_type: str = "json") -> bytes:
        data = None if body is None else msgspec.json.encode(body)
        headers = self._headers | {"Content-Type": f"application/{content_type}"}
        async with self._session.request(method, path, data=data, headers=headers) as response:
            answer = await response.read()
        if not response.ok:
            raise RuntimeError(f"{method} {path}: {response.status} {answer[:500].decode()}")
        return answer

    async def create(self, manifest: Json) -> WatchedObject:
        path = f"{collection_of(manifest)}?fieldValidation=Strict"
        return msgspec.json.decode(await self.send("POST", path, manifest), type=WatchedObject)

    async def apply(self, manifest: Json) -> None:
        path = f"{path_of(manifest)}?fieldValidation=Strict&fieldManager=bench&force=true"
        await self.send("PATCH", path, manifest, "apply-patch+yaml")

    async def set_status(self, path: str, status: Json) -> None:
        await self.send("PATCH", f"{path}/status", {"status": status}, "merge-patch+json")

    async def add_namespace(self, name: str) -> None:
        """Call it before the controller manager starts, which would race it for the service account."""
        await self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
        metadata = {"name": "default", "namespace": name}
        await self.create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})

    async def watch(self, path: str, passes: Callable[[WatchedObject], object] = lambda _: True) -> Watch:
        """From now on."""
        watch = Watch(passes)
        listed = msgspec.json.decode(await self.send("GET", f"{path}?limit=1"), type=WatchedObject)
        following = self._follow(path, listed.metadata.resource_version, watch)
        self._watching.append(self._tasks.create_task(following))
        return watch

    def stop_watching(self) -> None:
        while self._watching:
            self._watching.pop().cancel()

    async def _follow(self, path: str, version: str, watch: Watch) -> None:
        # The server ends a watch that falls behind.
        while True:
            async with self._session.get(f"{path}?watch=true&resourceVersion={version}") as response:
                rest = b""
                async for chunk in response.content.iter_any():
                    *lines, rest = (rest + chunk).split(b"\n")
                    for line in lines:
                        change = msgspec.json.decode(line, type=_WatchedChange)
                        if change.type == "ERROR":
                            raise RuntimeError(f"the watch of {path} failed: {line.decode()}")
                        seen = msgspec.json.decode(change.object, type=WatchedObject)
                        version = seen.metadata.resource_version
                        watch.see(seen)

    async def requests(self) -> Counter[tuple[str, str]]:
        """The API server's own count of all clients' requests but watches, by verb and resource."""
        lines = (await self.send("GET", "/metrics")).decode().splitlines()
        text = "".join(f"{line}\n" for line in lines if line.startswith("apiserver_request_total"))
        counts = Counter[tuple[str, str]]()
        for family in text_string_to_metric_families(text):
            for _, labels, count, *_ in family.samples:
                if labels["verb"] != "WATCH" and labels["resource"]:
                    resource = "/".join(filter(None, [labels["resource"], labels["subresource"]]))
                    counts[labels["verb"], resource] += int(count)
        return counts

    async def writes(self) -> Counter[tuple[str, str]]:
        """Refused ones too."""
        counts = await self.requests()
        return Counter({key: count for key, count in counts.items() if key[0] not in _READS})


@asynccontextmanager
async def connect(plane: Plane) -> AsyncIterator[Api]:
    async with (
        aiohttp.ClientSession(
            plane.url,
            connector=aiohttp.TCPConnector(limit=0, ssl=ssl.create_default_context(cafile=plane.ca_file)),
            headers={"Authorization": f"Bearer {plane.token}"},
            timeout=aiohttp.ClientTimeout(total=None),
        ) as session,
        asyncio.TaskGroup() as tasks,
    ):
        api = Api(session, tasks)
        yield api
        api.stop_watching()
