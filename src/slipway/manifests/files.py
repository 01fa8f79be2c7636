"""Turns what the user names (files, folders, standard input) into single Kubernetes objects."""

import re
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from slipway.errors import Finding, Problem, suggest
from slipway.manifests import scalars
from slipway.manifests.reader import MAX_BYTES, MAX_CHARACTERS, Document, read_documents

SUFFIXES = (".yaml", ".yml", ".json")
_PARAMETER = re.compile(r"\$\{(\w+)\}|\$\{\{(\w+)\}\}")


def read_manifests(names: Sequence[str], base: Path = Path()) -> tuple[list[Document], list[Finding]]:
    """Return every object that has an `apiVersion` and a `kind`, and whatever else was wrong.

    Relative names begin at `base`, and findings give them as they were written.
    """
    return _separate([result for name in dict.fromkeys(names) for result in _read(name, base)])


def parse_manifests(name: str, data: bytes) -> tuple[list[Document], list[Finding]]:
    """Do as `read_manifests` does, for bytes that come from no file. `name` stands in the findings."""
    return _separate(list(_parse(name, data)))


def _separate(results: list[Document | Finding]) -> tuple[list[Document], list[Finding]]:
    documents = [result for result in results if isinstance(result, Document)]
    findings = [result for result in results if isinstance(result, Finding)]
    return documents, findings


def _read(name: str, base: Path) -> Iterator[Document | Finding]:
    try:
        if name == "-":
            name = "<stdin>"
            data = sys.stdin.buffer.read(MAX_BYTES + 1)
        elif (base / name).is_dir():
            yield from _read_folder(name, base)
            return
        else:
            with (base / name).open("rb") as file:
                data = file.read(MAX_BYTES + 1)
    except OSError as error:
        yield Finding(name, 0, Problem((), f"cannot be read: {error.strerror}", "check the path"))
        return
    yield from _parse(name, data)


def _parse(name: str, data: bytes) -> Iterator[Document | Finding]:
    documents, findings = read_documents(name, data)
    yield from findings
    for document in documents:
        yield from _unwrap(document)


def _read_folder(name: str, base: Path) -> Iterator[Document | Finding]:
    # Hidden files are editors' and macOS's own, whatever they end in.
    files = [
        file
        for file in sorted((base / name).iterdir())
        if file.suffix.lower() in SUFFIXES and not file.name.startswith(".") and not file.is_dir()
    ]
    if not files:
        yield Finding(name, 0, Problem((), f"holds no {', '.join(SUFFIXES)} file", "name a file in it"))
    for file in files:
        yield from _read(str(Path(name, file.name)), base)


def _unwrap(document: Document) -> Iterator[Document | Finding]:
    """Yield the object itself or, for a List or a Template, each object in it."""
    value = document.value
    if not isinstance(value, dict):
        remedy = "write a mapping with apiVersion, kind and metadata, and separate objects with ---"
        yield document.locate(Problem((), "this is not a Kubernetes object", remedy))
    elif missing := [key for key in ("apiVersion", "kind") if not isinstance(value.get(key), str)]:
        yield from (document.locate(_missing(key, value)) for key in missing)
    elif value["kind"].endswith("List") and (value["kind"] == "List" or "items" in value):
        yield from _unwrap_items(document, "items", value.get("items", []))
    elif value["kind"] == "Template" and value["apiVersion"] in ("template.openshift.io/v1", "v1"):
        yield from _unwrap_template(document)
    else:
        yield document


def _missing(key: str, value: dict[str, Any]) -> Problem:
    for other in value:
        if other != key and other.lower().replace("_", "") == key.lower():
            return Problem((other,), "unknown field", suggest(other, [key]))
    example = "kubeflow.org/v1" if key == "apiVersion" else "PyTorchJob"
    return Problem((key,), "is missing or is not text", f"add it, as in `{key}: {example}`")


def _unwrap_items(document: Document, key: str, items: Any) -> Iterator[Document | Finding]:
    if not isinstance(items, list):
        yield document.locate(Problem((key,), "must be a list of objects", "start each with a dash"))
        return
    for index, item in enumerate(items):
        yield from _unwrap(replace(document, value=item, root=(*document.root, key, index)))


def _unwrap_template(document: Document) -> Iterator[Document | Finding]:
    """Fill in an OpenShift Template's parameters from their own values."""
    values: dict[str, str] = {}
    parameters = document.value.get("parameters", [])
    if not isinstance(parameters, list):
        yield document.locate(Problem(("parameters",), "must be a list", "write `- name: NAME`"))
        parameters = []
    for index, parameter in enumerate(parameters):
        path = ("parameters", index)
        if not isinstance(parameter, dict) or not isinstance(parameter.get("name"), str):
            yield document.locate(Problem(path, "a parameter needs a name", "write `- name: NAME`"))
        elif not isinstance(parameter.get("value", ""), str):
            yield document.locate(Problem((*path, "value"), "must be text", "put it in quotes"))
        elif not parameter.get("value") and (parameter.get("required") or parameter.get("generate")):
            remedy = "give it one, or pipe the output of `oc process` to `slipway`"
            yield document.locate(Problem(path, f"the parameter {parameter['name']!r} has no value", remedy))
        else:
            values[parameter["name"]] = parameter.get("value", "")
    try:
        objects = _Filler(values).fill(document.value.get("objects", []))
    except OverflowError:
        cause = f"with its parameters filled in, the template passes {MAX_CHARACTERS // 2**20} MiB"
        yield document.locate(Problem(("parameters",), cause, "use shorter values"))
        return
    labels = document.value.get("labels")
    for result in _unwrap_items(document, "objects", objects):
        if isinstance(result, Document) and isinstance(labels, dict):
            metadata = result.value.get("metadata")
            if isinstance(metadata, dict) and isinstance(metadata.get("labels", {}), dict):
                metadata["labels"] = metadata.get("labels", {}) | _Filler(values).fill(labels)
        yield result


class _Filler:
    """Replaces ${NAME} and ${{NAME}} throughout a value. Raises OverflowError past the size limit."""

    def __init__(self, values: dict[str, str]) -> None:
        self._values = values
        self._room = MAX_CHARACTERS

    def fill(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {_PARAMETER.sub(self._look_up, key): self.fill(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.fill(item) for item in value]
        if not isinstance(value, str):
            return value
        text = _PARAMETER.sub(self._look_up, value)
        # ${{NAME}} is how a template writes a number or a boolean.
        whole = _PARAMETER.fullmatch(value)
        return scalars.resolve(text) if whole and whole[2] in self._values else text

    def _look_up(self, match: re.Match[str]) -> str:
        text = self._values.get(match[1] or match[2], match[0])
        self._room -= len(text)
        if self._room < 0:
            raise OverflowError
        return text
