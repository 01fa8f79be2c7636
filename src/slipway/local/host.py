"""What this machine offers to the pods of one `slipway run`."""

import base64
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from slipway.errors import FieldPath, Problem, quoted
from slipway.kube.objects import Json
from slipway.local.store import Store
from slipway.output.watcher import Watcher
from slipway.planning.plan import IDLE
from slipway.registry.file_lookup import FileLookup

DATA_KINDS = ("ConfigMap", "Secret")


@dataclass
class Host:
    store: Store
    # Private to this user, and removed when the run ends.
    scratch: Path
    lookup: FileLookup
    # Where a container runs unless it names a `workingDir` that exists here.
    folder: Path
    claims: Mapping[str, Path] = field(default_factory=dict)
    # Replaces the command of each pod's main container.
    command: Sequence[str] = ()
    # The contents of ConfigMaps and Secrets, by kind, namespace and name.
    data: dict[tuple[str, str, str], dict[str, bytes]] = field(default_factory=dict)
    # How many pods each workload now wants, by its UID.
    demand: dict[str, int] = field(default_factory=dict)
    _said: set[str] = field(default_factory=set)

    def say_once(self, note: str, watcher: Watcher) -> None:
        if note not in self._said:
            self._said.add(note)
            watcher.note(note)

    def with_command(self, spec: Json, main_containers: Collection[str]) -> Json:
        override = {"command": list(self.command)} if self.command else {}
        return spec | {
            "containers": [
                each | override if each["name"] in main_containers and each.get("command") != IDLE else each
                for each in spec["containers"]
            ]
        }

    def add_data(self, manifests: Iterable[Json], namespace: str) -> None:
        for manifest in manifests:
            metadata = manifest["metadata"]
            secret = manifest["kind"] == "Secret"
            encoded, plain = ("data", "stringData") if secret else ("binaryData", "data")
            contents = {key: base64.b64decode(value) for key, value in manifest.get(encoded, {}).items()}
            contents |= {key: value.encode() for key, value in manifest.get(plain, {}).items()}
            self.data[manifest["kind"], metadata.get("namespace") or namespace, metadata.get("name", "")] = (
                contents
            )

    @property
    def cores(self) -> int:
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

    @property
    def cores_per_pod(self) -> int:
        return max(self.cores // max(sum(self.demand.values()), 1), 1)


@dataclass
class PodContext:
    """One pod's view of the site. It gathers what the pod asks for in vain."""

    host: Host
    metadata: Json
    spec: Json
    problems: list[Problem] = field(default_factory=list)

    def contents(self, kind: str, reference: Json, path: FieldPath) -> dict[str, bytes] | None:
        name = reference.get("name") or reference.get("secretName", "")
        namespace = self.metadata["namespace"]
        found = self.host.data.get((kind, namespace, name))
        if found is None and not reference.get("optional"):
            cause = f"the files hold no {kind} {quoted(name)} in namespace {namespace}"
            self.problems.append(Problem(path, cause, "name its file too, or mark it `optional: true`"))
        return found

    def entry(self, kind: str, reference: Json, key: str, path: FieldPath) -> bytes | None:
        contents = self.contents(kind, reference, path)
        if contents is not None and key not in contents and not reference.get("optional"):
            remedy = f"its keys are: {', '.join(contents) or 'none'}"
            self.problems.append(Problem(path, f"that {kind} has no key {quoted(key)}", remedy))
        return (contents or {}).get(key)
