"""Says every few seconds how far the packing or sending of a large folder has come."""

import time
from collections.abc import Callable

from slipway.storage.report import PROGRESS_SECONDS, amount


class ByteProgress:
    """Counts bytes. `wording` has {} where their amount goes. Work that ends quickly gets no note."""

    def __init__(self, wording: str, note: Callable[[str], None]) -> None:
        self._wording = wording
        self._note = note
        self._done = 0
        self._reported = time.monotonic()

    def add(self, size: int) -> None:
        self._done += size
        if time.monotonic() - self._reported >= PROGRESS_SECONDS:
            self._reported = time.monotonic()
            self._note(self._wording.format(amount(self._done)))
