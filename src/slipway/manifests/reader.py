"""Reads YAML or JSON into plain values that remember their lines, within stated limits."""

import codecs
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import yaml

from slipway.errors import FieldPath, Finding, Problem, quoted
from slipway.kube.limits import MAX_DEPTH, TOO_DEEP
from slipway.manifests import scalars

MAX_BYTES = 8 * 2**20
MAX_DOCUMENTS = 10_000
# Both count an alias as a copy of what it names.
MAX_VALUES = 250_000
MAX_CHARACTERS = 4 * MAX_BYTES

_TAG_PREFIX = "tag:yaml.org,2002:"
_PLAIN_TAGS = {"map", "seq", "int", "float", "bool", "null"}
_TEXT_TAGS = {"!", f"{_TAG_PREFIX}str"}
_JSON_SPACE = re.compile(r"[ \t\r\n]*")
_JSON_ESCAPE = re.compile(r"(\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2})|\\.", re.IGNORECASE)


@dataclass(frozen=True)
class Document:
    """One object from a file, with the line on which each of its fields stands."""

    file: str
    value: Any
    lines: dict[FieldPath, int]
    # Where the value lies in its file, when it is an item of a List or a Template.
    root: FieldPath = ()
    # Where it lies in the object that wraps it. Its problems are named by their paths from there.
    shown_root: FieldPath = ()
    # The line on which the text of each `|` block begins. Such text keeps its lines.
    literal_blocks: dict[FieldPath, int] = field(default_factory=dict)

    def inner(self, path: FieldPath, value: Any) -> "Document":
        """An object that this one holds at `path`."""
        return replace(self, value=value, root=self.root + path, shown_root=self.shown_root + path)

    def locate(self, problem: Problem) -> Finding:
        """Place a problem at its field's line or, for an absent field, at the nearest one around it."""
        path = self.root + problem.path
        while path not in self.lines:
            path = path[:-1]
        return Finding(self.file, self.lines[path], replace(problem, path=self.shown_root + problem.path))


@dataclass(slots=True)
class _Node:
    # A scalar, a list of nodes, or a mapping from key to (line of the key, node).
    value: Any
    line: int
    values: int = 1
    characters: int = 0
    height: int = 0
    is_literal_block: bool = False


class _UnreadableError(Exception):
    def __init__(self, line: int, path: FieldPath, cause: str, remedy: str) -> None:
        self.line = line
        self.problem = Problem(path, cause, remedy)


def read_documents(file: str, data: bytes, *, nulls: bool = False) -> tuple[list[Document], list[Finding]]:
    """Return the readable documents that are not empty, and what was wrong. `nulls` keeps null fields."""
    if len(data) > MAX_BYTES:
        cause = f"the file is larger than the limit of {MAX_BYTES // 2**20} MiB"
        return [], [Finding(file, 0, Problem((), cause, "split it, and keep data in a volume"))]
    reader = _Reader(file, nulls)
    # Files that were joined with `cat` each bring their own byte order mark.
    data = data.replace(b"\n" + codecs.BOM_UTF8, b"\n")
    try:
        for first_line, part in _split_json(data) or [(1, data)]:
            reader.read(part, first_line)
    except _UnreadableError as error:
        reader.findings.append(Finding(file, error.line, error.problem))
    return reader.documents, reader.findings


def read_embedded(holder: Document, path: FieldPath, text: str) -> tuple[list[Document], list[Finding]]:
    """Do as `read_documents` does, for YAML that stands as text at `path`, as in a ConfigMap."""
    field_line = holder.locate(Problem(path, "", "")).line
    first_line = holder.literal_blocks.get(holder.root + path)
    reader = _Reader(holder.file, nulls=False)
    try:
        reader.read(text.encode(errors="replace"), first_line or field_line)
    except _UnreadableError as error:
        reader.findings.append(Finding(holder.file, error.line, error.problem))
    documents = [replace(document, shown_root=path) for document in reader.documents]
    findings = [
        replace(finding, problem=replace(finding.problem, path=path + finding.problem.path))
        for finding in reader.findings
    ]
    if first_line is None:
        # The lines of quoted or folded text are not those of the file.
        documents = [replace(document, lines={(): field_line}) for document in documents]
        findings = [replace(finding, line=field_line) for finding in findings]
    return documents, findings


def _split_json(data: bytes) -> list[tuple[int, bytes]] | None:
    """Respell a stream of JSON objects as YAML, which has no surrogate pairs and needs separators."""
    data = data.removeprefix(codecs.BOM_UTF8)
    if not data.lstrip().startswith(b"{"):
        return None
    parts: list[tuple[int, bytes]] = []
    start = 0
    line = 1
    decoder = json.JSONDecoder()
    try:
        text = data.decode().rstrip()
        while start < len(text) and len(parts) <= MAX_DOCUMENTS:
            space = _JSON_SPACE.match(text, start)
            assert space
            _, end = decoder.raw_decode(text, space.end())
            part = text[start:end].replace("\t", " ")
            parts.append((line, _JSON_ESCAPE.sub(_join_surrogates, part).encode()))
            start = end
            line += part.count("\n")
    except (ValueError, RecursionError):
        return None
    return parts


def _join_surrogates(match: re.Match[str]) -> str:
    return str(json.loads(f'"{match[1]}"')) if match[1] else match[0]


@dataclass
class _Reader:
    """Builds values from the parser's events, so that a limit stops it before the work is done."""

    file: str
    nulls: bool
    documents: list[Document] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    _anchors: dict[str, _Node] = field(default_factory=dict)
    _events: Iterator[Any] = field(init=False)
    _first_line: int = 1
    _values: int = 0
    _characters: int = 0

    def read(self, data: bytes, first_line: int) -> None:
        self._first_line = first_line
        self._events = yaml.parse(data, Loader=yaml.CSafeLoader)
        try:
            for event in self._events:
                if isinstance(event, yaml.DocumentStartEvent):
                    self._anchors.clear()
                    self._keep(self._node(next(self._events), ()))
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error, data) from None
        except yaml.reader.ReaderError as error:
            line = first_line + data.count(b"\n", 0, error.position)
            cause = f"this is not YAML text: {error.reason}"
            raise _UnreadableError(line, (), cause, "save the file as UTF-8") from None

    def _syntax_error(self, error: yaml.MarkedYAMLError, data: bytes) -> _UnreadableError:
        index = error.problem_mark.line if error.problem_mark else 0
        if "nesting depth" in (error.problem or ""):
            # The parser reads ahead, and can meet its own limit before we meet ours.
            return _UnreadableError(index + self._first_line, (), TOO_DEEP, "flatten it")
        cause = f"broken YAML: {error.problem}"
        if error.context and error.context_mark and error.context_mark.line != index:
            cause += f" {error.context} that starts on line {error.context_mark.line + self._first_line}"
        lines = data.splitlines()[max(index - 1, 0) : index + 1]
        text = b"".join(lines[-1:])
        if re.match(rb"[ -]*\t", text):
            remedy = "indent with spaces, not tabs"
        elif "\N{NO-BREAK SPACE}".encode() in b"".join(lines):
            remedy = "this line or the one above holds a no-break space; retype its spaces"
        elif text.lstrip().startswith((b"```", b"//")):
            remedy = "remove this line; comments start with #"
        else:
            remedy = "check the indentation, quotes and brackets here and just above"
        return _UnreadableError(index + self._first_line, (), cause, remedy)

    def _keep(self, node: _Node) -> None:
        if len(self.documents) == MAX_DOCUMENTS:
            raise _UnreadableError(
                node.line, (), f"the file passes the limit of {MAX_DOCUMENTS:,} documents", "split it"
            )
        if node.value is not None:
            places = Document(self.file, None, {(): node.line})
            self.documents.append(replace(places, value=_plain(node, (), places, self.nulls)))

    def _node(self, event: Any, path: FieldPath) -> _Node:
        line = event.start_mark.line + self._first_line
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                cause = f"the alias *{event.anchor} names no earlier anchor in this document"
                raise _UnreadableError(line, path, cause, f"mark a value above it with &{event.anchor}")
            node = self._anchors[event.anchor]
            self._count(node, line, path)
            return node
        if (
            event.tag
            and event.tag not in _TEXT_TAGS
            and event.tag.removeprefix(_TAG_PREFIX) not in _PLAIN_TAGS
        ):
            raise _UnreadableError(line, path, f"the tag {quoted(event.tag)} is not supported", "remove it")
        values = self._values
        characters = self._characters
        if isinstance(event, yaml.ScalarEvent):
            is_text = event.tag in _TEXT_TAGS if event.tag else event.style
            node = _Node(event.value if is_text else scalars.resolve(event.value), line, 1, len(event.value))
            node.is_literal_block = event.style == "|"
            self._count(node, line, path)
        else:
            node = _Node(None, line, height=1)
            self._count(node, line, path)
            fill = self._fill_mapping if isinstance(event, yaml.MappingStartEvent) else self._fill_list
            fill(node, path)
            node.values = self._values - values
            node.characters = self._characters - characters
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _count(self, node: _Node, line: int, path: FieldPath) -> None:
        self._values += node.values
        self._characters += node.characters
        if len(path) + node.height > MAX_DEPTH:
            raise _UnreadableError(line, path[:6], TOO_DEEP, "flatten it")
        if self._values > MAX_VALUES or self._characters > MAX_CHARACTERS:
            cause = (
                f"with its aliases expanded, the file passes the limit of {MAX_VALUES:,} keys and values"
                f" or {MAX_CHARACTERS // 2**20} MiB"
            )
            raise _UnreadableError(line, path[:6], cause, "split the file, or use fewer aliases")

    def _fill_list(self, node: _Node, path: FieldPath) -> None:
        node.value = []
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            item = self._node(event, (*path, len(node.value)))
            node.value.append(item)
            node.height = max(node.height, item.height + 1)

    def _fill_mapping(self, node: _Node, path: FieldPath) -> None:
        own: dict[str, tuple[int, _Node]] = {}
        merged: dict[str, tuple[int, _Node]] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key_node = self._node(event, (*path, "?"))
            key = _key_text(key_node, path)
            line = key_node.line
            item = self._node(next(self._events), (*path, key))
            node.height = max(node.height, item.height + 1)
            if key == "<<" and not getattr(event, "style", None):
                merged = _merge_sources(item, line, path) | merged
            elif key in own:
                problem = Problem((*path, key), f"duplicate key, first set on line {own[key][0]}", "keep one")
                self.findings.append(Finding(self.file, line, problem))
            else:
                own[key] = (line, item)
        node.value = merged | own


def _key_text(key: _Node, path: FieldPath) -> str:
    if isinstance(key.value, dict | list):
        remedy = "fill in any {{ placeholder }}, or put it in quotes"
        raise _UnreadableError(key.line, path, "a key must be text, not a mapping or a list", remedy)
    return key.value if isinstance(key.value, str) else json.dumps(key.value)


def _merge_sources(sources: _Node, line: int, path: FieldPath) -> dict[str, tuple[int, _Node]]:
    """The fields that a YAML merge key (`<<`) brings. Of several sources, the first wins."""
    merged: dict[str, tuple[int, _Node]] = {}
    nodes = sources.value if isinstance(sources.value, list) else [sources]
    for source in reversed(nodes):
        if not isinstance(source.value, dict):
            raise _UnreadableError(line, path, "<< can only merge mappings", "give it the alias of a mapping")
        merged |= source.value
    return merged


def _plain(node: _Node, path: FieldPath, places: Document, nulls: bool) -> Any:
    """Turn a node into plain dicts and lists, and record each field's line in `places`."""
    lines = places.lines
    if node.is_literal_block:
        places.literal_blocks[path] = node.line + 1
    if isinstance(node.value, list):
        lines.update(((*path, index), item.line) for index, item in enumerate(node.value))
        return [_plain(item, (*path, index), places, nulls) for index, item in enumerate(node.value)]
    if isinstance(node.value, dict):
        lines.update(((*path, key), line) for key, (line, _) in node.value.items())
        # The API server takes a null field for an absent one.
        present = {key: item for key, (_, item) in node.value.items() if nulls or item.value is not None}
        return {key: _plain(item, (*path, key), places, nulls) for key, item in present.items()}
    return node.value
