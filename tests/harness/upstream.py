"""Other projects' controllers, built elsewhere, as processes beside a ControlPlane.

Each is installed from its own manifests, read in place, and runs with its own service account. The variable
that a class names holds the path of the program, and the same with `_SOURCE` that of its source tree.
"""

import base64
import json
import os
import urllib.request
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar, Self

from tests.harness import UnavailableError
from tests.harness.control_plane import ControlPlane
from tests.harness.daemons import Daemons, free_port
from tests.harness.installation import wait_for_definitions
from tests.harness.isolation import isolate_network
from tests.harness.packagers import parse


def path_from(variable: str) -> Path:
    if not os.environ.get(variable):
        raise UnavailableError(f"{variable} is not set; see docs/development.md")
    return Path(os.environ[variable]).resolve(strict=True)


class Peer:
    """Runs for the length of a `with` block, and stays installed after it.

    Call `isolate_network()` before starting the plane: some of these listen on every interface.
    """

    variable: ClassVar[str]
    kustomization: ClassVar[str]
    namespace: ClassVar[str]
    # Of its Deployment, and of its service account.
    name: ClassVar[str]
    certificate_secret: ClassVar[str] = ""

    pid: int
    log: Path

    def __init__(self, plane: ControlPlane, *flags: str, definitions: bool = True) -> None:
        """With `definitions` false, it runs on the CRDs that the plane has."""
        self._program = path_from(self.variable)
        self.source = path_from(f"{self.variable}_SOURCE")
        if not isolate_network():
            raise UnavailableError(f"{self.name} runs only in a network namespace, and there is none")
        self._plane = plane
        self._flags = flags
        # An extension API with no pod behind it would stall the garbage collector.
        self._left_out = {"APIService"} if definitions else {"APIService", "CustomResourceDefinition"}
        self._webhook_port = free_port()
        self._health = f"127.0.0.1:{free_port()}"
        self.metrics_address = f"127.0.0.1:{free_port()}"

    def __enter__(self) -> Self:
        self._daemons = Daemons()
        self.log = self._daemons.folder / f"{self.name}.log"
        self._certificates = self._daemons.folder / "k8s-webhook-server/serving-certs"
        try:
            self.install()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._daemons.__exit__()

    def manifests(self) -> list[Any]:
        """Its installation, with every webhook led to the process. With no node, its pod never starts."""
        objects = parse(self._plane.kubectl("kustomize", self.source / self.kustomization).stdout)
        services = [client["service"] for each in objects for client in webhook_clients(each)]
        for service in services:
            service["port"] = self._webhook_port
        for each in objects:
            if each["kind"] == "Service" and each["metadata"]["name"] in {it["name"] for it in services}:
                each["spec"] = {"type": "ExternalName", "externalName": "localhost"}
        return [each for each in objects if each["kind"] not in self._left_out]

    def install(self) -> None:
        text = "".join(map(json.dumps, self.manifests()))
        self._plane.kubectl("apply", "--server-side", "--force-conflicts", "--filename=-", input=text)
        wait_for_definitions(self._plane)

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def launch(self) -> None:
        folder = self._daemons.folder
        token = self._plane.kubectl("create", "token", self.name, "-n", self.namespace, "--duration=6h")
        config = json.loads(self._plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token.stdout.strip()}
        (folder / "kubeconfig").write_text(json.dumps(config))
        env = os.environ | {"KUBECONFIG": str(folder / "kubeconfig"), "TMPDIR": str(folder)}
        env["NAMESPACE"] = self.namespace
        self.pid = self._daemons.start(self.name, self._program, *self._own_flags(), *self._flags, env=env)

    def wait_until_ready(self) -> None:
        if self.certificate_secret and not (self._certificates / "tls.crt").exists():
            self._daemons.wait_until(self._mount_certificate, f"{self.name} to issue its certificate")
        self._daemons.wait_until(self._is_ready, f"{self.name} to be ready")

    def stop(self) -> None:
        self._daemons.kill(self.name)

    def _own_flags(self) -> list[str]:
        raise NotImplementedError

    def _mount_certificate(self) -> bool:
        """Does the kubelet's part: the controller writes a Secret, and waits to find it among its files."""
        data = self._plane.get("secret", self.certificate_secret, "-n", self.namespace).get("data", {})
        self._certificates.mkdir(parents=True, exist_ok=True)
        if not data:
            return False
        # The certificate last, since that is the file that it waits for.
        for name in ("tls.key", "tls.crt"):
            (self._certificates / "next").write_bytes(base64.b64decode(data[name]))
            (self._certificates / "next").rename(self._certificates / name)
        return True

    def _is_ready(self) -> bool:
        try:
            with urllib.request.urlopen(f"http://{self._health}/readyz", timeout=5):
                return True
        except OSError:
            return False


class TrainingOperator(Peer):
    """Kubeflow's training operator, v1.9."""

    variable = "SLIPWAY_TRAINING_OPERATOR"
    kustomization = "manifests/overlays/standalone"
    namespace = "kubeflow"
    name = "training-operator"
    certificate_secret = "training-operator-webhook-cert"

    # It serves the certificate under TMPDIR, but starts only once a file is at this fixed path.
    _AWAITED = Path("/tmp/k8s-webhook-server/serving-certs/tls.crt")

    def _own_flags(self) -> list[str]:
        return [
            f"--metrics-bind-address={self.metrics_address}",
            f"--health-probe-bind-address={self._health}",
            f"--webhook-server-port={self._webhook_port}",
        ]

    def _mount_certificate(self) -> bool:
        if mounted := super()._mount_certificate():
            self._AWAITED.parent.mkdir(parents=True, exist_ok=True)
            self._AWAITED.touch()
        return mounted

    def launch(self) -> None:
        # It would start its webhook too early on finding another run's file, and late on finding none.
        if (self._certificates / "tls.crt").exists():
            self._AWAITED.touch()
        else:
            self._AWAITED.unlink(missing_ok=True)
        super().launch()


class MpiOperator(Peer):
    """Kubeflow's operator of `v2beta1` MPIJobs."""

    variable = "SLIPWAY_MPI_OPERATOR"
    kustomization = "manifests/overlays/standalone"
    namespace = name = "mpi-operator"

    def _own_flags(self) -> list[str]:
        return ["--kube-api-qps=100"]

    def _is_ready(self) -> bool:
        return "Started workers" in self.log.read_text()


class Kueue(Peer):
    """Kueue's real controller, run as a process beside a control plane."""

    variable = "SLIPWAY_KUEUE"
    kustomization = "config/default"
    namespace = "kueue-system"
    name = "kueue-controller-manager"
    certificate_secret = "kueue-webhook-server-cert"

    def _own_flags(self) -> list[str]:
        shipped = self.source / "config/components/manager/controller_manager_config.yaml"
        (config,) = parse(shipped.read_text())
        config |= {
            "health": {"healthProbeBindAddress": self._health},
            "metrics": {"bindAddress": "0"},
            "webhook": {"host": "127.0.0.1", "port": self._webhook_port, "certDir": str(self._certificates)},
            "leaderElection": {"leaderElect": False},
            "featureGates": {"VisibilityOnDemand": False},
        }
        config["integrations"]["frameworks"].append("kubeflow.org/pytorchjob")
        file = self._daemons.folder / "config.json"
        file.write_text(json.dumps(config))
        return [f"--config={file}"]


def webhook_clients(manifest: Any) -> Iterator[Any]:
    conversion = manifest.get("spec", {}).get("conversion", {})
    for webhook in (*manifest.get("webhooks", ()), *filter(None, [conversion.get("webhook")])):
        yield webhook["clientConfig"]
