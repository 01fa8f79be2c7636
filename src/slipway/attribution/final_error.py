"""The error with which a process ended."""

from collections.abc import Sequence
from typing import NamedTuple

from slipway.attribution.excerpts import shown
from slipway.attribution.wording import Meaning

_LENGTH_BEFORE_ORIGIN = 200


class FinalError(NamedTuple):
    """Its words, its place in the output, and how sure it is."""

    text: str
    meaning: Meaning
    # Of its own line, and of the lines to show with it.
    position: int
    positions: Sequence[int] = ()
    rank: int | None = None
    host: str = ""
    # PyTorch or a launcher confirms that the process did not get over it.
    is_confirmed: bool = False
    # It has the form of an exception that nothing caught.
    looks_uncaught: bool = False
    signal: int | None = None
    # The exceptions that led to it.
    wrapped: Sequence[str] = ()
    # Such as "caused by KeyError: 'lr'". A program's own words for an error often leave that out.
    origin: str = ""

    @property
    def line(self) -> str:
        if not self.origin:
            return self.text
        return f"{shown(self.text, _LENGTH_BEFORE_ORIGIN)} ({self.origin})"
