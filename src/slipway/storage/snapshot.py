"""The record that every kind of source returns."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Snapshot:
    """One version of a model at its source, and a function that fetches it."""

    # Changes whenever the files would. None if the source gives no way to tell.
    version: str | None
    # Writes the files into an empty folder, whose parent it may use for scratch.
    fill: Callable[[Path], Awaitable[None]]
    # The files that `fill` is sure to leave, with their sizes if the source tells them.
    sizes: Mapping[str, int | None] = field(default_factory=dict)
