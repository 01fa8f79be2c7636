"""Volcano and scheduler-plugins, built elsewhere, as processes beside a ControlPlane.

Each is installed from its own manifests, read in place. Each of its Deployments becomes a process with that
Deployment's arguments, configuration and service account, and with addresses on loopback.
"""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar, Self

import trustme

from tests.harness import UnavailableError
from tests.harness.commands import run
from tests.harness.control_plane import ControlPlane
from tests.harness.daemons import Daemons, free_port
from tests.harness.installation import wait_for_definitions
from tests.harness.isolation import isolate_network
from tests.harness.packagers import packager_programs, parse
from tests.harness.upstream import path_from, webhook_clients


class GangScheduler:
    """Runs for the length of a `with` block, and stays installed after it."""

    # What a pod's `schedulerName` must be.
    name: ClassVar[str]
    namespace: ClassVar[str]
    pod_groups: ClassVar[str]
    source_variable: ClassVar[str]
    # By the name of each Deployment, the variable that holds the path of its program.
    program_variables: ClassVar[Mapping[str, str]]

    def __init__(self) -> None:
        self._source = path_from(self.source_variable)
        self._programs = {name: path_from(variable) for name, variable in self.program_variables.items()}
        if not isolate_network():
            raise UnavailableError(f"{self.name} runs only in a network namespace, and there is none")

    def __enter__(self) -> Self:
        self._daemons = Daemons()
        self.folder = self._daemons.folder
        return self

    def __exit__(self, *_: object) -> None:
        self._daemons.__exit__()

    def start(self, plane: ControlPlane) -> None:
        raise NotImplementedError

    def _install(self, plane: ControlPlane, objects: list[Any]) -> None:
        self._plane = plane
        self._objects = objects
        # Their pods could not run, and would take up the nodes' room.
        others = [each for each in objects if each["kind"] not in ("Deployment", "Job")]
        plane.kubectl("apply", "--server-side", "--filename=-", input="".join(map(json.dumps, others)))
        wait_for_definitions(plane)

    def _object(self, kind: str, name: str) -> Any:
        (found,) = (
            each for each in self._objects if (each["kind"], each["metadata"]["name"]) == (kind, name)
        )
        return found

    def _kubeconfig(self, deployment: str) -> Path:
        pod = self._object("Deployment", deployment)["spec"]["template"]["spec"]
        account = pod.get("serviceAccountName") or pod["serviceAccount"]
        token = self._plane.kubectl("create", "token", account, "-n", self.namespace, "--duration=6h")
        config = json.loads(self._plane.kubeconfig.read_text())
        config["users"][0]["user"] = {"token": token.stdout.strip()}
        file = self.folder / f"{deployment}.kubeconfig"
        file.write_text(json.dumps(config))
        return file

    def _launch(self, deployment: str, *flags: str, **variables: str) -> None:
        """`flags` follow the Deployment's own arguments, and so overrule them."""
        (container,) = self._object("Deployment", deployment)["spec"]["template"]["spec"]["containers"]
        arguments = [each for each in container.get("args") or () if each.startswith("-")]
        written = {each["name"]: each["value"] for each in container.get("env", ())}
        env = os.environ | written | variables
        self._daemons.start(deployment, self._programs[deployment], *arguments, *flags, env=env)

    def _write_config(self, config_map: str) -> Path:
        ((name, text),) = self._object("ConfigMap", config_map)["data"].items()
        # Volcano watches the whole folder of a configuration, so no log may be beside it.
        file = self.folder / config_map / name
        file.parent.mkdir()
        file.write_text(text)
        return file

    def _wait_for_log(self, deployment: str, words: str) -> None:
        log = self.folder / f"{deployment}.log"
        self._daemons.wait_until(lambda: words in log.read_text(), f"{deployment} to be ready")


class Volcano(GangScheduler):
    """Volcano's admission webhooks, controller manager and scheduler."""

    name = "volcano"
    namespace = "volcano-system"
    pod_groups = "podgroups.scheduling.volcano.sh"
    source_variable = "SLIPWAY_VOLCANO_SOURCE"
    program_variables: ClassVar = {
        "volcano-admission": "SLIPWAY_VOLCANO_ADMISSION",
        "volcano-controllers": "SLIPWAY_VOLCANO_CONTROLLERS",
        "volcano-scheduler": "SLIPWAY_VOLCANO_SCHEDULER",
    }

    def start(self, plane: ControlPlane) -> None:
        objects = parse((self._source / "installer/volcano-development.yaml").read_text())
        port = free_port()
        for each in objects:
            for client in webhook_clients(each):
                client["service"]["port"] = port
            if (each["kind"], each["metadata"]["name"]) == ("Service", "volcano-admission-service"):
                each["spec"] = {"type": "ExternalName", "externalName": "localhost"}
        self._install(plane, objects)

        self._launch_on_loopback(
            "volcano-admission",
            *self._issue_certificate(),
            f"--admission-conf={self._write_config('volcano-admission-configmap')}",
            "--listen-address=127.0.0.1",
            f"--port={port}",
        )
        self._daemons.wait_until(self._admits_a_group, "Volcano's webhooks")
        self._launch_on_loopback("volcano-controllers", f"--listen-address=127.0.0.1:{free_port()}")
        self._launch_on_loopback(
            "volcano-scheduler",
            f"--scheduler-conf={self._write_config('volcano-scheduler-configmap')}",
            f"--listen-address=127.0.0.1:{free_port()}",
        )
        self._daemons.wait_until(self._default_queue_is_open, "Volcano's default queue")
        self._wait_for_log("volcano-scheduler", "Open Session")

    def _launch_on_loopback(self, deployment: str, *flags: str) -> None:
        self._launch(
            deployment,
            f"--kubeconfig={self._kubeconfig(deployment)}",
            f"--healthz-address=127.0.0.1:{free_port()}",
            *flags,
            DEBUG_SOCKET_DIR=str(self.folder),
        )

    def _issue_certificate(self) -> list[str]:
        """Does the work of the installation's Job, and returns the flags that name the files."""
        authority = trustme.CA()
        authority.cert_pem.write_to_path(self.folder / "ca.crt")
        server = authority.issue_cert(f"volcano-admission-service.{self.namespace}.svc")
        server.private_key_and_cert_chain_pem.write_to_path(self.folder / "server.pem")
        return ["--ca-cert-file=ca.crt", "--tls-cert-file=server.pem", "--tls-private-key-file=server.pem"]

    def _admits_a_group(self) -> bool:
        kind = {"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "PodGroup"}
        group = kind | {"metadata": {"name": "trial"}}
        trial = ("create", "--dry-run=server", "--filename=-")
        return not self._plane.kubectl(*trial, input=json.dumps(group), check=False).returncode

    def _default_queue_is_open(self) -> bool:
        queues = self._plane.get("queues.scheduling.volcano.sh")["items"]
        states = {each["metadata"]["name"]: each.get("status", {}).get("state") for each in queues}
        return states.get("default") == "Open"


class SchedulerPlugins(GangScheduler):
    """The scheduler and controller of the chart `as-a-second-scheduler`. Needs the fixture `packagers`."""

    name = "scheduler-plugins-scheduler"
    namespace = "scheduler-plugins"
    pod_groups = "podgroups.scheduling.x-k8s.io"
    source_variable = "SLIPWAY_PLUGINS_SOURCE"
    program_variables: ClassVar = {
        "scheduler-plugins-controller": "SLIPWAY_PLUGINS_CONTROLLER",
        "scheduler-plugins-scheduler": "SLIPWAY_PLUGINS_SCHEDULER",
    }

    def start(self, plane: ControlPlane) -> None:
        chart = self._source / "manifests/install/charts/as-a-second-scheduler"
        flags = (f"--namespace={self.namespace}", "--include-crds")
        rendered = run(packager_programs() / "helm", "template", chart, *flags, env=plane.env)
        plane.kubectl("create", "namespace", self.namespace)
        self._install(plane, parse(rendered.stdout))

        controller = "scheduler-plugins-controller"
        self._launch(
            controller,
            f"--metricsAddr=127.0.0.1:{free_port()}",
            f"--probeAddr=127.0.0.1:{free_port()}",
            KUBECONFIG=str(self._kubeconfig(controller)),
        )
        file = self._write_config("scheduler-config")
        (config,) = parse(file.read_text())
        config["clientConnection"] = {"kubeconfig": str(self._kubeconfig(self.name))}
        file.write_text(json.dumps(config))
        self._launch(self.name, f"--config={file}", "--secure-port=0", "-v=3")
        self._wait_for_log(controller, "Starting workers")
        self._wait_for_log(self.name, "Handlers synced")
