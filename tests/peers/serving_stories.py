"""What happens to a served model, step by step. The test is its user and its kubelet."""

import copy
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from slipway.client.client import path_of
from slipway.kube.objects import AUTOSCALER, DEPLOYMENT, INGRESS, POD, SECRET, SERVICE, Resource
from tests.harness.control_plane import ControlPlane
from tests.peers.mirror import Mirror
from tests.peers.stories import resource_of

INFERENCE_SERVICE = Resource("serving.kserve.io/v1beta1", "InferenceService", "inferenceservices")
GRAPH = Resource("serving.kserve.io/v1alpha1", "InferenceGraph", "inferencegraphs")
SERVED = (INFERENCE_SERVICE.kind, GRAPH.kind)
WATCHED = (INFERENCE_SERVICE, GRAPH, DEPLOYMENT, SERVICE, AUTOSCALER, INGRESS, POD)
_IDLE_SECONDS = 4
_MAX_ROUNDS = 8
_STOP = "serving.kserve.io/stop"
_VERSION = "example.com/version"
_AT = "2026-01-01T12:00:00Z"
_STORE = {"type": "s3", "access_key_id": "a", "secret_access_key": "b", "bucket": "models", "region": "r"}

# By kind and name.
Snapshot = Mapping[tuple[str, str], Any]


def _pod_status(pod: Any, main: Any, ready: bool) -> Any:
    def status(container: Any, state: Any) -> Any:
        return {"name": container["name"], "image": container["image"], "imageID": "", **state}

    runs = {"state": {"running": {"startedAt": _AT}}, "ready": True, "started": True}
    has_ended = {"state": {"terminated": {"exitCode": 0, "reason": "Completed"}}, "ready": True}
    first, *others = pod["spec"]["containers"]
    return {
        "phase": "Running",
        "conditions": [{"type": "Ready", "status": str(ready)}],
        "initContainerStatuses": [
            status(each, runs if each.get("restartPolicy") == "Always" else has_ended)
            for each in pod["spec"].get("initContainers", ())
        ],
        "containerStatuses": [status(first, main or runs), *(status(each, runs) for each in others)],
    }


_CRASH_LOOP = {
    "ready": False,
    "restartCount": 3,
    "state": {"waiting": {"reason": "CrashLoopBackOff"}},
    "lastState": {"terminated": {"exitCode": 1, "reason": "Error", "message": "no model", "finishedAt": _AT}},
}


@dataclass
class ServingRun:
    """The objects of one file, in a namespace of their own."""

    mirror: Mirror
    namespace: str
    manifests: Sequence[Any]
    # The version whose pods crash.
    broken: str = "none"

    def create(self) -> None:
        self.mirror.write("POST", "/api/v1/namespaces", {"metadata": {"name": self.namespace}})
        storage = {key: json.dumps(_STORE) for key in ("testkey", "localMinIO")}
        secret = {"metadata": {"name": "storage-config"}, "stringData": storage}
        self.mirror.write("POST", path_of(SECRET, self.namespace), secret)
        for account in ("default", "hfserviceacc"):
            # The controller manager makes the first too, but in its own time.
            path = f"/api/v1/namespaces/{self.namespace}/serviceaccounts"
            self.mirror.send("POST", path, {"metadata": {"name": account}})
        claim = {"accessModes": ["ReadOnlyMany"], "resources": {"requests": {"storage": "1Gi"}}}
        path = f"/api/v1/namespaces/{self.namespace}/persistentvolumeclaims"
        self.mirror.write("POST", path, {"metadata": {"name": "vlmm-gpt2-claim"}, "spec": claim})
        for manifest in copy.deepcopy(self.manifests):
            manifest["metadata"].pop("namespace", None)
            self.mirror.write("POST", path_of(resource_of(manifest), self.namespace), manifest)

    def update(self, version: str) -> None:
        self._patch({"spec": {"predictor": {"labels": {_VERSION: version}}}}, [INFERENCE_SERVICE.kind])

    def break_model(self) -> None:
        self.broken = "broken"
        self.update(self.broken)

    def set_stopped(self, stopped: bool) -> None:
        self._patch({"metadata": {"annotations": {_STOP: str(stopped).lower()}}}, SERVED)

    def start_pods(self) -> bool:
        """Whether there were any to start."""
        objects = self.mirror.objects_in(self.namespace).items()
        pods = [each for (kind, _), each in objects if kind == "Pod" and each["status"]["phase"] == "Pending"]
        for pod in pods:
            crashes = pod["metadata"]["labels"].get(_VERSION) == self.broken
            status = _pod_status(pod, _CRASH_LOOP if crashes else None, ready=not crashes)
            path = path_of(POD, self.namespace, pod["metadata"]["name"], "status")
            self.mirror.send("PATCH", path, {"status": status})
        return bool(pods)

    def _patch(self, patch: Any, kinds: Sequence[str]) -> None:
        for manifest in self.manifests:
            if manifest["kind"] in kinds:
                path = path_of(resource_of(manifest), self.namespace, manifest["metadata"]["name"])
                self.mirror.write("PATCH", path, patch)


STEPS: Mapping[str, Callable[[ServingRun], object]] = {
    "start": ServingRun.start_pods,
    "update": lambda run: run.update("second"),
    "fail": ServingRun.break_model,
    "mend": lambda run: run.update("mended"),
    "stop": lambda run: run.set_stopped(True),
    "resume": lambda run: run.set_stopped(False),
}


def create_runs(mirror: Mirror, files: Mapping[str, Sequence[Any]]) -> list[ServingRun]:
    runs = [ServingRun(mirror, name, manifests) for name, manifests in files.items()]
    for run in runs:
        run.create()
    return runs


def play(plane: ControlPlane, files: Mapping[str, Sequence[Any]]) -> dict[str, dict[str, Snapshot]]:
    """By file and step. All go in step, and after the first step every pod that is made is started."""
    with Mirror(plane, WATCHED) as mirror:
        runs = create_runs(mirror, files)
        mirror.settle(_IDLE_SECONDS)
        snapshots = {name: {"create": mirror.objects_in(name)} for name in files}
        for step, act in STEPS.items():
            for run in runs:
                act(run)
            start_all(mirror, runs)
            for name in files:
                snapshots[name][step] = mirror.objects_in(name)
        return snapshots


def start_all(mirror: Mirror, runs: Sequence[ServingRun]) -> None:
    """A graph's router, or the second pod of a rollout, is made only once others are ready."""
    for _ in range(_MAX_ROUNDS):
        mirror.settle(_IDLE_SECONDS)
        started = [run.start_pods() for run in runs]
        if not any(started):
            return
    raise AssertionError("pods go on being made")


def is_ready(served: Any) -> bool:
    return any((each["type"], each["status"]) == ("Ready", "True") for each in served["status"]["conditions"])
