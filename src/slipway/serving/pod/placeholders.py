"""Fills `{{.Name}}` and its like into a runtime's containers."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from slipway.errors import BlockedError, FieldPath
from slipway.kube.objects import Json

# etcd stores no object much larger, so nothing that could run is refused.
MAX_CONTAINER_BYTES = 2**20

_PLACEHOLDER = re.compile(r"\{\{\s*\.(Name|Namespace|(?:Labels|Annotations)\.\w+)\s*\}\}")


@dataclass(frozen=True)
class Placeholders:
    """What each placeholder stands for. One that names a missing label or annotation is left empty."""

    values: Mapping[str, str]

    @classmethod
    def of(
        cls, name: str, namespace: str, labels: Mapping[str, str], annotations: Mapping[str, str]
    ) -> "Placeholders":
        values = {"Name": name, "Namespace": namespace}
        values |= {f"Labels.{key}": value for key, value in labels.items()}
        values |= {f"Annotations.{key}": value for key, value in annotations.items()}
        return cls(values)

    def fill(self, container: Json, path: FieldPath) -> Json:
        """Raises BlockedError, before it has built anything, if the result would be too large."""
        if self._size_when_filled(container) > MAX_CONTAINER_BYTES:
            cause = f"the container {container['name']} would pass 1 MiB with its placeholders filled in"
            raise BlockedError(path, cause, "put large values in a ConfigMap, and mount it")
        filled: Json = self._filled(container)
        return filled

    def _size_when_filled(self, container: Json) -> int:
        sizes = {key: len(msgspec.json.encode(value)) - len('""') for key, value in self.values.items()}
        size = len(msgspec.json.encode(container))
        for text in _strings(container):
            size += sum(sizes.get(match[1], 0) - len(match[0]) for match in _PLACEHOLDER.finditer(text))
        return size

    def _filled(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._filled(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self._filled(item) for item in value]
        if isinstance(value, str):
            return _PLACEHOLDER.sub(lambda match: self.values.get(match[1], ""), value)
        return value


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict):
        yield from _strings(list(value.values()))
    elif isinstance(value, list):
        for item in value:
            yield from _strings(item)
