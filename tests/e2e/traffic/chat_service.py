"""An InferenceService named `chat`, whose model is the stand-in, with the ways to reach it and to harm it."""

import contextlib
import json
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.e2e.project import Project
from tests.e2e.traffic.callers import CALL_HEADER, Caller
from tests.harness.cluster import Cluster
from tests.harness.commands import run
from tests.harness.installation import NAME, NAMESPACE, operator_pods, wait_for_operator
from tests.harness.node_cluster import NodeCluster
from tests.harness.services import service
from tests.harness.waiting import eventually

AUTH = {"security.opendatahub.io/enable-auth": "true", "slipway.dev/listen-on": "--host"}
# The shortest that is allowed.
SHORT_WINDOW = {"autoscaling.knative.dev/window": "6s"}
PATIENCE = 180


class ChatService:
    """`folder` is shared with the pods. It holds the stand-in's program and its journal."""

    def __init__(self, project: Project, node: NodeCluster, image: str, folder: Path) -> None:
        self.project = project
        self._node = node
        self._image = image
        self._folder = folder
        shutil.copy(Path(__file__).with_name("stand_in.py"), folder)
        (folder / "journal").touch()
        (folder / "journal").chmod(0o666)
        folder.chmod(0o755)

    def apply(self, version: str = "one", annotations: dict | None = None, **predictor: object) -> None:
        server = {
            "name": "kserve-container",
            "image": self._image,
            "command": ["python", "/shared/stand_in.py"],
            "args": [f"--version={version}", "--journal=/shared/journal"],
            "ports": [{"containerPort": 8080}],
            "readinessProbe": {
                "httpGet": {"path": "/healthy", "port": 8080},
                "periodSeconds": 1,
                "timeoutSeconds": 10,
            },
            "resources": {
                "requests": {"cpu": "10m", "memory": "32Mi"},
                "limits": {"cpu": 2, "memory": "256Mi"},
            },
            "volumeMounts": [{"name": "shared", "mountPath": "/shared"}],
        } | predictor.pop("server", {})
        volume = {"name": "shared", "hostPath": {"path": str(self._folder)}}
        predictor |= {"containers": [server], "volumes": [volume]}
        self.project.apply(service("chat", annotations=annotations, predictor=predictor))

    def wait_until_ready(self) -> None:
        """Waits until status is about the latest spec, and says Ready."""

        def is_ready() -> bool:
            stored = self.get("inferenceservice/chat")
            status = stored.get("status", {})
            assert status.get("observedGeneration") == stored["metadata"]["generation"]
            assert self.condition("Ready")["status"] == "True", status
            return True

        eventually(is_ready, PATIENCE, interval=0.3)

    def condition(self, kind: str) -> dict[str, str]:
        conditions = self.project.status("chat").get("conditions", [])
        return next((each for each in conditions if each["type"] == kind), {"status": "Absent"})

    def get(self, what: str) -> Any:
        return self.project.cluster.get(what, "-n", self.project.namespace)

    def pods(self, component: str = "predictor") -> list[Any]:
        """Those that are ending too."""
        return [pod for pod in self.get("pods")["items"] if f"chat-{component}-" in pod["metadata"]["name"]]

    def ready_pods(self, component: str = "predictor") -> list[Any]:
        return [pod for pod in self.pods(component) if is_ready(pod)]

    def wait_for_pods(self, count: int, component: str = "predictor") -> list[Any]:
        """Waits until it has that many, and all are ready."""

        def settled() -> bool:
            pods = self.pods(component)
            assert [is_ready(pod) for pod in pods] == [True] * count
            return True

        eventually(settled, PATIENCE, interval=0.3)
        return self.pods(component)

    def grant(self, account: str = "chat-sa") -> str:
        """Lets a new account call the model, as Open Data Hub's dashboard does, and returns its token."""
        right = ["--verb=get", "--resource=inferenceservices.serving.kserve.io", "--resource-name=chat"]
        subject = f"--serviceaccount={self.project.namespace}:{account}"
        self.project.kubectl("create", "serviceaccount", account)
        self.project.kubectl("create", "role", account, *right)
        self.project.kubectl("create", "rolebinding", account, f"--role={account}", subject)
        return self.project.kubectl("create", "token", account).stdout.strip()

    def through_service(self, token: str | None = None, **options: Any) -> Caller:
        return Caller(self.project.url("chat-predictor"), token, **options)

    def through_ingress(self, controller: str, token: str | None = None, **options: Any) -> Caller:
        host = f"chat-{self.project.namespace}.models.test"
        # Until the controller has read the Ingress and its endpoints, it answers by itself.
        probe = Caller(controller, token, host)
        eventually(lambda: probe.ask().status not in (404, 502, 503), 60, interval=0.5)
        return Caller(controller, token, host, **options)

    def replicas(self, deployment: str = "chat-predictor") -> int:
        return self.get(f"deployment/{deployment}")["spec"]["replicas"]

    def wait_until_asleep(self) -> None:
        eventually(
            lambda: self.replicas() == 0 and not self.ready_pods(), PATIENCE, what="the model to sleep"
        )

    def logs(self) -> str:
        """Of every container that the namespace has had and the kubelet still keeps."""
        files = sorted((self._node.folder / "pod-logs").glob(f"{self.project.namespace}_*/*/*.log"))
        texts = []
        for file in files:
            with contextlib.suppress(FileNotFoundError):
                texts.append(f"--- {file.parent}\n{file.read_text()}")
        return "".join(texts)

    def journal(self) -> str:
        return (self._folder / "journal").read_text()

    def calls_that_arrived(self) -> list[str]:
        return [json.loads(line)["headers"].get(CALL_HEADER, [""])[0] for line in self.journal().splitlines()]

    def kill(self, pod: Any) -> None:
        """Sends SIGKILL to one of a pod's containers. Even a forced deletion would send SIGTERM first."""
        kill_container(self._node, pod["status"]["containerStatuses"][0])


def is_ready(pod: Any) -> bool:
    conditions = {each["type"]: each["status"] for each in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


def kill_container(node: NodeCluster, status: Any) -> None:
    identifier = status["containerID"].removeprefix("containerd://")
    containerd = [f"--address={node.folder}/containerd.sock", "--namespace=k8s.io"]
    # It may have ended already.
    run("ctr", *containerd, "tasks", "kill", "--signal=SIGKILL", identifier, check=False, timeout=60)


@contextlib.contextmanager
def operator_stopped(cluster: Cluster) -> Iterator[None]:
    replicas = cluster.get(f"deployment/{NAME}", "-n", NAMESPACE)["spec"]["replicas"]
    cluster.kubectl("scale", f"deployment/{NAME}", "-n", NAMESPACE, "--replicas=0")
    try:
        eventually(lambda: not operator_pods(cluster), 60)
        yield
    finally:
        cluster.kubectl("scale", f"deployment/{NAME}", "-n", NAMESPACE, f"--replicas={replicas}")
        wait_for_operator(cluster)


@contextlib.contextmanager
def operator_flag(cluster: Cluster, flag: str) -> Iterator[None]:
    def set_arguments(arguments: list[str]) -> None:
        patch = [{"op": "replace", "path": "/spec/template/spec/containers/0/args", "value": arguments}]
        cluster.kubectl(
            "patch", f"deployment/{NAME}", "-n", NAMESPACE, "--type=json", "-p", json.dumps(patch)
        )
        wait_for_operator(cluster)

    template = cluster.get(f"deployment/{NAME}", "-n", NAMESPACE)["spec"]["template"]
    usual = template["spec"]["containers"][0]["args"]
    set_arguments([*usual, flag])
    try:
        yield
    finally:
        set_arguments(usual)
