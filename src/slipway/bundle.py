"""Reads and checks the files that a command is given, and sorts their objects into ours and the rest."""

import random
import re
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime

import msgspec

from slipway.api.documents import Document
from slipway.api.manifests import read_manifests
from slipway.api.objects import Json, Workload, whole_seconds
from slipway.api.plan import Definition
from slipway.api.problems import Finding, Problem, closest, quoted
from slipway.api.rules import check_label_name, check_metadata
from slipway.api.schema import Schema, kubernetes_schema
from slipway.api.services import INFERENCE_SERVICE
from slipway.api.validate import validate
from slipway.kinds import DEFINITIONS, definition_of, kind_of
from slipway.serving.service import swap_runtime

# The API server's own alphabet and lengths for `generateName`.
_SUFFIX_LETTERS, _SUFFIX_LENGTH, _LONGEST_PREFIX = "bcdfghjklmnpqrstvwxz2456789", 5, 58
_DATA_KEY = re.compile(r"(?!\.\.|\.$)[-.\w]{1,253}", re.ASCII)


@dataclass
class Bundle:
    # For objects that name none.
    namespace: str
    workloads: list[tuple[Document, Workload]] = field(default_factory=list)
    others: list[Document] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def valid(self) -> bool:
        return all(finding.problem.warning for finding in self.findings)


def load(
    files: Sequence[str], namespace: str | None, runtime: str | None = None, *, together: bool = True
) -> Bundle:
    """`namespace` is one that the user insisted on: as with kubectl, an object may not name another.

    Files that are not to be run `together` may be alternatives, and use the same names.
    """
    documents, findings = read_manifests(files)
    bundle = Bundle(namespace or "default", findings=findings)
    seen: dict[tuple[str, ...], Finding] = {}
    for document in documents:
        if runtime and document.value["kind"] == INFERENCE_SERVICE.kind:
            swap_runtime(document.value, runtime)
        kind = definition_of(document.value)
        checked = validate(_body(document.value, kind), _schema(document.value, kind))
        metadata = checked.value.get("metadata", {})
        problems = list(_check_identity(metadata, namespace))
        if kind:
            workload = _workload(checked.value, bundle.namespace)
            problems += (_blame_prefix(each, metadata) for each in kind.check(workload))
        else:
            problems += _check_foreign(document.value, checked.value)
        if kind_of(document.value):
            bundle.workloads.append((document, workload))
        else:
            bundle.others.append(document)
        if name := metadata.get("name"):
            identity = (
                "" if together else document.file,
                document.value["apiVersion"],
                document.value["kind"],
                metadata.get("namespace") or bundle.namespace,
                name,
            )
            if first := seen.get(identity):
                problems.append(
                    Problem(first.problem.path, f"is already used at {first.file}:{first.line}", "rename one")
                )
            seen.setdefault(identity, document.locate(Problem(("metadata", "name"), "", "")))
        bundle.findings += map(
            document.locate, checked.problems + [each for each in problems if not checked.explains(each)]
        )
    order = {file: index for index, file in enumerate(dict.fromkeys(each.file for each in bundle.findings))}
    bundle.findings.sort(key=lambda finding: (order[finding.file], finding.line))
    return bundle


def _body(manifest: Json, kind: Definition | None) -> Json:
    if kind:
        # An exported object carries the status of its last run.
        return {key: value for key, value in manifest.items() if key != "status"}
    return manifest if _is_data(manifest) else {key: manifest[key] for key in manifest.keys() & {"metadata"}}


def _schema(manifest: Json, kind: Definition | None) -> Schema:
    if kind:
        return kind.schema()
    only_metadata = {"type": "object", "properties": {"metadata": kubernetes_schema("ObjectMeta")}}
    return (kubernetes_schema(manifest["kind"]) if _is_data(manifest) else only_metadata) | {
        "required": ["metadata"]
    }


def _is_data(manifest: Json) -> bool:
    """We read these ourselves when there is no cluster."""
    return manifest["apiVersion"] == "v1" and manifest["kind"] in ("ConfigMap", "Secret")


def _check_identity(metadata: Json, namespace: str | None) -> Iterator[Problem]:
    if not metadata.get("name") and not metadata.get("generateName"):
        yield Problem(
            ("metadata", "name"), "is required", "add `name`, or `generateName` for a fresh one each time"
        )
    if written := metadata.get("namespace"):
        yield from check_label_name(written, ("metadata", "namespace"))
        if namespace and written != namespace:
            yield Problem(
                ("metadata", "namespace"), f"is {quoted(written)}, but -n says {namespace!r}", "remove one"
            )
    yield from check_metadata(metadata, ("metadata",))


def _check_foreign(manifest: Json, checked: Json) -> Iterator[Problem]:
    """Other kinds are none of our business, unless one is ours with a slip of the pen."""
    api_version, name = manifest["apiVersion"], manifest["kind"]
    if (meant := closest(name, DEFINITIONS, cutoff=0.85)) and meant == name:
        expected = DEFINITIONS[name].resource.api_version
        yield Problem(
            ("apiVersion",),
            f"Slipway runs {name} as {expected}, not {quoted(api_version)}",
            f"write {expected}",
        )
    elif meant and DEFINITIONS[meant].resource.api_version == api_version:
        yield Problem(("kind",), f"there is no kind {quoted(name)}", f"did you mean {meant!r}?")
    for group in ("data", "binaryData", "stringData"):
        for key in checked.get(group, ()):
            if not _DATA_KEY.fullmatch(key):
                yield Problem(
                    (group, key), "is not a valid key", "use letters, digits, dashes, dots and underscores"
                )


def _workload(manifest: Json, namespace: str) -> Workload:
    """The object as the API server would store it."""
    written = manifest.get("metadata", {})
    suffix = "".join(random.choices(_SUFFIX_LETTERS, k=_SUFFIX_LENGTH))
    metadata = {key: written[key] for key in written.keys() & {"labels", "annotations"}} | {
        "name": written.get("name") or written.get("generateName", "x")[:_LONGEST_PREFIX] + suffix,
        "namespace": written.get("namespace") or namespace,
        "uid": str(uuid.uuid4()),
        "generation": 1,
        "creationTimestamp": whole_seconds(datetime.now(UTC)),
    }
    return msgspec.convert(manifest | {"metadata": metadata}, Workload)


def _blame_prefix(problem: Problem, metadata: Json) -> Problem:
    if problem.path == ("metadata", "name") and not metadata.get("name"):
        return Problem(("metadata", "generateName"), problem.cause, problem.remedy)
    return problem
