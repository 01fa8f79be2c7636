"""The commands that only read files and print: `slipway check` and `slipway render`."""

import sys
from dataclasses import dataclass

import msgspec

from slipway.api.run_annotations import ARCHIVE_TYPE
from slipway.cli.console import note, printable, show_findings, show_json, show_objects
from slipway.cli.options import FileOptions
from slipway.cli.request import RequestOptions, prepare_aloud, request_from
from slipway.cli.settings import SettingsFlags, settings_from
from slipway.errors import RejectedError, UserError, format_path
from slipway.kube.objects import Json
from slipway.planning.settings import Settings
from slipway.registry.bundle import Bundle, load
from slipway.registry.kinds import KINDS, definition_of
from slipway.registry.wrappers.opening import beside, open_wrappers
from slipway.submission.attachments import is_attached


@dataclass(frozen=True)
class RenderOptions(RequestOptions, SettingsFlags):
    """The arguments of `slipway render`: what `run` takes, and the operator's settings to render it with."""


def check(options: FileOptions) -> int:
    bundle = load(options.files, options.namespace, together=False)
    open_wrappers(bundle)
    bundle.warn_references()
    if bundle.valid and not bundle.workloads and not bundle.others:
        raise UserError("the files hold no object")
    if options.output == "json":
        problems = [
            {
                "file": finding.file,
                "line": finding.line,
                "severity": "warning" if finding.problem.warning else "error",
                "path": format_path(finding.problem.path),
                "cause": finding.problem.cause,
                "remedy": finding.problem.remedy,
            }
            for finding in bundle.findings
        ]
        show_json({"valid": bundle.valid, "problems": problems})
        return 0 if bundle.valid else 2
    show_findings(bundle.findings, sys.stderr)
    if not bundle.valid:
        return 2
    wrapped_by_document = {id(wrapped.document): wrapped for wrapped in bundle.wrapped if wrapped.own_kinds}
    for document in (*(document for document, _ in bundle.workloads), *bundle.others):
        kind = document.value["kind"]
        metadata = document.value["metadata"]
        if definition_of(document.value):
            name = metadata.get("name") or metadata["generateName"]
            print(printable(f"{document.file}: {kind} {name} is valid"))
        elif wrapped := wrapped_by_document.get(id(document)):
            print(printable(f"{document.file}: the {wrapped.own_kinds} in {wrapped.name} is valid"))
        elif any(each.document is document for each in bundle.wrapped):
            note(f"{document.file}: what this {kind} holds is not Slipway's; only its metadata was checked")
        elif kind not in ("ConfigMap", "Secret"):
            note(f"{document.file}: {kind} is not Slipway's; only its metadata was checked")
    return 0


def render(options: RenderOptions) -> int:
    request = request_from(options, cluster=True)
    bundle = prepare_aloud(request)
    if request.shapes_manifests:
        show_findings(bundle.reference_warnings(settings_from(options)), sys.stderr)
        show_objects(as_submitted(bundle), options.output)
        return 0
    children = _children(bundle, settings_from(options))
    for wrapped in bundle.wrapped:
        if wrapped.contents.workloads:
            subject = f"the {wrapped.own_kinds} in {wrapped.name}"
            note(f"showing what {subject} gets, less what {wrapped.controller} adds")
            children += _children(beside(wrapped.contents, bundle), settings_from(options))
    show_objects(children, options.output)
    return 0


def _children(bundle: Bundle, settings: Settings) -> list[Json]:
    observed = bundle.observed(settings)
    findings = bundle.check_references(observed)
    if not all(finding.problem.warning for finding in findings):
        raise RejectedError(findings)
    show_findings(findings, sys.stderr)
    children: list[Json] = []
    for _, workload in bundle.workloads:
        kind = KINDS[workload.kind]
        if paused := kind.why_paused(workload):
            note(f"{workload.kind} {workload.metadata.name} gets nothing: {paused.cause}")
        # Only a server can give the owner its UID, and the output should be the same each time.
        metadata = msgspec.structs.replace(workload.metadata, uid="00000000-0000-0000-0000-000000000000")
        plan = kind.plan(msgspec.structs.replace(workload, metadata=metadata), observed)
        children += (child.build() for child in plan.children or () if child.build)
    return children


def as_submitted(bundle: Bundle) -> list[Json]:
    """The manifests that `run --cluster` would send, less those that belong on no screen and in no log."""
    shown = []
    for manifest in (document.value for document in bundle.others):
        is_archive = manifest.get("type") == ARCHIVE_TYPE
        if not is_attached(manifest) or (is_archive and not sys.stdout.isatty()):
            shown.append(manifest)
        elif is_archive:
            note(f"the Secret {manifest['metadata']['name']} holds the folder; redirect the output to get it")
        else:
            note(f"the Secret {manifest['metadata']['name']} is not printed; `run` would create it")
    if bundle.upload:
        bundle.upload.file.close()
        note(f"nothing was uploaded; `run` would put the folder at {bundle.upload.reference}")
    return [*shown, *(document.value for document, _ in bundle.workloads)]
