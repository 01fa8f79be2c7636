"""Reads and checks the files that a command is given, and sorts their objects into ours and the rest."""

import random
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain, islice
from typing import IO

import msgspec

from slipway.api.run_annotations import ArchiveReference
from slipway.errors import MAX_PROBLEMS, Finding, Problem, closest, quoted
from slipway.kube.limits import MAX_SPEC_VALUES, TOO_MANY_VALUES, count_values
from slipway.kube.objects import Json, Workload, to_json, whole_seconds
from slipway.kube.rules import check_label_name, check_metadata
from slipway.kube.schema import Schema, kubernetes_schema
from slipway.kube.validate import validate
from slipway.manifests.files import read_manifests
from slipway.manifests.reader import Document
from slipway.planning.kind import Definition
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import DEFINITIONS, KINDS, definition_of, kind_of, swap_runtime

# The API server's own alphabet and lengths for `generateName`.
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"
_SUFFIX_LENGTH = 5
_MAX_PREFIX_LENGTH = 58
_DATA_KEY = re.compile(r"(?!\.\.|\.$)[-.\w]{1,253}", re.ASCII)


@dataclass(frozen=True)
class Upload:
    """A packed folder that must be put in a bucket before the workloads start."""

    reference: ArchiveReference
    # Whoever uploads it closes it.
    file: IO[bytes]
    size: int
    # The job's, which may name the bucket's address and keys.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass
class Bundle:
    """The objects in a command's files, sorted into workloads and the rest, with the problems found."""

    # For objects that name none.
    namespace: str
    workloads: list[tuple[Document, Workload]] = field(default_factory=list)
    others: list[Document] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # What the user should be told before it runs.
    notes: list[str] = field(default_factory=list)
    upload: Upload | None = None

    @property
    def valid(self) -> bool:
        return all(finding.problem.warning for finding in self.findings)

    def services(self) -> list[Json]:
        """The manifests of the workloads that serve, which a graph may refer to."""
        return [to_json(workload) for _, workload in self.workloads if KINDS[workload.kind].long_running]

    def observed(self, settings: Settings) -> Observed:
        """What a planner would see if there were nothing but these files."""
        manifests = [document.value for document in self.others]
        lookup = FileLookup([*manifests, *self.services()], self.namespace, settings)
        return Observed(datetime.now(UTC), lookup, settings=settings)

    def check_references(self, observed: Observed) -> list[Finding]:
        """Check each workload against the objects that it refers to, such as its runtime."""
        return [
            document.locate(problem)
            for document, workload in self.workloads
            for problem in KINDS[workload.kind].check_references(workload, observed)
        ]

    def reference_warnings(self, settings: Settings) -> list[Finding]:
        """The warnings of `check_references`, which hold whatever else exists where the files are to run."""
        return [
            finding for finding in self.check_references(self.observed(settings)) if finding.problem.warning
        ]

    def warn_references(self) -> None:
        """Add problems with references as warnings only: a cluster may hold what the files lack."""
        if not self.valid:
            return
        for finding in self.check_references(self.observed(Settings())):
            self.findings.append(replace(finding, problem=replace(finding.problem, warning=True)))


def load(
    files: Sequence[str], namespace: str | None, runtime: str | None = None, *, together: bool = True
) -> Bundle:
    """Read and check files.

    `namespace` is one that the user insisted on: as with kubectl, an object may not name another.
    Files that are not to be run `together` may be alternatives, and use the same names.
    """
    return gather(*read_manifests(files), namespace, runtime, together=together)


def gather(
    documents: Sequence[Document],
    findings: list[Finding],
    namespace: str | None,
    runtime: str | None = None,
    *,
    together: bool = True,
) -> Bundle:
    """Like `load`, for documents that have been parsed already. `findings` are the parser's."""
    bundle = Bundle(namespace or "default", findings=findings)
    seen: dict[tuple[str, ...], Finding] = {}
    for document in documents:
        if len(bundle.findings) > MAX_PROBLEMS and not bundle.valid:
            break
        if runtime:
            swap_runtime(document.value, runtime)
        # Names must be unique within a scope: all the files, or each file by itself.
        scope = "" if together else document.file
        problems = islice(_add(bundle, document, namespace, seen, scope), MAX_PROBLEMS + 1)
        bundle.findings += map(document.locate, problems)
    order = {file: index for index, file in enumerate(dict.fromkeys(each.file for each in bundle.findings))}
    if len(bundle.findings) > MAX_PROBLEMS and not bundle.valid:
        more = Problem((), f"there are more than {MAX_PROBLEMS} problems", "mend these, and check again")
        bundle.findings[MAX_PROBLEMS:] = [Finding(bundle.findings[MAX_PROBLEMS].file, 0, more)]
    bundle.findings.sort(key=lambda finding: (order[finding.file], finding.line))
    return bundle


def _add(
    bundle: Bundle,
    document: Document,
    namespace: str | None,
    seen: dict[tuple[str, ...], Finding],
    scope: str,
) -> Iterator[Problem]:
    """Put one document into the bundle, and yield its problems."""
    manifest = document.value
    kind = definition_of(document.value)
    checked = validate(_part_to_validate(manifest, kind), _schema(manifest, kind))
    metadata = checked.value.get("metadata", {})
    workload = _workload(checked.value, bundle.namespace) if kind else None
    if workload and kind_of(manifest):
        bundle.workloads.append((document, workload))
    else:
        bundle.others.append(document)
    yield from checked.problems
    if kind and count_values(manifest.get("spec")) > MAX_SPEC_VALUES:
        yield Problem(("spec",), TOO_MANY_VALUES, "keep data in a ConfigMap or a volume")
        return
    if name := metadata.get("name"):
        identity = (
            scope,
            manifest["apiVersion"],
            manifest["kind"],
            metadata.get("namespace") or bundle.namespace,
            name,
        )
        if first := seen.get(identity):
            yield Problem(first.problem.path, f"is already used at {first.file}:{first.line}", "rename one")
        seen.setdefault(identity, document.locate(Problem(("metadata", "name"), "", "")))
    own = kind.check(workload) if kind and workload else _check_foreign(manifest, checked.value)
    problems = (
        _point_at_generate_name(each, metadata) for each in chain(_check_identity(metadata, namespace), own)
    )
    # Errors first, so that no number of warnings can hide one.
    warnings = list(checked.warnings)
    for problem in problems:
        if checked.explains(problem):
            continue
        if not problem.warning:
            yield problem
        elif len(warnings) <= MAX_PROBLEMS:
            warnings.append(problem)
    yield from warnings


def _part_to_validate(manifest: Json, kind: Definition | None) -> Json:
    if kind:
        # An exported object carries the status of its last run.
        return {key: value for key, value in manifest.items() if key != "status"}
    if _is_data(manifest):
        return manifest
    return {key: manifest[key] for key in manifest.keys() & {"metadata"}}


def _schema(manifest: Json, kind: Definition | None) -> Schema:
    if kind:
        return kind.schema()
    if _is_data(manifest):
        return kubernetes_schema(manifest["kind"]) | {"required": ["metadata"]}
    return {
        "type": "object",
        "properties": {"metadata": kubernetes_schema("ObjectMeta")},
        "required": ["metadata"],
    }


def _is_data(manifest: Json) -> bool:
    """Whether it is a ConfigMap or a Secret, which we read ourselves when there is no cluster."""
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
    """Check an object of a kind that is not ours, above all for being one of ours that is misspelt."""
    api_version = manifest["apiVersion"]
    name = manifest["kind"]
    # Argo CD has an Application too.
    ours = {
        kind
        for kind, definition in DEFINITIONS.items()
        if kind != "Application" or api_version.startswith(definition.resource.group)
    }
    meant = closest(name, ours, cutoff=0.85)
    if meant and meant == name:
        expected = DEFINITIONS[name].resource.api_version
        yield Problem(
            ("apiVersion",),
            f"Slipway runs {name} as {expected}, not {quoted(api_version)}",
            f"write {expected}",
        )
    elif meant and DEFINITIONS[meant].resource.is_named_by(api_version):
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
        "name": written.get("name") or written.get("generateName", "x")[:_MAX_PREFIX_LENGTH] + suffix,
        "namespace": written.get("namespace") or namespace,
        "uid": str(uuid.uuid4()),
        "generation": 1,
        "creationTimestamp": whole_seconds(datetime.now(UTC)),
    }
    return msgspec.convert(manifest | {"metadata": metadata}, Workload)


def _point_at_generate_name(problem: Problem, metadata: Json) -> Problem:
    if problem.path == ("metadata", "name") and not metadata.get("name") and metadata.get("generateName"):
        return Problem(("metadata", "generateName"), problem.cause, problem.remedy)
    return problem
