"""The commands that only read files and print: check, render and manifests."""

import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from datetime import UTC, datetime

import msgspec

from slipway.api.dump import dump_yaml
from slipway.api.objects import Json
from slipway.api.plan import Observed, Settings
from slipway.api.problems import RejectedError, UserError, format_path
from slipway.bundle import Bundle, load
from slipway.cli.console import note, printable, show_findings, show_json
from slipway.install import model
from slipway.kinds import KINDS


def settings_from(arguments: Namespace) -> Settings:
    return Settings(
        clean_pod_policy=arguments.clean_pod_policy,
        cluster_domain=arguments.cluster_domain or os.environ.get("CUSTOM_CLUSTER_DOMAIN", ""),
        pytorch_init_image=arguments.pytorch_init_container_image,
        pytorch_init_tries=arguments.pytorch_init_container_max_tries,
    )


def load_valid(arguments: Namespace) -> Bundle:
    bundle = load(arguments.files, arguments.namespace)
    if not bundle.valid:
        raise RejectedError(bundle.findings)
    show_findings(bundle.findings, sys.stderr)
    if not bundle.workloads:
        found = ", ".join(sorted({each.value["kind"] for each in bundle.others})) or "nothing"
        raise UserError(
            f"the files hold {found}, and none of the kinds that Slipway runs: {', '.join(KINDS)}"
        )
    return bundle


def check(arguments: Namespace) -> int:
    bundle = load(arguments.files, arguments.namespace)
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
    for document in bundle.others:
        if document.value["kind"] not in ("ConfigMap", "Secret"):
            note(f"{document.file}: {document.value['kind']} is not Slipway's; only its metadata was checked")
    for document, _ in bundle.workloads:
        metadata = document.value["metadata"]
        name = metadata.get("name") or metadata["generateName"]
        print(printable(f"{document.file}: {document.value['kind']} {name} is valid"))
    return 0


def render(arguments: Namespace) -> int:
    observed = Observed(datetime.now(UTC), settings=settings_from(arguments))
    children: list[Json] = []
    for _, workload in load_valid(arguments).workloads:
        kind = KINDS[workload.kind]
        if held := kind.held(workload):
            note(f"{workload.kind} {workload.metadata.name} gets nothing: {held.cause}")
        # Only a server can give the owner its UID, and the output should be the same each time.
        metadata = msgspec.structs.replace(workload.metadata, uid="00000000-0000-0000-0000-000000000000")
        plan = kind.plan(msgspec.structs.replace(workload, metadata=metadata), observed)
        children += (each.build() for each in plan.children or () if each.build)
    _show_objects(children, arguments.output)
    return 0


def manifests(arguments: Namespace) -> int:
    everything = model.installation(arguments.image or model.IMAGE, arguments.namespace or model.NAMESPACE)
    _show_objects(model.definitions() if arguments.crds else everything, arguments.output)
    return 0


def _show_objects(objects: Sequence[Json], output: str) -> None:
    if output == "json":
        show_json({"apiVersion": "v1", "kind": "List", "items": objects})
    else:
        sys.stdout.write(dump_yaml(objects))
