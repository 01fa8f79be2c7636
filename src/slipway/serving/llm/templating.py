"""Expands the Go template actions in a merged spec: field references, and ChildName."""

import re
from collections.abc import Mapping
from typing import Any

from slipway.errors import BlockedError, FieldPath, quoted
from slipway.kube.objects import Json
from slipway.serving.child_names import child_name

NOT_COMBINED = "CombineBaseError"
# etcd stores no object much larger, so nothing that could run is refused.
_MAX_ADDED_CHARACTERS = 2**20
_FIELD = r"(?:\.[A-Za-z_]\w*)+"
_OPERAND = rf'{_FIELD}|`[^`]*`|"[^"\\]*"'
_CHILD_NAME = re.compile(rf"ChildName\s+({_OPERAND})\s+({_OPERAND})")
_REMEDY = "write the value itself, a field such as {{ .Spec.Model.Name }}, or a call of ChildName"


class TemplateExpander:
    """Expands actions against `data`, whose keys are those of JSON or of Go, in any letter case.

    With no data, it only checks that each action is one that it knows.
    """

    def __init__(self, data: Json | None) -> None:
        self._data = data
        self._added_characters = 0

    def expand(self, value: Any, path: FieldPath) -> Any:
        """A copy of `value` with the actions in all its texts expanded. Raises BlockedError."""
        if isinstance(value, dict):
            return {key: self.expand(item, (*path, key)) for key, item in value.items()}
        if isinstance(value, list):
            return [self.expand(item, (*path, index)) for index, item in enumerate(value)]
        return self._expand_text(value, path) if isinstance(value, str) else value

    def _expand_text(self, text: str, path: FieldPath) -> str:
        first, *others = text.split("{{")
        pieces = [first]
        for other in others:
            action, closed, following = other.partition("}}")
            if not closed:
                raise BlockedError(path, "has a {{ that is never closed", _REMEDY, NOT_COMBINED)
            # In Go, a dash beside the braces removes the white space on that side.
            if action.startswith("- "):
                pieces[-1] = pieces[-1].rstrip()
            if action.endswith(" -"):
                following = following.lstrip()
            result = self._evaluate(action.removeprefix("- ").removesuffix(" -").strip(), path)
            self._count(result, path)
            pieces += [result, following]
        return "".join(pieces)

    def _count(self, result: str, path: FieldPath) -> None:
        self._added_characters += len(result)
        if self._added_characters > _MAX_ADDED_CHARACTERS:
            cause = "would pass 1 MiB with its actions expanded"
            raise BlockedError(path, cause, "put large values in a ConfigMap", NOT_COMBINED)

    def _evaluate(self, action: str, path: FieldPath) -> str:
        if re.fullmatch(_OPERAND, action):
            return self._operand(action, path)
        if call := _CHILD_NAME.fullmatch(action):
            return child_name(self._operand(call[1], path), self._operand(call[2], path))
        raise BlockedError(path, f"the action {quoted(action)} is not supported", _REMEDY, NOT_COMBINED)

    def _operand(self, operand: str, path: FieldPath) -> str:
        if self._data is None or not operand.startswith("."):
            return operand[1:-1]
        value: Any = self._data
        for name in operand.split(".")[1:]:
            value = _field(value, name) if isinstance(value, dict) else None
        if value is None or isinstance(value, dict | list):
            cause = f"the action {quoted(operand)} names no text or number that is set"
            raise BlockedError(path, cause, "set that field, or write the value itself", NOT_COMBINED)
        return str(value).lower() if isinstance(value, bool) else str(value)


def _field(fields: Mapping[str, Any], name: str) -> Any:
    if name in fields:
        return fields[name]
    return next((value for key, value in fields.items() if key.lower() == name.lower()), None)
