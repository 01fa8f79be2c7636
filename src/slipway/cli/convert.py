"""`slipway convert`."""

import sys
from argparse import Namespace
from collections import Counter

from slipway.api.annotations import AFTER
from slipway.cli.console import show_findings, show_objects
from slipway.errors import Finding, RejectedError, UserError
from slipway.kube.objects import Json
from slipway.registry.bundle import load
from slipway.registry.kinds import KINDS
from slipway.training.convert import Conversion
from slipway.training.kubeflow.kind import KubeflowKind


def convert(arguments: Namespace) -> int:
    bundle = load(arguments.files, arguments.namespace)
    if not bundle.valid:
        raise RejectedError(bundle.findings)
    jobs = dict[int, list[Json]]()
    lost = list[Finding]()
    for document, workload in bundle.workloads:
        if isinstance(kind := KINDS[workload.kind], KubeflowKind):
            conversion = Conversion(kind.job(workload), document.value["metadata"])
            jobs[id(document)] = conversion.manifests
            lost += map(document.locate, conversion.problems)
    if not jobs:
        raise UserError("the files hold no job of the group kubeflow.org, such as a PyTorchJob")
    converted = {
        f"{each.kind}/{each.metadata.name}" for document, each in bundle.workloads if id(document) in jobs
    }
    documents = [*bundle.others, *(document for document, _ in bundle.workloads)]
    results = [each for document in documents for each in jobs.get(id(document), [document.value])]
    names = Counter(
        (each["kind"], each["metadata"].get("namespace") or bundle.namespace, each["metadata"].get("name"))
        for each in results
    )
    for (kind_name, _, name), count in names.items():
        if name and count > 1:
            raise UserError(f"the result would hold {count} of {kind_name} {name}; rename one of the jobs")
    for manifest in results:
        annotations = manifest["metadata"].get("annotations", {})
        if annotations.get(AFTER.key) in converted:
            annotations[AFTER.key] = f"TrainJob/{annotations[AFTER.key].partition('/')[2]}"
    show_findings(lost, sys.stderr)
    show_objects(results, arguments.output)
    return 0
