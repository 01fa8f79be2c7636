"""A short-lived pod that mounts a workload's claim, so that it can be read when no replica runs.

The pod belongs to a batch Job whose deadline is always a few seconds ahead, for as long as we keep moving it.
So if we are killed, or lose the network, the cluster itself ends the pod and then removes the Job.
"""

import asyncio
import re
import time
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from slipway.backends.base import Note
from slipway.backends.own_image import own_image
from slipway.backends.pods import CLAIM_READER, pods_that_use
from slipway.backends.replica_pods import ReplicaPod
from slipway.backends.watching import watch_until
from slipway.client.client import ApiError, Client, path_of
from slipway.client.remote_command import ContainerAddress
from slipway.errors import UserError
from slipway.kube.objects import BATCH_JOB, CLAIM, POD, Child, Json, Metadata, Workload
from slipway.kube.pod_security import restricted
from slipway.kube.pods import Pod
from slipway.planning import diagnosis

_CONTAINER = "reader"
_OWN_USER = 65532
_LEASE_SECONDS = 30
_RENEW_SECONDS = 5
_START_SECONDS = 300
_RESOURCES = {"requests": {"cpu": "100m", "memory": "128Mi"}, "limits": {"cpu": "1", "memory": "512Mi"}}
_IDENTITY_FIELDS = ("runAsUser", "runAsGroup", "seLinuxOptions")


@dataclass(frozen=True)
class ClaimReading:
    """A path that one container had on a claim."""

    replica: ReplicaPod
    container: Json
    # Of that container: the one that holds the path, and those of other claims below it.
    mounts: Sequence[Json]
    path: str

    @property
    def volumes(self) -> list[Json]:
        names = {mount["name"] for mount in self.mounts}
        return [volume for volume in self.replica.spec["volumes"] if volume["name"] in names]


@asynccontextmanager
async def reader_of(
    client: Client, workload: Workload, reading: ClaimReading, owner: tuple[int, int] | None, note: Note
) -> AsyncIterator[ContainerAddress]:
    """Yield a running container that has the claims at the same paths. `owner` is its user and group."""
    namespace = workload.metadata.namespace
    claims = {volume["persistentVolumeClaim"]["claimName"] for volume in reading.volumes}
    for claim in sorted(claims):
        await _require_claim(client, namespace, claim)
    image = await own_image(client, otherwise=reading.container["image"])
    spec = _reader_spec(reading, image, owner, await _node_that_holds(client, namespace, claims))
    metadata = {"generateName": f"{workload.metadata.name[:40].rstrip('-.')}-cp-", "namespace": namespace}
    # The Job would be accepted even if its pod never is.
    trial = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
    try:
        await client.create(POD, trial, Json, params={"dryRun": "All"})
    except ApiError as error:
        raise UserError(f"cannot start a pod to read the claim: {error}") from None
    note(f"starting a pod to read {reading.path} on the claim {', '.join(sorted(claims))}")
    began = time.monotonic()
    job = (await client.create(BATCH_JOB, _job(metadata, spec), Child)).metadata
    renewing = asyncio.create_task(_renew(client, job, began))
    try:
        yield ContainerAddress(namespace, await _running_pod(client, job, note), _CONTAINER)
    finally:
        renewing.cancel()
        with suppress(ApiError):
            await client.delete(path_of(BATCH_JOB, namespace, job.name), job.uid)


async def _require_claim(client: Client, namespace: str, name: str) -> None:
    """A pod would wait for a missing claim until its time ran out."""
    # Someone who may not see claims can still read one.
    with suppress(ApiError):
        if await client.get(path_of(CLAIM, namespace, name), Child) is None:
            raise UserError(f"there is no claim named {name!r} in namespace {namespace}, so nothing to copy")


def _reader_spec(reading: ClaimReading, image: str, owner: tuple[int, int] | None, node: str) -> Json:
    """The pod's spec. It has the job's user and groups, and no token, Secret or GPU."""
    written = reading.replica.spec
    chosen = written.get("securityContext", {}) | reading.container.get("securityContext", {})
    security = restricted(_OWN_USER) | {key: chosen[key] for key in _IDENTITY_FIELDS if key in chosen}
    if owner:
        security["runAsUser"], security["runAsGroup"] = owner
    if security["runAsUser"] == 0:
        # The job ran as root, so its namespace is not a restricted one.
        del security["runAsNonRoot"]
    # As an fsGroup, it would have the kubelet change the owner of every file.
    groups = list(chosen.get("supplementalGroups", ()))
    if "fsGroup" in chosen:
        groups.append(chosen["fsGroup"])
    container = {
        "name": _CONTAINER,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sleep", "604800"],
        "resources": _RESOURCES,
        "securityContext": security | {"readOnlyRootFilesystem": True},
        "volumeMounts": [_read_only(mount, reading) for mount in reading.mounts],
    }
    spec = {
        "containers": [container],
        "volumes": reading.volumes,
        "securityContext": {"supplementalGroups": groups},
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 1,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    if node:
        spec["nodeName"] = node
    # A volume may be bound to the job's kind of node.
    return spec | {key: written[key] for key in ("tolerations", "imagePullSecrets") if key in written}


def _read_only(mount: Json, reading: ClaimReading) -> Json:
    kept = {"name": mount["name"], "mountPath": mount["mountPath"], "readOnly": True}
    sub_path = mount.get("subPath") or _expanded(mount.get("subPathExpr", ""), reading)
    return kept | {"subPath": sub_path} if sub_path else kept


def _expanded(expression: str, reading: ClaimReading) -> str:
    values = {}
    for variable in reading.container.get("env", ()):
        field = variable.get("valueFrom", {}).get("fieldRef", {}).get("fieldPath")
        values[variable["name"]] = reading.replica.pod if field == "metadata.name" else variable.get("value")
    for name in re.findall(r"\$\(([^)]*)\)", expression):
        if not values.get(name):
            raise UserError(f"the claim's subPathExpr needs $({name}), which only the running pod had")
        expression = expression.replace(f"$({name})", values[name])
    return expression


def _job(metadata: Json, spec: Json) -> Json:
    pod_labels = CLAIM_READER | {"sidecar.istio.io/inject": "false"}
    return {
        "apiVersion": BATCH_JOB.api_version,
        "kind": BATCH_JOB.kind,
        "metadata": metadata | {"labels": CLAIM_READER},
        "spec": {
            "activeDeadlineSeconds": _LEASE_SECONDS,
            "ttlSecondsAfterFinished": 0,
            "backoffLimit": 0,
            "template": {"metadata": {"labels": pod_labels}, "spec": spec},
        },
    }


async def _renew(client: Client, job: Metadata, began: float) -> None:
    path = path_of(BATCH_JOB, job.namespace, job.name)
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        patch = {"spec": {"activeDeadlineSeconds": int(time.monotonic() - began) + _LEASE_SECONDS}}
        # If none gets through in time, the pod ends, and the copy fails with it.
        with suppress(ApiError):
            await client.request("PATCH", path, Json, body=patch, content_type="application/merge-patch+json")


async def _running_pod(client: Client, job: Metadata, note: Note) -> str:
    last_trouble = ""

    def has_started(pods: list[Pod]) -> bool:
        nonlocal last_trouble
        for pod in pods:
            if pod.ended:
                raise UserError(f"the pod that was to read the claim {diagnosis.failure_of(pod).cause}")
            trouble = diagnosis.trouble(pod)
            if trouble and trouble.message != last_trouble:
                last_trouble = trouble.message
                note(last_trouble)
        return any(container.state.running for pod in pods for container in pod.status.container_statuses)

    selector = {"labelSelector": f"batch.kubernetes.io/controller-uid={job.uid}"}
    try:
        async with asyncio.timeout(_START_SECONDS):
            pods = await watch_until(client, POD, Pod, job.namespace, selector, has_started)
    except TimeoutError:
        cause = last_trouble or "its volume may be attached to another node"
        raise UserError(f"the pod to read the claim did not start in {_START_SECONDS} s: {cause}") from None
    return pods[0].metadata.name


async def _node_that_holds(client: Client, namespace: str, claims: set[str]) -> str:
    """Most volumes can be attached to one node only, so a claim that is in use is read beside its user."""
    users = await pods_that_use(client, namespace, claims)
    return next((pod["spec"]["nodeName"] for pod in users if pod["status"]["phase"] == "Running"), "")
