"""Ends a text at the first stop string, when the text arrives in pieces."""

from collections.abc import Sequence


class StopFilter:
    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.stopped = False

    def feed(self, piece: str) -> str:
        """The text that is now safe to send. An ending that may grow into a stop string waits in `held`."""
        text = self.held + piece
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.held = ""
            self.stopped = True
            return text[: min(found)]
        doubtful = (n for n in range(len(text)) if any(stop.startswith(text[n:]) for stop in self._stops))
        safe = next(doubtful, len(text))
        self.held = text[safe:]
        return text[:safe]
