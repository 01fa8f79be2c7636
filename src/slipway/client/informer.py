"""A watch cache: lists, watches, and lists again when the watch cannot be resumed."""

import asyncio
import logging
import random
from collections.abc import Callable, Mapping
from typing import Generic, Protocol, TypeVar

import aiohttp
import msgspec

from slipway.client.client import ApiError, Client, Status, path_of, status_of
from slipway.client.large_bodies import lines_of
from slipway.client.paging import ListMetadata
from slipway.errors import UserError
from slipway.kube.decoding import decode_json, decode_object
from slipway.kube.objects import Metadata, Record, Resource

log = logging.getLogger(__name__)

# Short, because a connection that has silently died is noticed only when this runs out.
_WATCH_SECONDS = (30, 60)
_FIRST_PAUSE = 0.2
_MAX_PAUSE = 5.0
_UNSERVED_PAUSE = 20.0


class Stored(Protocol):
    """Any record that was read from the API server, and so has metadata."""

    @property
    def metadata(self) -> Metadata: ...


T = TypeVar("T", bound=Stored)
# A namespace and a name.
Key = tuple[str, str]


class _WatchEvent(Record, frozen=True):
    type: str
    object: msgspec.Raw


class _Bookmark(Record, frozen=True):
    metadata: ListMetadata


def _controller_uid(stored: Stored) -> str:
    # By UID, since a name can be reused.
    owner = stored.metadata.controller
    return owner.uid if owner else ""


def one_group(_: Stored) -> str:
    """As an informer's `group_of`: puts all objects of a namespace into the group with the empty name."""
    return ""


class Informer(Generic[T]):
    """A watch cache of one kind. It never shows an object as older than our own last write to it.

    `on_change` gets the old and the new object, or neither when the kind itself comes or goes.
    `reduce` gets each object that a list or the watch brings, and returns what to keep of it.
    """

    def __init__(
        self,
        client: Client,
        resource: Resource,
        record: type[T],
        on_change: Callable[[T | None, T | None], None],
        namespace: str | None = None,
        selectors: Mapping[str, str] | None = None,
        group_of: Callable[[T], str] = _controller_uid,
        reduce: Callable[[T], T] = lambda stored: stored,
    ) -> None:
        self.resource = resource
        self.record = record
        self.objects: dict[Key, T] = {}
        # Set once a list has succeeded, or the server has said that it lacks the kind.
        self.synced = asyncio.Event()
        # Set once the first list has ended, even if it failed.
        self.tried = asyncio.Event()
        # False while the server does not have this kind, as before its CRD is installed.
        self.served = True
        self.error = ""
        # True from a failed list or watch until a watch is open. A missing kind is no failure.
        self.failing = False
        # UIDs that we have asked the server to delete, and still see.
        self.deleting: set[str] = set()
        # By UID, our entry in an object's `managedFields` when it was last found to be unedited.
        self.intact: dict[str, bytes] = {}
        self._client = client
        self._on_change = on_change
        self._path = path_of(resource, namespace)
        self._selectors = selectors or {}
        self._group_of = group_of
        self._reduce = reduce
        self._groups: dict[Key, dict[str, T]] = {}
        # By namespace, kind and name of a controller, the UIDs under which it has children here.
        self._owners: dict[tuple[str, str, str], set[str]] = {}
        self._version = 0
        self._written_while_listing: set[Key] | None = None

    def group(self, namespace: str, name: str) -> dict[str, T]:
        """The objects for which `group_of` gives `name`. By default that is their controller's UID."""
        return dict(self._groups.get((namespace, name), {}))

    def children_of_namesakes(self, kind: str, owner: Metadata) -> list[T]:
        """The objects whose controller has this one's kind and name, and another UID."""
        others = self._owners.get((owner.namespace, kind, owner.name), set()) - {owner.uid}
        return [child for uid in others for child in self.group(owner.namespace, uid).values()]

    def remember(self, written: T) -> None:
        """Take in the server's reply to a write, unless the watch has already gone past it."""
        key = _key(written)
        version = _version(written)
        known = self.objects.get(key)
        if version > self._version and (known is None or version > _version(known)):
            self._store(key, written)
            if self._written_while_listing is not None:
                self._written_while_listing.add(key)

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        must_list = True
        while True:
            try:
                if must_list:
                    await self._list()
                    must_list = False
                await self._watch()
                pause = _FIRST_PAUSE
            except (ApiError, UserError, msgspec.DecodeError) as error:
                status = status_of(error)
                # A dropped connection resumes where it was. After a refusal, that place may be gone.
                must_list = must_list or status not in (0, 429)
                self.error = str(error)
                self.failing = status != 404
                if status == 404:
                    self._unserved()
                else:
                    level = logging.INFO if status == 410 else logging.WARNING
                    log.log(
                        level,
                        "watch interrupted",
                        extra={"resource": self.resource.plural, "error": str(error)},
                    )
                pause = min(pause * 2, _MAX_PAUSE if self.served else _UNSERVED_PAUSE)
            await asyncio.sleep(pause * random.uniform(0.25, 0.5))

    def _announce(self, old: T | None, new: T | None) -> None:
        try:
            self._on_change(old, new)
        except Exception:
            # Whatever one object trips, the changes to the others must still be announced.
            stored = new or old
            about = {"resource": self.resource.plural, "object": "/".join(_key(stored)) if stored else ""}
            log.exception("cannot take in a change", extra=about)

    def _unserved(self) -> None:
        self._replace({}, self._version)
        self._set_served(False)

    def _set_served(self, served: bool) -> None:
        if served != self.served:
            self.served = served
            log.info(
                "served" if served else "not served by this cluster", extra={"resource": self.resource.plural}
            )
            self._announce(None, None)

    async def _list(self) -> None:
        written: set[Key] = set()
        self._written_while_listing = written
        try:
            items, version = await self._client.list_all(self._path, self.record, self._selectors, self._keep)
        finally:
            self._written_while_listing = None
            self.tried.set()
        watched_until = self._version
        self._version = int(version)
        newer = {key: self.objects[key] for key in written if _version(self.objects[key]) > self._version}
        self._replace({_key(item): item for item in items} | newer, watched_until)
        self._set_served(True)

    def _keep(self, listed: T) -> T:
        """What has not changed since the last list is not held twice."""
        reduced = self._reduce(listed)
        cached = self.objects.get(_key(reduced))
        return cached if cached is not None and cached == reduced else reduced

    def _replace(self, listed: dict[Key, T], watched_until: int) -> None:
        # With no await in here, no pass can see half of the new list.
        for key in self.objects.keys() | listed.keys():
            old = self.objects.get(key)
            new = listed.get(key)
            if old != new:
                self._store(key, new)
                self._announce(old, new)
            elif old and _version(old) > watched_until:
                # Only a write's reply has told of it, and the watch now never will.
                self._announce(old, old)
        self.synced.set()

    async def _watch(self) -> None:
        seconds = random.randint(*_WATCH_SECONDS)
        params: dict[str, str | int] = {"watch": "true", "allowWatchBookmarks": "true", **self._selectors}
        params |= {"resourceVersion": self._version, "timeoutSeconds": seconds}
        limits = aiohttp.ClientTimeout(total=None, sock_connect=10, sock_read=seconds + 5)
        async with self._client.open("GET", self._path, params=params, limits=limits) as response:
            self.failing = False
            async for line in lines_of(response):
                self._handle(decode_json(line, _WatchEvent))

    def _handle(self, event: _WatchEvent) -> None:
        if event.type == "ERROR":
            status = msgspec.json.decode(event.object, type=Status)
            raise ApiError(status.code, status.message, status.reason)
        if event.type == "BOOKMARK":
            self._version = int(msgspec.json.decode(event.object, type=_Bookmark).metadata.resource_version)
            return
        seen = self._reduce(decode_object(event.object, self.record))
        key = _key(seen)
        self._version = _version(seen)
        old = self.objects.get(key)
        deleted = event.type == "DELETED"
        if old is None or not _cache_is_newer(old, self._version, deleted):
            self._store(key, None if deleted else seen)
        if deleted and old is None:
            old = seen
        # Announced even if a write's reply was cached first, since nothing has been planned on that reply.
        self._announce(old, self.objects.get(key))

    def _store(self, key: Key, new: T | None) -> None:
        if old := self.objects.pop(key, None):
            if not new or new.metadata.uid != old.metadata.uid:
                self.deleting.discard(old.metadata.uid)
                self.intact.pop(old.metadata.uid, None)
            self._remove_from_group(key, old)
        if new:
            self.objects[key] = new
            self._add_to_group(key, new)

    def _add_to_group(self, key: Key, stored: T) -> None:
        namespace, name = key
        group = self._group_of(stored)
        if (namespace, group) not in self._groups and self._group_of is _controller_uid and group:
            self._owners.setdefault(_owner_name(stored), set()).add(group)
        self._groups.setdefault((namespace, group), {})[name] = stored

    def _remove_from_group(self, key: Key, stored: T) -> None:
        namespace, name = key
        group = self._group_of(stored)
        members = self._groups[namespace, group]
        del members[name]
        if members:
            return
        del self._groups[namespace, group]
        owner = _owner_name(stored)
        if owner in self._owners:
            self._owners[owner].discard(group)
            if not self._owners[owner]:
                del self._owners[owner]


def _cache_is_newer(cached: Stored, event_version: int, deleted: bool) -> bool:
    """Whether the reply to one of our writes has already brought the cache as far as a watch event."""
    if deleted:
        # A write can itself remove an object, and its reply may then have the version of the deletion.
        return _version(cached) > event_version
    return _version(cached) >= event_version


def _key(stored: Stored) -> Key:
    return stored.metadata.namespace, stored.metadata.name


def _owner_name(stored: Stored) -> tuple[str, str, str]:
    owner = stored.metadata.controller
    if owner is None:
        return stored.metadata.namespace, "", ""
    return stored.metadata.namespace, owner.kind, owner.name


def _version(stored: Stored) -> int:
    return int(stored.metadata.resource_version)
