"""Reads the stacks of a workload on a cluster, through an ephemeral container in each pod.

The kernel lets one process look into another if it has the same user and group and no fewer capabilities,
and Yama does not forbid it. Otherwise it needs SYS_PTRACE. So the least is tried first, which the restricted
Pod Security level allows, and more only if the kernel refuses that. Admission judges each try.
"""

import asyncio
import secrets
from typing import NamedTuple

import msgspec

from slipway.backends.own_image import own_image
from slipway.backends.replica_pods import RunningMain, running_mains
from slipway.backends.replicas import pick_replica
from slipway.client.client import ApiError, Client, path_of
from slipway.client.logs import read_log
from slipway.errors import UserError
from slipway.kube.logs import LogSource
from slipway.kube.objects import POD, Json, Workload
from slipway.kube.pod_security import restricted
from slipway.stacks.model import ProcessStacks, ReplicaStacks, all_denied

_SUBRESOURCE = "ephemeralcontainers"
_PODS_AT_ONCE = 32
# Long enough for a node to pull the image.
_PATIENCE_SECONDS = 180
_POLL_SECONDS = 0.5
_STARTING = ("", "ContainerCreating", "PodInitializing")
_OWN_USER = 65532
_AS_TRACER: Json = {
    "runAsUser": 0,
    "runAsGroup": 0,
    "runAsNonRoot": False,
    "capabilities": {"add": ["SYS_PTRACE"]},
}


class _NoStacksError(Exception):
    """An ephemeral container gave no stacks. The message says why."""


class _User(NamedTuple):
    uid: int
    gid: int


async def cluster_stacks(client: Client, workload: Workload, replica: str, image: str) -> list[ReplicaStacks]:
    mains = await running_mains(client, workload)
    if not mains:
        return []
    if replica:
        pod = pick_replica(replica, workload.metadata.name, (main.pod for main in mains))
        mains = [main for main in mains if main.pod == pod]
    await _require_the_right(client, workload.metadata.namespace, mains[0].pod)
    inspector = _Inspector(client, workload.metadata.namespace, image or await own_image(client))
    return await asyncio.gather(*map(inspector.stacks_of, mains))


async def _require_the_right(client: Client, namespace: str, pod: str) -> None:
    """Ask first, since a refusal by RBAC and one by Pod Security have the same status."""
    wanted = {"namespace": namespace, "verb": "patch", "resource": "pods", "subresource": _SUBRESOURCE}
    review = {
        "apiVersion": "authorization.k8s.io/v1",
        "kind": "SelfSubjectAccessReview",
        "spec": {"resourceAttributes": wanted | {"name": pod}},
    }
    path = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
    if not (await client.request("POST", path, Json, body=review))["status"]["allowed"]:
        raise UserError(
            f"you may not add ephemeral containers to pods in {namespace}; an administrator can bind you to "
            f"`kubectl create role debug -n {namespace} --verb=patch --resource=pods/{_SUBRESOURCE}`"
        )


def _likely_user(main: RunningMain) -> _User:
    """Only newer runtimes report it, and an image's own USER is in no spec."""
    if reported := main.status.get("user", {}).get("linux"):
        return _User(reported["uid"], reported["gid"])
    context = main.pod_spec.get("securityContext", {}) | main.spec.get("securityContext", {})
    if "runAsUser" not in context and context.get("runAsNonRoot"):
        return _User(_OWN_USER, context.get("runAsGroup", _OWN_USER))
    return _User(context.get("runAsUser", 0), context.get("runAsGroup", 0))


def _as_peer(main: RunningMain, user: _User) -> Json:
    """The securityContext of the same user, with no right that the main container lacks."""
    written = main.spec.get("securityContext", {})
    context = restricted(user.uid) | {"runAsGroup": user.gid}
    if user.uid == 0:
        context |= {"runAsNonRoot": False, "capabilities": written.get("capabilities", {})}
    return context | {key: written[key] for key in ("seLinuxOptions", "appArmorProfile") if key in written}


class _Inspector:
    def __init__(self, client: Client, namespace: str, image: str) -> None:
        self._client = client
        self._namespace = namespace
        self._image = image
        self._turns = asyncio.Semaphore(_PODS_AT_ONCE)

    async def stacks_of(self, main: RunningMain) -> ReplicaStacks:
        try:
            async with self._turns, asyncio.timeout(_PATIENCE_SECONDS):
                return ReplicaStacks(main.pod, await self._read_with_least_rights(main))
        except (ApiError, _NoStacksError) as error:
            # Without the pod's name, replicas with the same problem are reported together.
            return ReplicaStacks(main.pod, problem=str(error).replace(f'pods "{main.pod}"', "it"))
        except TimeoutError:
            return ReplicaStacks(main.pod, problem=f"it gave no answer in {_PATIENCE_SECONDS} seconds")

    async def _read_with_least_rights(self, main: RunningMain) -> tuple[ProcessStacks, ...]:
        user = _likely_user(main)
        processes = await self._read(main, _as_peer(main, user))
        if not all_denied(processes):
            return processes
        actual = _User(processes[-1].uid, processes[-1].gid)
        if actual != user:
            processes = await self._read(main, _as_peer(main, actual))
        if not all_denied(processes):
            return processes
        try:
            processes = await self._read(main, _AS_TRACER)
        except ApiError as error:
            raise _NoStacksError(
                "its node lets only a container with SYS_PTRACE look into it, as with "
                f"kernel.yama.ptrace_scope above 0, and that was refused: {error}. Ask an administrator to "
                "allow it, or have the program call faulthandler.dump_traceback_later"
            ) from None
        if all_denied(processes):
            raise _NoStacksError(
                "its node refuses ptrace even with SYS_PTRACE; ask an administrator about seccomp, AppArmor, "
                "SELinux and kernel.yama.ptrace_scope"
            )
        return processes

    async def _read(self, main: RunningMain, security_context: Json) -> tuple[ProcessStacks, ...]:
        name = f"slipway-stacks-{secrets.token_hex(3)}"
        container = {
            "name": name,
            "image": self._image,
            "command": ["python", "-m", "slipway.stacks", main.status["containerID"].rpartition("/")[2]],
            "targetContainerName": main.spec["name"],
            "securityContext": security_context,
        }
        await self._client.request(
            "PATCH",
            path_of(POD, self._namespace, main.pod, _SUBRESOURCE),
            msgspec.Raw,
            body={"spec": {"ephemeralContainers": [container]}},
            content_type="application/strategic-merge-patch+json",
        )
        end = await self._wait_for_end(main.pod, name)
        lines = [line async for line in read_log(self._client, self._namespace, LogSource(main.pod, name))]
        if end["exitCode"]:
            said = lines[-1] if lines else end.get("message") or end.get("reason")
            raise _NoStacksError(f"{self._image} failed to read it: {said}; --image names another image")
        try:
            return tuple(msgspec.json.decode(line, type=ProcessStacks) for line in lines if line[:1] == "{")
        except msgspec.DecodeError as error:
            raise _NoStacksError(f"the answer of {self._image} cannot be read: {error}") from None

    async def _wait_for_end(self, pod: str, container: str) -> Json:
        while True:
            await asyncio.sleep(_POLL_SECONDS)
            manifest = await self._client.request("GET", path_of(POD, self._namespace, pod), Json)
            statuses = manifest["status"].get("ephemeralContainerStatuses", ())
            state: Json = next((each["state"] for each in statuses if each["name"] == container), {})
            if "terminated" in state:
                return dict(state["terminated"])
            added = {each["name"] for each in manifest["spec"].get("ephemeralContainers", ())}
            if container not in added or manifest["status"]["phase"] in ("Succeeded", "Failed"):
                raise _NoStacksError("it ended before it could be read")
            waiting = state.get("waiting", {})
            if waiting.get("reason", "") not in _STARTING:
                raise _NoStacksError(
                    f"{self._image} cannot start in it ({waiting['reason']}: {waiting.get('message', '')}); "
                    "--image names another image"
                )
