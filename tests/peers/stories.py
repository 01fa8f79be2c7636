"""What happens to a job, step by step. The test is its user and its kubelet."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from slipway.client.client import path_of
from slipway.kube.objects import (
    AUTOSCALER,
    CONFIG_MAP,
    POD,
    ROLE,
    ROLE_BINDING,
    SECRET,
    SERVICE,
    SERVICE_ACCOUNT,
    Resource,
)
from tests.builders import evicted, exited, running
from tests.harness.control_plane import ControlPlane
from tests.peers.mirror import Mirror

CHILDREN = (POD, SERVICE, AUTOSCALER, SERVICE_ACCOUNT, CONFIG_MAP, SECRET, ROLE, ROLE_BINDING)
# Longer than any pause that a story earns before a pod is replaced.
_IDLE_SECONDS = 4
_EVICTION = {"apiVersion": "policy/v1", "kind": "Eviction"}
_NODE = "node"
_ROLE = "training.kubeflow.org/job-role"


def resource_of(manifest: Any) -> Resource:
    return Resource(manifest["apiVersion"], manifest["kind"], f"{manifest['kind'].lower()}s")


@dataclass
class StoryRun:
    """One job, in a namespace of its own."""

    mirror: Mirror
    namespace: str
    manifest: Any
    refusal: str = ""

    @property
    def pods(self) -> list[Any]:
        """The lead first."""
        pods = [each for (kind, _), each in self.mirror.objects_in(self.namespace).items() if kind == "Pod"]
        return sorted(pods, key=lambda pod: (not _leads(pod), pod["metadata"]["name"]))

    def create(self) -> None:
        path = path_of(resource_of(self.manifest), self.namespace)
        accepted, answer = self.mirror.send("POST", path, self.manifest)
        self.refusal = "" if accepted else answer["message"]

    def set_suspended(self, suspended: bool) -> None:
        path = path_of(resource_of(self.manifest), self.namespace, self.manifest["metadata"]["name"])
        self.mirror.write("PATCH", path, {"spec": {"runPolicy": {"suspend": suspended}}})

    def report(self, pods: Sequence[Any], status: Callable[[str], Any]) -> None:
        for pod in pods:
            if pod["status"]["phase"] not in ("Succeeded", "Failed"):
                path = path_of(POD, self.namespace, pod["metadata"]["name"], "status")
                # The operator may have deleted it meanwhile.
                self.mirror.send("PATCH", path, {"status": status(pod["spec"]["containers"][0]["name"])})

    def start_pods(self) -> None:
        self.report([pod for pod in self.pods if pod["status"]["phase"] == "Pending"], running)

    def drain(self, pods: Sequence[Any]) -> None:
        for pod in pods:
            metadata = {"metadata": {"name": pod["metadata"]["name"]}}
            path = path_of(POD, self.namespace, pod["metadata"]["name"])
            # Only a pod on a node takes time to go.
            self.mirror.write("POST", f"{path}/binding", metadata | {"target": {"name": _NODE}})
            self.mirror.write("POST", f"{path}/eviction", metadata | _EVICTION)

    def remove(self, pods: Sequence[Any]) -> None:
        for pod in pods:
            path = path_of(POD, self.namespace, pod["metadata"]["name"])
            self.mirror.write("DELETE", path, {"gracePeriodSeconds": 0})


def _leads(pod: Any) -> bool:
    return pod["metadata"]["labels"].get(_ROLE) in ("master", "launcher")


def _ends(which: slice, code: int) -> Callable[[StoryRun], None]:
    return lambda run: run.report(run.pods[which], lambda container: exited(code, container))


# The lead ends last, since the others may be deleted when it does.
_LEAD = slice(1)
_WORKER = slice(-1, None)
_ALL = slice(None, None, -1)
STEPS: Mapping[str, Callable[[StoryRun], None]] = {
    "create": StoryRun.create,
    "start": StoryRun.start_pods,
    "suspend": lambda run: run.set_suspended(True),
    "resume": lambda run: run.set_suspended(False),
    "lead-succeeds": _ends(_LEAD, 0),
    "worker-succeeds": _ends(_WORKER, 0),
    "all-succeed": _ends(_ALL, 0),
    "lead-fails": _ends(_LEAD, 1),
    "worker-fails": _ends(_WORKER, 1),
    "worker-killed": _ends(_WORKER, 137),
    "worker-evicted": lambda run: run.report(run.pods[_WORKER], lambda container: evicted()),
    "worker-restarts": lambda run: run.report(run.pods[_WORKER], lambda container: running(container, 1)),
    "worker-drained": lambda run: run.drain(run.pods[_WORKER]),
    "worker-gone": lambda run: run.remove([pod for pod in run.pods if "nodeName" in pod["spec"]]),
    "worker-deleted": lambda run: run.remove(run.pods[_WORKER]),
}


class Story(NamedTuple):
    """What happens to a job, step by step, and the policies that the job is given first."""

    steps: str
    run_policy: Mapping[str, object] = {}
    restart_policy: str = ""

    def adapt(self, manifest: Any) -> Any:
        manifest = copy.deepcopy(manifest)
        manifest["metadata"].pop("namespace", None)
        spec = manifest["spec"]
        if self.run_policy:
            spec["runPolicy"] = spec.get("runPolicy", {}) | self.run_policy
        if "cleanPodPolicy" in self.run_policy:
            spec.pop("cleanPodPolicy", None)
        (roles,) = (value for key, value in spec.items() if key.endswith("ReplicaSpecs"))
        if self.restart_policy:
            for role in roles.values():
                role["restartPolicy"] = self.restart_policy
        return manifest


# A launcher may wait for its workers, so that it takes two rounds to start every pod.
_UP = "start start"
STORIES = {
    "success": Story(f"create {_UP} lead-succeeds all-succeed"),
    "clean-up": Story(f"create {_UP} lead-succeeds all-succeed", {"cleanPodPolicy": "All"}),
    "worker-failure": Story(f"create {_UP} worker-fails start all-succeed"),
    "lead-failure": Story(f"create {_UP} lead-fails", {"cleanPodPolicy": "Running"}, "Never"),
    "exit-code": Story(f"create {_UP} worker-killed start worker-fails", {}, "ExitCode"),
    "eviction": Story(f"create {_UP} worker-evicted start", {}, "OnFailure"),
    "fatal-eviction": Story(f"create {_UP} worker-evicted", {}, "Never"),
    "backoff": Story(f"create {_UP} worker-restarts", {"backoffLimit": 1}, "OnFailure"),
    "replacements": Story(f"create {_UP} worker-killed start worker-killed", {"backoffLimit": 1}, "ExitCode"),
    "drain": Story(f"create {_UP} worker-drained worker-gone start", {}, "OnFailure"),
    "loss": Story(f"create {_UP} worker-deleted"),
    "rerun": Story(f"create {_UP} worker-succeeds worker-deleted"),
    "suspension": Story(f"create resume {_UP} suspend resume {_UP} all-succeed", {"suspend": True}),
}


class Moment(NamedTuple):
    """A job once the operator has answered a step."""

    step: str
    objects: Mapping[tuple[str, str], Any]
    # Every version of the job since the last step.
    versions: Sequence[Any]


@dataclass
class Trace:
    """What an operator made of a story: why the job was refused, or how it looked after each step."""

    refusal: str = ""
    moments: list[Moment] = field(default_factory=list)


def play(
    plane: ControlPlane, jobs: Mapping[str, Any], stories: Sequence[str]
) -> dict[tuple[str, str], Trace]:
    """Takes every job through every story. They go in step, so that one wait serves them all."""
    with Mirror(plane, {*CHILDREN, *map(resource_of, jobs.values())}) as mirror:
        mirror.write("POST", "/api/v1/nodes", {"metadata": {"name": _NODE}})
        runs = dict(_prepare(mirror, jobs, stories))
        traces = {key: Trace() for key in runs}
        for steps in itertools.zip_longest(*(STORIES[story].steps.split() for story in stories)):
            now = dict(zip(stories, steps, strict=True))
            due = {key: run for key, run in runs.items() if now[key[1]] and not run.refusal}
            for (_, story), run in due.items():
                STEPS[now[story]](run)
            mirror.settle(_IDLE_SECONDS)
            for key, run in due.items():
                versions = mirror.take_history(run.namespace, run.manifest["kind"])
                traces[key].refusal = run.refusal
                traces[key].moments.append(Moment(now[key[1]], mirror.objects_in(run.namespace), versions))
        return traces


def _prepare(
    mirror: Mirror, jobs: Mapping[str, Any], stories: Sequence[str]
) -> Iterator[tuple[tuple[str, str], StoryRun]]:
    for number, (name, story) in enumerate(itertools.product(jobs, stories)):
        namespace = f"case-{number}"
        mirror.write("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
        # Sooner than waiting for the controller manager to make it.
        mirror.send("POST", path_of(SERVICE_ACCOUNT, namespace), {"metadata": {"name": "default"}})
        yield (name, story), StoryRun(mirror, namespace, STORIES[story].adapt(jobs[name]))
