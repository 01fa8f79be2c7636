"""The conditions of a graph's steps: GJSON paths, which hold when what they name exists.

The one GJSON library for Python is under the GPL, so the part that conditions need is written here. A
document is decoded only along the path, and the rest of it stays bytes.
"""

import fnmatch
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Raw

MAX_CONDITION_LENGTH = 1_000
# What decoding raises for bytes that are not JSON, or are nested too deeply.
NOT_JSON = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_MAX_NESTING = 10
_ITSELF = "@this"
_WRAPPED = "[@this]"
_SUPPORTED = "use keys, indexes, `#`, `#(...)` and `[@this]`"
_KEY = re.compile(r"(?:\\.|[^\\.|*?#()=<>!%])+")
_OPERATOR = re.compile(r"\s*(==|!=|<=|>=|!%|=|<|>|%)\s*")
_VALUE = re.compile(r'("(?:\\.|[^\\"])*"\s*|(?:\\.|[^\\"()\[\]])*)(?=\))')
_ESCAPE = re.compile(r"\\(.)")
_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "=": operator.eq,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
# By the character with which each begins.
_UNSUPPORTED = {
    "|": "a pipe",
    "*": "a wildcard in a key",
    "?": "a wildcard in a key",
    "@": "a modifier",
    "[": "a multipath",
    "{": "a multipath",
    "!": "a literal",
}
_OBJECT = msgspec.json.Decoder(dict[str, Raw])
_ARRAY = msgspec.json.Decoder(list[Raw])


class ConditionError(Exception):
    """A condition is malformed, or uses a part of GJSON that is not supported."""

    def __init__(self, cause: str, remedy: str = _SUPPORTED) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy


@dataclass(frozen=True)
class _Key:
    """A key of an object, or an index of an array."""

    name: str


@dataclass(frozen=True)
class _Each:
    """`#`: an array's length, or, if the path goes on, what the rest finds in each element."""


@dataclass(frozen=True)
class _Wrap:
    """`[@this]`: an array whose one element is the document."""


@dataclass(frozen=True)
class _Query:
    """`#(path OPERATOR value)`: the first element of an array that passes the test."""

    path: tuple["_Part", ...]
    operator: str = ""
    value: str = ""


_Part = _Key | _Each | _Wrap | _Query


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = 0

    def whole(self) -> tuple[_Part, ...]:
        path = self._path(depth=0)
        if self._position < len(self._text):
            raise self._unexpected()
        return path

    def _take(self, expected: str) -> bool:
        found = self._text.startswith(expected, self._position)
        if found:
            self._position += len(expected)
        return found

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        found = pattern.match(self._text, self._position)
        if found:
            self._position = found.end()
        return found

    def _path(self, depth: int) -> tuple[_Part, ...]:
        parts: list[_Part] = []
        if depth == 0 and self._take(_WRAPPED):
            parts.append(_Wrap())
        elif not self._take(_ITSELF):
            parts.append(self._part(depth))
        while self._take("."):
            parts.append(self._part(depth))
        return tuple(parts)

    def _part(self, depth: int) -> _Part:
        if self._take("#("):
            return self._query(depth + 1)
        if self._take("#["):
            raise ConditionError("has `#[...]`, an old form of query", "write `#(...)`")
        if self._take("#"):
            return _Each()
        if self._text.startswith(("@", "[", "{"), self._position):
            raise self._unexpected()
        if key := self._match(_KEY):
            return _Key(_ESCAPE.sub(r"\1", key[0].rstrip()))
        raise self._unexpected()

    def _query(self, depth: int) -> _Query:
        if depth > _MAX_NESTING:
            raise ConditionError(f"has queries more than {_MAX_NESTING} deep", "write a simpler one")
        self._skip_spaces()
        has_path = not _OPERATOR.match(self._text, self._position)
        query = _Query(self._path(depth) if has_path else ())
        if comparison := self._match(_OPERATOR):
            query = _Query(query.path, comparison[1], self._value())
        self._skip_spaces()
        if not self._take(")"):
            raise self._unexpected()
        if self._take("#"):
            cause = "has `#(...)#`, which finds an array even if nothing matches, and so always holds"
            raise ConditionError(cause, "remove the last `#`")
        return query

    def _value(self) -> str:
        found = self._match(_VALUE)
        if not found:
            raise ConditionError("has a `#(` that is not closed", 'add `)`, and put "quotes" round brackets')
        value = found[1].strip()
        if value.startswith('"'):
            try:
                value = msgspec.json.decode(value, type=str)
            except msgspec.DecodeError as error:
                raise ConditionError(f"has a string that is not JSON: {error}", "correct it") from None
        elif "&&" in value or "||" in value:
            raise ConditionError("joins two tests, which GJSON cannot do", "use a node for each")
        if value.startswith("~"):
            raise ConditionError("has a `~` comparison, which is not supported", "compare with a value")
        return value

    def _skip_spaces(self) -> None:
        self._position = len(self._text) - len(self._text[self._position :].lstrip())

    def _unexpected(self) -> ConditionError:
        if self._position == len(self._text):
            return ConditionError("ends too early", "complete the path, and close each `#(`")
        character = self._text[self._position]
        place = f"at character {self._position + 1}"
        if _OPERATOR.match(self._text, self._position):
            remedy = "write it as a query, such as `[@this].#(source==client)`"
            return ConditionError(
                f"has a comparison outside `#(...)` {place}, which would never hold", remedy
            )
        if character in _UNSUPPORTED:
            return ConditionError(f"has {_UNSUPPORTED[character]} {place}, which is not supported")
        return ConditionError(f"has an unexpected {character!r} {place}")


@lru_cache(maxsize=1024)
def _parse(condition: str) -> tuple[_Part, ...]:
    return _Parser(condition.strip()).whole()


def check_condition(condition: str) -> None:
    """Raise ConditionError unless `holds` can evaluate this."""
    if len(condition) > MAX_CONDITION_LENGTH:
        raise ConditionError(f"has more than {MAX_CONDITION_LENGTH} characters", "write a shorter one")
    _parse(condition)


def holds(condition: str, document: Raw) -> bool:
    """Whether the path names something in a valid JSON document, even a null."""
    try:
        return _find(_parse(condition), document) is not None
    except NOT_JSON:
        # A string's encoding is checked only once the path reaches it.
        return False


def _find(path: tuple[_Part, ...], value: Raw) -> Raw | None:
    if not path:
        return value
    part = path[0]
    rest = path[1:]
    if isinstance(part, _Wrap):
        return _find(rest, Raw(msgspec.json.encode([value])))
    opening = _opening(value)
    if opening == b"[":
        return _find_in_array(part, rest, _ARRAY.decode(value))
    if opening == b"{" and isinstance(part, _Key):
        member = _OBJECT.decode(value).get(part.name)
        return None if member is None else _find(rest, member)
    return None


def _opening(value: Raw) -> bytes:
    """The first byte, which tells the value's type."""
    return bytes(memoryview(value)[:1])


def _find_in_array(part: _Key | _Each | _Query, rest: tuple[_Part, ...], elements: list[Raw]) -> Raw | None:
    if isinstance(part, _Key):
        is_index = part.name.isascii() and part.name.isdigit() and int(part.name) < len(elements)
        return _find(rest, elements[int(part.name)]) if is_index else None
    if isinstance(part, _Query):
        first = next((element for element in elements if _passes(part, element)), None)
        return None if first is None else _find(rest, first)
    if not rest:
        return Raw(str(len(elements)))
    found = (_find(rest, element) for element in elements)
    return Raw(msgspec.json.encode([each for each in found if each is not None]))


def _passes(query: _Query, element: Raw) -> bool:
    found = _find(query.path, element)
    if found is None:
        return False
    if not query.operator:
        return True
    if _opening(found) in (b"{", b"[", b"n"):
        return False
    text = bytes(found)
    if text.startswith(b'"'):
        return _compare_text(msgspec.json.decode(text, type=str), query)
    if query.operator not in _COMPARISONS:
        return False
    if text in (b"true", b"false"):
        return _compare_boolean(text.decode(), query)
    return _COMPARISONS[query.operator](float(text), _number(query.value))


def _compare_text(text: str, query: _Query) -> bool:
    if query.operator in _COMPARISONS:
        return _COMPARISONS[query.operator](text, query.value)
    return fnmatch.fnmatchcase(text, _shell_pattern(query.value)) == (query.operator == "%")


def _compare_boolean(text: str, query: _Query) -> bool:
    """False comes before true. Against anything else, GJSON knows only that they differ and are the ends."""
    if query.value in ("true", "false"):
        return _COMPARISONS[query.operator](text, query.value)
    return query.operator == "!=" or (text, query.operator) in (("true", ">="), ("false", "<="))


def _number(text: str) -> float:
    """GJSON compares a number with 0 if the other side is no number."""
    try:
        return float(text)
    except ValueError:
        return 0.0


@lru_cache(maxsize=1024)
def _shell_pattern(pattern: str) -> str:
    """GJSON's patterns have `*`, `?` and a backslash that escapes. A shell's have sets in its place."""

    def literal(found: re.Match[str]) -> str:
        character = found[0][-1]
        return f"[{character}]" if character in "*?[" else character

    return re.sub(r"\\.|\[", literal, pattern)
