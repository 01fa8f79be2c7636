"""The commands that only read files and print: check, render and manifests."""

import os
import re
import sys
from argparse import Namespace

import msgspec

from slipway.api.annotations import JOB_OPTIONS, PREFIX
from slipway.cli.console import note, printable, show_findings, show_json, show_objects
from slipway.errors import RejectedError, UserError, format_path, suggest
from slipway.kube.objects import Json
from slipway.planning.settings import OWN_IMAGE, Settings
from slipway.registry.bundle import Bundle, load
from slipway.registry.kinds import KINDS, definition_of
from slipway.serving.catalog import default_images


def settings_from(arguments: Namespace) -> Settings:
    return Settings(
        clean_pod_policy=arguments.clean_pod_policy,
        job_defaults=dict(map(_job_default, arguments.job_default)),
        cluster_domain=arguments.cluster_domain or os.environ.get("CUSTOM_CLUSTER_DOMAIN", ""),
        pytorch_init_image=arguments.pytorch_init_container_image,
        pytorch_init_tries=arguments.pytorch_init_container_max_tries,
        gang_scheduler=arguments.gang_scheduler_name,
        kubectl_image=arguments.mpi_kubectl_delivery_image,
        storage_image=arguments.storage_image or OWN_IMAGE,
        runtime_images=dict(map(_runtime_image, arguments.runtime_image)),
        ingress_domain=arguments.ingress_domain,
        ingress_class=arguments.ingress_class,
        creates_ingress=not arguments.disable_ingress_creation,
        gateway=arguments.gateway,
        url_scheme=arguments.url_scheme,
        profile_namespace=arguments.profile_namespace,
    )


def _job_default(option: str) -> tuple[str, str]:
    key, _, value = option.removeprefix(PREFIX).partition("=")
    known = {each.key.removeprefix(PREFIX): each for each in JOB_OPTIONS}
    if key not in known or not re.fullmatch(known[key].pattern, value):
        raise UserError(
            f"--job-default {option!r}: {known[key].remedy if key in known else suggest(key, known)}"
        )
    return known[key].key, value


def _runtime_image(option: str) -> tuple[str, str]:
    key, _, image = option.partition("=")
    if key not in default_images() or not image:
        raise UserError(f"--runtime-image {option!r}: write KEY=IMAGE; {suggest(key, default_images())}")
    return key, image


def load_valid(arguments: Namespace, *, needs_workload: bool = True) -> Bundle:
    bundle = load(arguments.files, arguments.namespace, arguments.runtime)
    if not bundle.valid:
        raise RejectedError(bundle.findings)
    show_findings(bundle.findings, sys.stderr)
    if not bundle.workloads and (
        needs_workload or not any(definition_of(each.value) for each in bundle.others)
    ):
        found = ", ".join(sorted({each.value["kind"] for each in bundle.others})) or "nothing"
        raise UserError(
            f"the files hold {found}, and none of the kinds that Slipway runs: {', '.join(KINDS)}"
        )
    return bundle


def check(arguments: Namespace) -> int:
    bundle = load(arguments.files, arguments.namespace, together=False)
    bundle.warn_references()
    if bundle.valid and not bundle.workloads and not bundle.others:
        raise UserError("the files hold no object")
    if arguments.output == "json":
        problems = [
            {
                "file": each.file,
                "line": each.line,
                "severity": "warning" if each.problem.warning else "error",
                "path": format_path(each.problem.path),
                "cause": each.problem.cause,
                "remedy": each.problem.remedy,
            }
            for each in bundle.findings
        ]
        show_json({"valid": bundle.valid, "problems": problems})
        return 0 if bundle.valid else 2
    show_findings(bundle.findings, sys.stderr)
    if not bundle.valid:
        return 2
    for document in (*(document for document, _ in bundle.workloads), *bundle.others):
        kind = document.value["kind"]
        metadata = document.value["metadata"]
        if definition_of(document.value):
            print(
                printable(
                    f"{document.file}: {kind} {metadata.get('name') or metadata['generateName']} is valid"
                )
            )
        elif kind not in ("ConfigMap", "Secret"):
            note(f"{document.file}: {kind} is not Slipway's; only its metadata was checked")
    return 0


def render(arguments: Namespace) -> int:
    bundle = load_valid(arguments, needs_workload=False)
    observed = bundle.observed(settings_from(arguments))
    foreseen = bundle.check_references(observed)
    if not all(each.problem.warning for each in foreseen):
        raise RejectedError(foreseen)
    show_findings(foreseen, sys.stderr)
    children: list[Json] = []
    for _, workload in bundle.workloads:
        kind = KINDS[workload.kind]
        if paused := kind.why_paused(workload):
            note(f"{workload.kind} {workload.metadata.name} gets nothing: {paused.cause}")
        # Only a server can give the owner its UID, and the output should be the same each time.
        metadata = msgspec.structs.replace(workload.metadata, uid="00000000-0000-0000-0000-000000000000")
        plan = kind.plan(msgspec.structs.replace(workload, metadata=metadata), observed)
        children += (each.build() for each in plan.children or () if each.build)
    show_objects(children, arguments.output)
    return 0
