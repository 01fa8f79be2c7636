"""Decides which of a source's file names are safe to write, and which the user wants."""

import json
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Self

from slipway.storage.errors import FetchError
from slipway.storage.settings import Env

STAGING = ".slipway-partial"
# What a trainer reads of a model. A repository often holds the same weights for several other engines.
TRAINABLE = ("*.json", "*.safetensors", "pytorch_model*.bin", "*.model", "*.txt", "*.jinja", "*.gguf")


def safe_name(name: str) -> str:
    """`name` as a path that stays below whatever folder it is joined to. The folder itself is ""."""
    parts = [part for part in name.split("/") if part not in {"", "."}]
    if name.startswith("/") or ".." in parts or "\0" in name:
        raise FetchError(f"the name {name!r} is unsafe: it could lead outside the model's folder; rename it")
    if STAGING in parts:
        raise FetchError(f"{name!r} is from an unfinished download; remove it from the source")
    return "/".join(parts)


@dataclass(frozen=True)
class Patterns:
    """The user's globs for which files to fetch. With no `allow`, all that are not ignored are fetched."""

    allow: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()

    @classmethod
    def from_env(cls, env: Env) -> Self:
        return cls(_globs(env, "STORAGE_ALLOW_PATTERNS"), _globs(env, "STORAGE_IGNORE_PATTERNS"))

    def select(self, names: list[str]) -> list[str]:
        wanted = [
            name
            for name in names
            if (not self.allow or _matches(name, self.allow)) and not _matches(name, self.ignore)
        ]
        if names and not wanted:
            raise FetchError(
                f"the patterns leave none of its {len(names)} files; "
                "check STORAGE_ALLOW_PATTERNS and STORAGE_IGNORE_PATTERNS"
            )
        return wanted


def _matches(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, f"{glob}*" if glob.endswith("/") else glob) for glob in globs)


def _globs(env: Env, name: str) -> tuple[str, ...]:
    text = env.get(name, "")
    try:
        listed = json.loads(text)
    except ValueError:
        listed = text
    globs = listed if isinstance(listed, list) else str(listed).split(",")
    return tuple(filter(None, (str(glob).strip() for glob in globs)))
