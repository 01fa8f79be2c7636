"""Ends a text at the first stop string, when the text arrives in pieces."""

from collections.abc import Sequence


class StopFilter:
    """Passes text through until a stop string appears, even one that is split across pieces."""

    def __init__(self, stops: Sequence[str]) -> None:
        self._stops = stops
        self.held = ""
        self.stopped = False

    def feed(self, piece: str) -> str:
        """The text that is now safe to send. An ending that may grow into a stop string waits in `held`."""
        if not self._stops:
            return piece
        text = self.held + piece
        if found := [text.index(stop) for stop in self._stops if stop in text]:
            self.held = ""
            self.stopped = True
            return text[: min(found)]
        for start in range(len(text)):
            if any(stop.startswith(text[start:]) for stop in self._stops):
                self.held = text[start:]
                return text[:start]
        self.held = ""
        return text
