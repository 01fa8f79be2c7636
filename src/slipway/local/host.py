"""What this machine offers to the pods of one `slipway run`."""

import base64
import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from slipway.errors import FieldPath, Problem, quoted
from slipway.kube.objects import CONFIG_MAP, SECRET, SERVICE, Json
from slipway.local.gpus import GpuLender, PodGpus
from slipway.local.ports import LOOPBACK
from slipway.local.sandbox import ContainerRuntime
from slipway.local.store import Store
from slipway.output.watcher import Watcher
from slipway.planning.plan import DesiredChild
from slipway.registry.file_lookup import FileLookup

DATA_KINDS = ("ConfigMap", "Secret")


@dataclass
class Host:
    """This machine, as the pods of one run see it: its folders, its cores, and the files' data."""

    store: Store
    # Private to this user, and removed when the run ends.
    scratch: Path
    lookup: FileLookup
    # Where a container runs unless it names a `workingDir` that exists here.
    folder: Path
    runtime: ContainerRuntime
    claims: Mapping[str, Path] = field(default_factory=dict)
    # The contents of ConfigMaps and Secrets, by kind, namespace and name.
    data: dict[tuple[str, str, str], dict[str, bytes]] = field(default_factory=dict)
    # The specs of the Services that plans have asked for, by namespace and name.
    services: dict[tuple[str, str], Json] = field(default_factory=dict)
    # How many pods each workload now wants, by its UID.
    demand: dict[str, int] = field(default_factory=dict)
    gpus: GpuLender = field(default_factory=GpuLender)
    _said: set[str] = field(default_factory=set)

    def say_once(self, note: str, watcher: Watcher) -> None:
        if note not in self._said:
            self._said.add(note)
            watcher.note(note)

    def add_data(self, manifests: Iterable[Json], namespace: str) -> None:
        """Make ConfigMaps and Secrets available to pods. `namespace` is for those that name none."""
        for manifest in manifests:
            metadata = manifest["metadata"]
            key = (manifest["kind"], metadata.get("namespace") or namespace, metadata.get("name", ""))
            self.data[key] = _decoded(manifest)

    def add_children(self, children: Iterable[DesiredChild], namespace: str) -> None:
        """Take in those of a plan's children that pods read, or find each other by."""
        for child in children:
            if not child.build:
                continue
            # A job's keys are made anew by each build, and running pods hold the first ones.
            is_new_secret = child.resource == SECRET and ("Secret", namespace, child.name) not in self.data
            if is_new_secret or child.resource == CONFIG_MAP:
                self.add_data([child.build()], namespace)
            elif child.resource == SERVICE and (namespace, child.name) not in self.services:
                self.services[namespace, child.name] = child.build()["spec"]

    @property
    def cores(self) -> int:
        if hasattr(os, "sched_getaffinity"):
            return len(os.sched_getaffinity(0))
        return os.cpu_count() or 1

    @property
    def cores_per_pod(self) -> int:
        pod_count = max(sum(self.demand.values()), 1)
        return max(self.cores // pod_count, 1)


def _decoded(manifest: Json) -> dict[str, bytes]:
    if manifest["kind"] == "Secret":
        encoded = manifest.get("data", {})
        plain = manifest.get("stringData", {})
    else:
        encoded = manifest.get("binaryData", {})
        plain = manifest.get("data", {})
    contents = {key: base64.b64decode(value) for key, value in encoded.items()}
    return contents | {key: value.encode() for key, value in plain.items()}


@dataclass
class PodContext:
    """One pod on the host. Whatever the pod asks for and cannot have is added to `problems`."""

    host: Host
    metadata: Json
    spec: Json
    problems: list[Problem] = field(default_factory=list)
    # A template that is only being checked holds none.
    gpus: PodGpus = field(default_factory=PodGpus)
    address: str = LOOPBACK

    def contents(self, kind: str, reference: Json, path: FieldPath) -> dict[str, bytes] | None:
        """All the entries of a ConfigMap or a Secret, or None if there is no such object."""
        name = reference.get("name") or reference.get("secretName", "")
        namespace = self.metadata["namespace"]
        found = self.host.data.get((kind, namespace, name))
        if found is None and not reference.get("optional"):
            cause = f"the files hold no {kind} {quoted(name)} in namespace {namespace}"
            self.problems.append(Problem(path, cause, "name its file too, or mark it `optional: true`"))
        return found

    def entry(self, kind: str, reference: Json, key: str, path: FieldPath) -> bytes | None:
        """One entry of a ConfigMap or a Secret, or None if it is missing."""
        contents = self.contents(kind, reference, path)
        if contents is not None and key not in contents and not reference.get("optional"):
            remedy = f"its keys are: {', '.join(contents) or 'none'}"
            self.problems.append(Problem(path, f"that {kind} has no key {quoted(key)}", remedy))
        return (contents or {}).get(key)
