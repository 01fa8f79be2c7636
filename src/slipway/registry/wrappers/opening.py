"""Finds the wrappers in a bundle, and checks what they hold as if it stood in the files by itself."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

from slipway.errors import MAX_PROBLEMS, Finding, Problem, closest, quoted
from slipway.kube.objects import Json
from slipway.kube.validate import validate
from slipway.manifests.reader import MAX_BYTES, Document
from slipway.planning.settings import Settings
from slipway.registry.bundle import Bundle, Wrapped, gather
from slipway.registry.wrappers.app_wrapper import APP_WRAPPER, AppWrapper, is_app_wrapper
from slipway.registry.wrappers.experiment import EXPERIMENT, Experiment, is_experiment
from slipway.registry.wrappers.wrapper import ANY_MAPPING, TEXT, Wrapper, having

_NAMED = having("metadata", metadata=having(name=TEXT, generateName=TEXT, namespace=TEXT), data=ANY_MAPPING)
# Many experiments may name one large template, so the limit of a file does not bound the work.
_TOO_MUCH = Problem(
    (), f"the wrapped objects pass the limit of {MAX_BYTES // 2**20} MiB here", "check fewer files at once"
)


def open_wrappers(bundle: Bundle) -> None:
    """Fill `bundle.wrapped`, and add to its findings."""
    bundle.findings += filter(None, map(_misspelt_kind, bundle.others))
    bundle.findings += filter(None, map(_other_version, bundle.others))
    room = MAX_BYTES
    for document, wrapper in _wrappers(bundle):
        found: list[Finding] = []
        for number, documents in enumerate(wrapper.contents()):
            contents = gather(documents, [], None)
            contents.namespace = bundle.namespace
            found += map(wrapper.restate, contents.findings)
            if number == 0:
                bundle.wrapped.append(Wrapped(document, wrapper.controller, contents))
            if number == 0 and contents.valid and bundle.valid:
                found += islice(_check_in_context(wrapper, beside(contents, bundle)), MAX_PROBLEMS)
        bundle.findings += _without_repeats([*wrapper.findings, *found], bundle.findings)
        room -= wrapper.characters_read
        if room < 0:
            bundle.findings.append(document.locate(_TOO_MUCH))
            break
        if len(bundle.findings) > MAX_PROBLEMS and not bundle.valid:
            break
    bundle.sort_findings()


def beside(contents: Bundle, bundle: Bundle) -> Bundle:
    """A wrapper's contents, with the other objects of the files, to which they may refer."""
    return replace(contents, others=[*bundle.others, *contents.others])


def _wrappers(bundle: Bundle) -> Iterator[tuple[Document, Wrapper]]:
    """One with faulty metadata is passed over, since that is reported already."""
    config_maps = {}
    for document in bundle.others:
        manifest = document.value
        if (manifest["apiVersion"], manifest["kind"]) == ("v1", "ConfigMap") and _is_named(manifest):
            metadata = manifest["metadata"]
            config_maps[metadata.get("namespace", ""), metadata.get("name", "")] = document
    for document in bundle.others:
        if is_app_wrapper(document.value) and _is_named(document.value):
            yield document, AppWrapper(document)
        elif is_experiment(document.value) and _is_named(document.value):
            yield document, Experiment(document, bundle.namespace, config_maps)


def _misspelt_kind(document: Document) -> Finding | None:
    """It would otherwise pass as an object that is none of our business."""
    written = document.value["kind"]
    for api_version, kind in (APP_WRAPPER, EXPERIMENT):
        if document.value["apiVersion"] == api_version and written != kind and closest(written, [kind], 0.85):
            problem = Problem(("kind",), f"there is no kind {quoted(written)}", f"did you mean {kind!r}?")
            return document.locate(problem)
    return None


def _other_version(document: Document) -> Finding | None:
    """Only a warning, since an old controller may serve that version."""
    written = document.value["apiVersion"]
    for api_version, kind in (APP_WRAPPER, EXPERIMENT):
        is_of_its_group = written.partition("/")[0] == api_version.partition("/")[0]
        if document.value["kind"] == kind and is_of_its_group and written != api_version:
            cause = f"is {quoted(written)}, so what this {kind} holds was not checked"
            return document.locate(Problem(("apiVersion",), cause, f"write {api_version}", warning=True))
    return None


def _is_named(manifest: Json) -> bool:
    if validate(manifest, _NAMED).problems:
        return False
    return bool(manifest["metadata"].get("name") or manifest["metadata"].get("generateName"))


def _check_in_context(wrapper: Wrapper, contents: Bundle) -> Iterator[Finding]:
    observed = contents.observed(Settings())
    for document, workload in contents.workloads:
        alone = replace(contents, workloads=[(document, workload)])
        findings = alone.check_references(observed)
        # Only warnings, since a cluster may hold what the files lack.
        for finding in map(wrapper.restate, findings):
            yield replace(finding, problem=replace(finding.problem, warning=True))
        if all(finding.problem.warning for finding in findings):
            yield from wrapper.check(document, workload, observed)


def _without_repeats(findings: list[Finding], known: list[Finding]) -> list[Finding]:
    """A fault that several sets of values show, or several experiments share, is reported once."""
    seen = set(known)
    return [finding for finding in dict.fromkeys(findings) if finding not in seen]
