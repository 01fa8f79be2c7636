"""What is submitted, and what Slipway's planner says that it should lead to."""

from dataclasses import dataclass
from datetime import UTC, datetime

import msgspec

from slipway.kube.objects import Json, Workload
from slipway.planning.observed import Observed
from slipway.planning.settings import OWN_IMAGE, Settings
from slipway.registry.file_lookup import FileLookup
from slipway.registry.kinds import KINDS
from tests import builders

NAMESPACE = "bench"
SHARED = {"slipway.dev/services": "shared"}
# As installed. Upstream gives workers an init container too.
_SETTINGS = Settings(pytorch_init_image=OWN_IMAGE)


class _EmptyCluster(FileLookup):
    sees_all_objects = True


_OBSERVED = Observed(datetime.now(UTC), _EmptyCluster([], NAMESPACE, _SETTINGS), settings=_SETTINGS)


@dataclass(frozen=True)
class Work:
    """A workload, with the status and the children that an operator gives it."""

    manifest: Json
    status: Json
    children: list[Json]

    @property
    def name(self) -> str:
        return self.manifest["metadata"]["name"]

    def of_kind(self, kind: str) -> list[Json]:
        return [each for each in self.children if each["kind"] == kind]

    def names(self, kind: str) -> list[str]:
        return [each["metadata"]["name"] for each in self.of_kind(kind)]


def _planned(manifest: Json, namespace: str) -> Work:
    manifest["metadata"]["namespace"] = namespace
    workload = msgspec.convert(manifest, Workload)
    plan = KINDS[workload.kind].plan(workload, _OBSERVED)
    return Work(manifest, plan.status, [each.build() for each in plan.children or () if each.build])


def job(
    name: str, replicas: int, annotations: Json | None = None, namespace: str = NAMESPACE, node: str = ""
) -> Work:
    def role(count: int) -> Json:
        return builders.role(
            count,
            "Never",
            pod={"nodeName": node} if node else None,
            image="registry.example/team/trainer:1.4",
            command=["torchrun", "train.py", "--epochs=10", "--batch-size=64"],
            env=[{"name": "NCCL_DEBUG", "value": "WARN"}],
            resources={"limits": {"cpu": "8", "memory": "64Gi", "nvidia.com/gpu": "1"}},
        )

    manifest = builders.job(name=name, annotations=annotations, Master=role(1), Worker=role(replicas - 1))
    return _planned(manifest, namespace)


def model(name: str, namespace: str = NAMESPACE) -> Work:
    return _planned(
        builders.service(builders.model(storageUri="s3://models/iris"), name=name),
        namespace,
    )


def indexed_job(work: Work) -> Json:
    """The `batch/v1` Job that makes as many pods, each like the last of these."""
    pods = work.of_kind("Pod")
    template = {
        "metadata": {"labels": work.of_kind("Service")[0]["spec"]["selector"]},
        "spec": {key: value for key, value in pods[-1]["spec"].items() if key != "hostname"},
    }
    size = {"completions": len(pods), "parallelism": len(pods)}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": work.name, "namespace": NAMESPACE},
        "spec": {"completionMode": "Indexed", **size, "template": template},
    }


def _pod_status(phase: str, state: Json) -> Json:
    """All that a kubelet writes, since a pod's size decides what it costs to watch."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ready = phase == "Running"
    kinds = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
    state = {
        key: value | {"startedAt": now} | ({} if ready else {"finishedAt": now})
        for key, value in state.items()
    }
    container = {
        "name": "pytorch",
        "image": "registry.example/team/trainer:1.4",
        "imageID": f"registry.example/team/trainer@sha256:{'0' * 64}",
        "containerID": f"containerd://{'0' * 64}",
        "ready": ready,
        "started": ready,
        "restartCount": 0,
        "state": state,
    }
    return {
        "phase": phase,
        "startTime": now,
        "conditions": [{"type": each, "status": str(ready), "lastTransitionTime": now} for each in kinds],
        "containerStatuses": [container],
    }


def running() -> Json:
    return _pod_status("Running", {"running": {}})


def exited(code: int) -> Json:
    end = {"exitCode": code, "reason": "Error" if code else "Completed"}
    return _pod_status("Failed" if code else "Succeeded", {"terminated": end})
