"""`slipway convert`: rewrites Kubeflow v1 jobs as TrainJobs, and passes other objects through."""

import sys
from collections import Counter
from collections.abc import Collection, Sequence

from slipway.api.annotations import AFTER
from slipway.cli.console import show_findings, show_objects
from slipway.cli.options import FileOptions
from slipway.errors import Finding, RejectedError, UserError
from slipway.kube.objects import Json
from slipway.registry.bundle import load
from slipway.registry.kinds import KINDS
from slipway.training.convert import Conversion
from slipway.training.kubeflow.kind import KubeflowKind


def convert(options: FileOptions) -> int:
    bundle = load(options.files, options.namespace)
    if not bundle.valid:
        raise RejectedError(bundle.findings)
    results = [document.value for document in bundle.others]
    converted_jobs = set[str]()
    findings = list[Finding]()
    for document, workload in bundle.workloads:
        kind = KINDS[workload.kind]
        if isinstance(kind, KubeflowKind):
            conversion = Conversion(kind.job(workload), document.value["metadata"])
            results += conversion.manifests
            converted_jobs.add(f"{workload.kind}/{workload.metadata.name}")
            findings += map(document.locate, conversion.problems)
        else:
            results.append(document.value)
    if not converted_jobs:
        raise UserError("the files hold no job of the group kubeflow.org, such as a PyTorchJob")
    _check_names_differ(results, bundle.namespace)
    _rename_predecessors(results, converted_jobs)
    show_findings(findings, sys.stderr)
    show_objects(results, options.output)
    return 0


def _check_names_differ(manifests: Sequence[Json], default_namespace: str) -> None:
    """Jobs of different kinds may share a name, but cannot once they are all TrainJobs."""
    counts = Counter[tuple[str, str, str | None]]()
    for manifest in manifests:
        metadata = manifest["metadata"]
        counts[manifest["kind"], metadata.get("namespace") or default_namespace, metadata.get("name")] += 1
    for (kind, _, name), count in counts.items():
        if name and count > 1:
            raise UserError(f"the result would hold {count} of {kind} {name}; rename one of the jobs")


def _rename_predecessors(manifests: Sequence[Json], converted_jobs: Collection[str]) -> None:
    """Whatever came after a converted job now comes after its TrainJob."""
    for manifest in manifests:
        annotations = manifest["metadata"].get("annotations", {})
        if annotations.get(AFTER.key) in converted_jobs:
            name = annotations[AFTER.key].partition("/")[2]
            annotations[AFTER.key] = f"TrainJob/{name}"
