"""Makes the TrainJob that runs a command. overrides.py then gives it the command, image and variables."""

import posixpath
import re
import unicodedata
from pathlib import PurePosixPath
from typing import NamedTuple

from slipway.api.annotations import RESTART
from slipway.api.kubeflow import KUEUE_LABEL
from slipway.api.run_annotations import RETRIES, RUN_MANAGER
from slipway.api.trainer import NODE, TRAIN_JOB, TRAINING_RUNTIME
from slipway.errors import UserError, quoted
from slipway.kube.objects import Json
from slipway.kube.quantities import QUANTITY, parse_quantity
from slipway.planning.archives import WORKDIR_PATH
from slipway.submission.request import RunRequest

DEFAULT_RUNTIME = "torch-distributed"
# Leaves room for what the names of its pods add.
_LONGEST_NAME = 40
_CLAIM_NAME = re.compile(r"[a-z0-9]([-a-z0-9.]*[a-z0-9])?")
# No container can start with less, so a smaller amount lacks its unit.
_LEAST_MEMORY = 4 * 2**20


class ClaimMount(NamedTuple):
    """One `--mount`. A relative path lies within the job's folder."""

    claim: str
    path: PurePosixPath

    @classmethod
    def parse(cls, text: str) -> "ClaimMount":
        claim, _, path = text.partition(":")
        if not _CLAIM_NAME.fullmatch(claim) or not path or ":" in path:
            raise UserError(f"--mount {quoted(text)}: write it as CLAIM:PATH, as in checkpoints:/out")
        whole = PurePosixPath(posixpath.normpath(path))
        if whole.is_relative_to(WORKDIR_PATH):
            whole = whole.relative_to(WORKDIR_PATH)
        if not whole.name or ".." in whole.parts:
            raise UserError(f"--mount {quoted(text)}: name a subfolder of the job's, or a path such as /out")
        return cls(claim, whole)


def name_from(folder_name: str, noun: str = "job") -> str:
    """The nearest valid name for a workload. `noun` goes before one that would not begin with a letter."""
    plain = unicodedata.normalize("NFKD", folder_name).encode("ascii", "ignore").decode().lower()
    name = "-".join(re.findall("[a-z0-9]+", plain))
    if not name[:1].isalpha():
        name = f"{noun}-{name}"
    return name[:_LONGEST_NAME].rstrip("-")


def job_for(request: RunRequest, folder_name: str) -> Json:
    _check_counts(request)
    metadata: Json = {"name": name_from(folder_name)}
    if request.namespace:
        metadata["namespace"] = request.namespace
    if request.queue:
        metadata["labels"] = {KUEUE_LABEL: request.queue}
    metadata["annotations"] = {RESTART.key: "gang", RETRIES.key: str(request.retries or 0)}
    # Otherwise a pod's log would show what Python prints only in blocks, and lose the last one in a crash.
    trainer: Json = {"env": [{"name": "PYTHONUNBUFFERED", "value": "1"}]}
    if request.nodes:
        trainer["numNodes"] = request.nodes
    if resources := resources_for(request.cpu, request.memory, request.gpus):
        trainer["resourcesPerNode"] = resources
    spec: Json = {"runtimeRef": _runtime_reference(request.runtime or DEFAULT_RUNTIME), "trainer": trainer}
    mounts = [ClaimMount.parse(text) for text in request.mount]
    if not request.cluster:
        # The folder is used in place, so what is written within it is kept already.
        mounts = [mount for mount in mounts if mount.path.is_absolute()]
    volumes, volume_mounts = _claim_volumes(mounts)
    # A container has 64 MiB there, too little for a DataLoader's workers. Another runtime may have its own.
    if request.cluster and request.runtime in (None, DEFAULT_RUNTIME):
        volumes.append({"name": "shared-memory", "emptyDir": {"medium": "Memory"}})
        volume_mounts.append({"name": "shared-memory", "mountPath": "/dev/shm"})
    if volumes:
        spec["runtimePatches"] = [_mounting_patch(volumes, volume_mounts)]
    return {"apiVersion": TRAIN_JOB.api_version, "kind": TRAIN_JOB.kind, "metadata": metadata, "spec": spec}


def _check_counts(request: RunRequest) -> None:
    counts = (("--nodes", request.nodes, 1), ("--gpus", request.gpus, 0), ("--retries", request.retries, 0))
    for flag, count, least in counts:
        if count is not None and count < least:
            raise UserError(f"{flag} {count}: it must be at least {least}")


def _runtime_reference(runtime: str) -> Json:
    kind, _, name = runtime.rpartition("/")
    if kind.lower() == TRAINING_RUNTIME.kind.lower():
        return {"name": name, "kind": TRAINING_RUNTIME.kind}
    return {"name": name, "kind": kind} if kind else {"name": name}


def resources_for(cpu: str | float | None, memory: str | None, gpus: int | None) -> Json:
    """Limits equal requests, since a quota may demand both."""
    amounts: Json = {}
    if cpu is not None:
        amounts["cpu"] = _quantity("--cpu", str(cpu), "4 or 500m", least=0.001)
    if memory is not None:
        amounts["memory"] = _quantity("--memory", str(memory), "16Gi or 512Mi", least=_LEAST_MEMORY)
    if gpus:
        amounts["nvidia.com/gpu"] = gpus
    return {"requests": amounts, "limits": dict(amounts)} if amounts else {}


def _quantity(flag: str, text: str, examples: str, *, least: float) -> str:
    text = text.strip()
    if not QUANTITY.fullmatch(text) or float(parse_quantity(text)) < least:
        raise UserError(f"{flag} {quoted(text)}: write an amount such as {examples}")
    return text


def _claim_volumes(mounts: list[ClaimMount]) -> tuple[list[Json], list[Json]]:
    """A pod's `volumes`, and its container's `volumeMounts`."""
    paths = [mount.path for mount in mounts]
    if len(set(paths)) < len(paths):
        raise UserError("--mount names one path twice; give each claim its own")
    # A pod that lists one claim as two volumes may never start.
    claims = dict.fromkeys(mount.claim for mount in mounts)
    volume_names = {claim: f"claim-{index}" for index, claim in enumerate(claims)}
    volumes: list[Json] = [
        {"name": name, "persistentVolumeClaim": {"claimName": claim}} for claim, name in volume_names.items()
    ]
    volume_mounts: list[Json] = [
        {"name": volume_names[mount.claim], "mountPath": str(WORKDIR_PATH / mount.path)} for mount in mounts
    ]
    return volumes, volume_mounts


def _mounting_patch(volumes: list[Json], volume_mounts: list[Json]) -> Json:
    pod = {"volumes": volumes, "containers": [{"name": NODE, "volumeMounts": volume_mounts}]}
    job = {"name": NODE, "template": {"spec": {"template": {"spec": pod}}}}
    return {"manager": RUN_MANAGER, "trainingRuntimeSpec": {"template": {"spec": {"replicatedJobs": [job]}}}}
