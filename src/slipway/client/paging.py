"""Chooses how many objects to ask for at once, so that a page is never much larger than `MAX_PAGE_BYTES`.

The API server limits a page by its count of objects, and one object may have a thousand times the size of
the next. So no count is safe. A page that turns out too large is dropped part-way, and asked for again with
fewer objects and the same token. The list stays one consistent snapshot.
"""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Generic, TypeVar

import msgspec

from slipway.kube.decoding import decode_json, decode_object, is_object, within_limits
from slipway.kube.objects import Child, Record

T = TypeVar("T")

MAX_PAGE_BYTES = 16 * 2**20
# Half of the most, so that a page is dropped only if its objects are twice as large as the last page's.
_WANTED_PAGE_BYTES = MAX_PAGE_BYTES // 2
# The server holds a whole page in its own memory, even one that we drop.
_FIRST_LIMIT = 100
_MAX_LIMIT = 500
# By this factor at most, the limit grows after a page and shrinks after a dropped one.
_STEP = 8


class ListMetadata(Record, frozen=True):
    """The version of the store that a list was read from, and the token for its next page."""

    resource_version: str = ""
    token: str = msgspec.field(default="", name="continue")


class Page(Record, Generic[T], frozen=True):
    """One reply to a list request."""

    metadata: ListMetadata
    items: list[T] | None = None


def decode_page(data: bytes, record: type[T]) -> tuple[ListMetadata, int, Iterator[T]]:
    """Return the page's metadata, its count of objects, and the objects."""
    if is_object(record) and issubclass(record, Child):
        # Children are the most numerous, and decode straight to what is kept. One pass is then quicker.
        with suppress(msgspec.ValidationError):
            page: Page[T] = decode_json(data, Page[record])  # type: ignore[valid-type]
            return page.metadata, len(page.items or ()), map(within_limits, page.items or ())
    raw = decode_json(data, Page[msgspec.Raw])
    items = raw.items or ()
    # One at a time, since an object may take thirty times its size until it has been cut down. Each is
    # copied, or a field that stays undecoded would keep the whole page alive.
    return raw.metadata, len(items), (decode_object(bytes(item), record) for item in items)


@dataclass
class PageLimit:
    """The `limit` of one list's next request."""

    objects: int = _FIRST_LIMIT

    @property
    def max_bytes(self) -> int | None:
        """Where to give up on the reply. One object is read whatever its size, which etcd limits."""
        return MAX_PAGE_BYTES if self.objects > 1 else None

    def note_dropped(self) -> None:
        self.objects = max(self.objects // _STEP, 1)

    def note_read(self, objects: int, size: int) -> None:
        if objects:
            fitting = _WANTED_PAGE_BYTES * objects // size
            self.objects = max(min(fitting, self.objects * _STEP, _MAX_LIMIT), 1)
