"""One user's list of workloads, kept current by watches for as long as some page asks for it."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from functools import partial
from time import monotonic
from typing import Any

import msgspec

from slipway.backends.states import shown_summary
from slipway.client.client import ApiError, Client, path_of
from slipway.client.informer import Informer
from slipway.kube.decoding import decode_object
from slipway.kube.objects import Record, Workload, WorkloadMetadata
from slipway.registry.kinds import KINDS
from slipway.ui.ttl_cache import TtlCache
from slipway.ui.view import Listing, Row

log = logging.getLogger(__name__)

_IDLE_SECONDS = 300
_FIRST_LIST_SECONDS = 25
# How long a watch's contents are shown without asking whether the user may still see them.
_TRUST_SECONDS = 5
_MOST_WATCHES = 4 * len(KINDS)


class _RowHolder(Record, frozen=True):
    """A workload as it arrives, and then only its identity and its row."""

    api_version: str
    kind: str
    metadata: WorkloadMetadata
    spec: msgspec.Raw = msgspec.Raw(b"{}")
    status: msgspec.Raw = msgspec.Raw(b"{}")
    # A Row. The server sends no such field.
    row: Any = None


def _only_its_row(listed: _RowHolder) -> _RowHolder:
    metadata = listed.metadata
    identity = msgspec.structs.replace(metadata, labels={}, annotations={})
    try:
        summary = shown_summary(decode_object(msgspec.json.encode(listed), Workload), show_deletion=True)
    except Exception:
        # Whatever one workload trips, the others must still be listed.
        log.exception("cannot summarize a workload", extra={"object": metadata.name})
        return _RowHolder(listed.api_version, listed.kind, identity)
    row = Row(listed.kind, metadata.namespace, metadata.name, metadata.creation_timestamp, summary)
    return _RowHolder(listed.api_version, listed.kind, identity, row=row)


class _Watch:
    """The rows of one kind in one namespace. It calls `on_idle` once nobody has read them for a while."""

    def __init__(self, client: Client, kind: str, namespace: str, on_idle: Callable[[], None]) -> None:
        self.used_at = monotonic()
        self._informer = Informer(
            client,
            KINDS[kind].resource,
            _RowHolder,
            lambda old, new: None,
            namespace or None,
            reduce=_only_its_row,
        )
        self._task = asyncio.create_task(self._informer.run())
        self._on_idle = on_idle
        self._timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, on_idle)

    async def read(self) -> list[Row]:
        self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._on_idle)
        self.used_at = monotonic()
        try:
            async with asyncio.timeout(_FIRST_LIST_SECONDS):
                await self._informer.synced.wait()
        except TimeoutError:
            raise ApiError(0, self._informer.error or "the cluster is slow to list them") from None
        return [listed.row for listed in self._informer.objects.values() if listed.row]

    def close(self) -> None:
        self._timer.cancel()
        self._task.cancel()


class WorkloadList:
    """Answers the list pages from watches, so that a page that refreshes costs the API server no list."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._cache = TtlCache()
        self._watches: dict[tuple[str, str], _Watch] = {}

    async def listing(self, kinds: Sequence[str], namespace: str) -> Listing:
        refusals = await asyncio.gather(
            *(
                self._cache.get(
                    (kind, namespace), _TRUST_SECONDS, partial(self._refusal_to_list, kind, namespace)
                )
                for kind in kinds
            )
        )
        watches = []
        withheld = []
        for kind, refusal in zip(kinds, refusals, strict=True):
            if refusal is None:
                watches.append(self._watch(kind, namespace))
                continue
            self._drop((kind, namespace))
            if refusal.status == 403:
                withheld.append(kind)
        if withheld and not watches:
            where = f"the namespace {namespace}" if namespace else "all namespaces"
            raise ApiError(
                403, f"you may not list {', '.join(withheld)} in {where}; choose a namespace of yours"
            )
        return Listing([row for watch in watches for row in await watch.read()], withheld)

    def close(self) -> None:
        for key in list(self._watches):
            self._drop(key)

    async def _refusal_to_list(self, kind: str, namespace: str) -> ApiError | None:
        """Return the refusal, if the user may not list the kind or the cluster lacks it."""
        try:
            path = path_of(KINDS[kind].resource, namespace)
            await self._client.request("GET", path, msgspec.Raw, params={"limit": 1})
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return error
        return None

    def _watch(self, kind: str, namespace: str) -> _Watch:
        if (key := (kind, namespace)) not in self._watches:
            if len(self._watches) >= _MOST_WATCHES:
                self._drop(min(self._watches, key=lambda each: self._watches[each].used_at))
            self._watches[key] = _Watch(self._client, kind, namespace, partial(self._drop, key))
        return self._watches[key]

    def _drop(self, key: tuple[str, str]) -> None:
        if watch := self._watches.pop(key, None):
            watch.close()
