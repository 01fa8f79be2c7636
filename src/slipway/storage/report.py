"""All that the fetcher prints: single lines on standard error, with no secret in them."""

import json
import os
import re
import sys
import time
from collections.abc import Iterator, Mapping

PROGRESS_SECONDS = 3
# The kubelet keeps 4096 bytes of a termination message, and status shows them all.
LONGEST_LINE = 1000

_SECRET_NAME = re.compile(r"(secret|token|password|_key|key_id)$", re.IGNORECASE)
_SHORTEST_SECRET = 8
# The second form is for a password with an unescaped "/" or "?", which is told from a port by its letters.
_LOGIN = re.compile(r"^(\w+://)([^/?]*|[^/?:\[]*:(?!\d+[/?])[^@]*)@")


def say(text: str) -> str:
    """Prints `text` as one safe line, and returns that line."""
    line = "".join(c if c.isprintable() else " " for c in redact(text, os.environ))[:LONGEST_LINE]
    print(line, file=sys.stderr, flush=True)
    return line


def without_credentials(uri: str) -> str:
    """The URI without its login and its query, which may be a signature."""
    return _LOGIN.sub(r"\1", uri).partition("?")[0]


def redact(text: str, env: Mapping[str, str]) -> str:
    """Blank out secrets. Our own messages hold none, but they quote libraries and servers."""
    text = re.sub(r"\w+://\S+", lambda found: without_credentials(found[0]), text)
    for secret in sorted(_secrets(env), key=len, reverse=True):
        # A shorter one, such as "minio", would blank out ordinary words and be given away by that.
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return text


def _secrets(settings: Mapping[str, object], *, everything: bool = False) -> Iterator[str]:
    """The secret values among `settings`, including those inside variables that hold JSON."""
    for name, value in settings.items():
        holds_headers = name.lower().endswith("headers")
        if everything or _SECRET_NAME.search(name):
            yield str(value)
        elif holds_headers or re.fullmatch(r"STORAGE_\w*CONFIG", name):
            try:
                yield from _secrets(dict(json.loads(str(value))), everything=holds_headers)
            except (ValueError, TypeError):
                yield str(value)


def amount(size: float) -> str:
    """A number of bytes, such as `12 MiB`."""
    for unit in ("B", "KiB", "MiB"):
        if size < 1024:
            return f"{size:.0f} {unit}"
        size /= 1024
    return f"{size:.1f} GiB"


class DownloadProgress:
    """Counts the bytes that have arrived, and prints a line every few seconds."""

    def __init__(self, total: int | None) -> None:
        self._total = total
        self._done = 0
        self._started = time.monotonic()
        self._reported = self._started

    def add(self, size: int) -> None:
        self._done += size
        now = time.monotonic()
        if now - self._reported >= PROGRESS_SECONDS:
            self._reported = now
            share = f" of {amount(self._total)} ({self._done / self._total:.0%})" if self._total else ""
            say(f"  {amount(self._done)}{share}, {amount(self._done / (now - self._started))}/s")
