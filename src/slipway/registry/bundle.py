"""Reads and checks the files that a command is given, and sorts their objects into ours and the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from itertools import chain, islice
from typing import IO

from slipway.api.run_annotations import ArchiveReference
from slipway.errors import MAX_PROBLEMS, Finding, Problem
from slipway.kube.limits import MAX_SPEC_VALUES, TOO_MANY_VALUES, count_values
from slipway.kube.objects import Json, Workload, to_json
from slipway.kube.validate import validate
from slipway.manifests.files import read_manifests
from slipway.manifests.reader import Document
from slipway.planning.observed import Observed
from slipway.planning.settings import Settings
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS, definition_of, kind_of, swap_runtime
from slipway.registry.object_checks import (
    as_stored,
    check_foreign,
    check_identity,
    part_to_validate,
    point_at_generate_name,
    schema_for,
)


@dataclass(frozen=True)
class Upload:
    """A packed folder that must be put in a bucket before the workloads start."""

    reference: ArchiveReference
    # Whoever uploads it closes it.
    file: IO[bytes]
    size: int
    # The job's, which may name the bucket's address and keys.
    variables: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Wrapped:
    """Another project's object, such as a Katib Experiment, and what its controller would create from it."""

    document: Document
    controller: str
    contents: "Bundle"

    @property
    def name(self) -> str:
        metadata = self.document.value["metadata"]
        return f"{self.document.value['kind']} {metadata.get('name') or metadata['generateName']}"

    @property
    def own_kinds(self) -> str:
        """The kinds of ours that it holds, as words. Empty if there is none."""
        documents = (*(document for document, _ in self.contents.workloads), *self.contents.others)
        return ", ".join(dict.fromkeys(each.value["kind"] for each in documents if definition_of(each.value)))


@dataclass
class Bundle:
    """The objects in a command's files, sorted into workloads and the rest, with the problems found."""

    # For objects that name none.
    namespace: str
    workloads: list[tuple[Document, Workload]] = field(default_factory=list)
    others: list[Document] = field(default_factory=list)
    # Those of `others` that hold further objects. See `wrappers/opening.py`.
    wrapped: list[Wrapped] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    # What the user should be told before it runs.
    notes: list[str] = field(default_factory=list)
    upload: Upload | None = None

    @property
    def valid(self) -> bool:
        return all(finding.problem.warning for finding in self.findings)

    def sort_findings(self) -> None:
        """Put them in the order of the files and their lines, and leave out those past the limit."""
        order = {file: index for index, file in enumerate(dict.fromkeys(each.file for each in self.findings))}
        if len(self.findings) > MAX_PROBLEMS and not self.valid:
            more = Problem((), f"there are more than {MAX_PROBLEMS} problems", "mend these, and check again")
            self.findings[MAX_PROBLEMS:] = [Finding(self.findings[MAX_PROBLEMS].file, 0, more)]
        self.findings.sort(key=lambda finding: (order[finding.file], finding.line))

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
    bundle.sort_findings()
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
    checked = validate(part_to_validate(manifest, kind), schema_for(manifest, kind))
    metadata = checked.value.get("metadata", {})
    workload = as_stored(checked.value, bundle.namespace) if kind else None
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
    own = kind.check(workload) if kind and workload else check_foreign(manifest, checked.value)
    problems = (
        point_at_generate_name(each, metadata) for each in chain(check_identity(metadata, namespace), own)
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
