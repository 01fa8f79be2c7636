"""Folders with files in them, and the pods that their requests lead to."""

import json

from slipway.planning.settings import Settings
from slipway.registry.kinds import KINDS
from slipway.submission.prepare import prepare
from slipway.submission.request import RunRequest
from tests.unit.world import World


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def bundle_of(folder, *manifests, cluster=True, **flags):
    if manifests:
        write(folder, {"job.yaml": "\n---\n".join(map(json.dumps, manifests))})
        flags["files"] = ["job.yaml"]
    return prepare(RunRequest(folder=folder, cluster=cluster, **flags))


def manifest_of(bundle):
    ((document, _),) = bundle.workloads
    return document.value


def world_of(bundle, **settings):
    world = World(manifest_of(bundle), **settings)
    world.others += [document.value for document in bundle.others]
    world.settle()
    return world


def pods_of(bundle, **settings):
    """The spec of every pod, even of one that waits for another."""
    ((_, workload),) = bundle.workloads
    plan = KINDS[workload.kind].plan(workload, bundle.observed(Settings(**settings)))
    children = [child.build() for child in plan.children if child.build]
    return {child["metadata"]["name"]: child["spec"] for child in children if child["kind"] == "Pod"}
