"""Katib on a NodeCluster: its own manifests, with images made from programs that were built elsewhere.

Its controller, database manager, suggestion service and metrics collector all run in pods. Only PostgreSQL
runs beside the node.
"""

import json
import os
import platform
import secrets
import tarfile
from pathlib import Path
from typing import Any, Self

from tests.harness import downloads, images
from tests.harness.cache import cached
from tests.harness.commands import run
from tests.harness.daemons import Daemons
from tests.harness.installation import wait_for_definitions
from tests.harness.node_cluster import NODE_ADDRESS, NodeCluster
from tests.harness.packagers import parse
from tests.harness.upstream import path_from
from tests.harness.waiting import eventually

NAMESPACE = "kubeflow"
INJECTION_LABEL = "katib.kubeflow.org/metrics-collector-injection=enabled"
# By the name under which Katib's manifests start each, or which its image gets.
PROGRAMS = {
    "katib-controller": "SLIPWAY_KATIB",
    "katib-db-manager": "SLIPWAY_KATIB_DB_MANAGER",
    "collector": "SLIPWAY_KATIB_COLLECTOR",
    "suggestion": "SLIPWAY_KATIB_SUGGESTION",
}
_POSTGRESQL = "postgresql=17"
# PostgreSQL refuses to run as root. In this user namespace root has another number, and its own files.
_NOT_AS_ROOT = ("unshare", "--map-user=65534", "--map-group=65534")
_UNUSED = ("katib-ui", "katib-postgres")


def download() -> None:
    for variable in (*PROGRAMS.values(), "SLIPWAY_KATIB_SOURCE"):
        path_from(variable)
    _postgresql_programs()


def _postgresql_programs() -> Path:
    pins = (_POSTGRESQL, platform.machine())
    return cached("postgresql", pins, lambda to: downloads.install_conda_packages(to, _POSTGRESQL)) / "bin"


def _image(program: str) -> str:
    return f"localhost/{program}:test"


class Katib:
    """Runs for the length of a `with` block. The CRDs of its trials must exist first."""

    def __init__(self, node: NodeCluster) -> None:
        self._node = node

    def __enter__(self) -> Self:
        self._daemons = Daemons()
        try:
            self._start_database()
            self._import_images()
            self._install()
        except BaseException as error:
            error.add_note(self.report())
            self.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._daemons.__exit__()

    def report(self) -> str:
        """Its pods and the ends of its logs, for a test that has failed."""
        commands = [("get", "pods")]
        commands += [("logs", f"deployment/{name}", "--tail=25") for name in PROGRAMS if "katib" in name]
        return "".join(self._node.kubectl(*each, "-n", NAMESPACE, check=False).stdout for each in commands)

    def _start_database(self) -> None:
        programs = _postgresql_programs()
        data = self._daemons.folder / "data"
        run(*_NOT_AS_ROOT, programs / "initdb", "--no-sync", "--username=katib", data)
        (data / "pg_hba.conf").write_text("host all katib samenet trust\n")
        server = (programs / "postgres", "-D", data, "-F", "-h", NODE_ADDRESS, "-k", "")
        # System V and POSIX shared memory would outlast a server that is killed.
        flags = ("--dynamic_shared_memory_type=mmap",)
        self._daemons.start("postgres", "unshare", "--ipc", *_NOT_AS_ROOT, *server, *flags, env=os.environ)
        creation = (programs / "createdb", "--host", NODE_ADDRESS, "--username=katib", "katib")
        self._daemons.wait_until(lambda: run(*creation, check=False).returncode == 0, "PostgreSQL")

    def _import_images(self) -> None:
        layer = self._daemons.folder / "layer.tar"
        archive = self._daemons.folder / "image.tar"
        for program, variable in PROGRAMS.items():
            with tarfile.open(layer, "w") as contents:
                contents.add(path_from(variable), program)
            images.write_archive(
                archive, _image(program), [layer], path="/", command=[], Entrypoint=[program]
            )
            self._node.import_image(archive)

    def _install(self) -> None:
        overlay = path_from("SLIPWAY_KATIB_SOURCE") / "manifests/v1beta1/installs/katib-standalone-postgres"
        shipped = parse(self._node.kubectl("kustomize", overlay).stdout)
        objects = [each for each in shipped if not each["metadata"]["name"].startswith(_UNUSED)]
        for each in objects:
            if each["kind"] == "Deployment":
                _use_our_image(each)
            elif each["metadata"]["name"] == "katib-config":
                each["data"]["katib-config.yaml"] = _configured(each["data"]["katib-config.yaml"])
        self._node.kubectl("apply", "--server-side", "--filename=-", input="".join(map(json.dumps, objects)))
        wait_for_definitions(self._node)
        eventually(self._is_ready, 300, interval=1, what="Katib's pods to be ready")

    def _is_ready(self) -> bool:
        # The controller waits for a Secret that it writes. An edit to its pod makes the kubelet look again.
        edit = f"poke={secrets.token_hex(4)}"
        self._node.kubectl("annotate", "pods", "--all", "--overwrite", edit, "-n", NAMESPACE, check=False)
        deployments = self._node.get("deployments", "-n", NAMESPACE)["items"]
        return all(each["status"].get("readyReplicas") for each in deployments)


def _use_our_image(deployment: Any) -> None:
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    container["image"] = _image(container["name"])
    container["env"].append({"name": "KATIB_POSTGRESQL_DB_HOST", "value": NODE_ADDRESS})
    # On a busy machine it would kill a program that is merely slow.
    del container["livenessProbe"]


def _configured(text: str) -> str:
    (config,) = parse(text)
    # Katib's standalone overlay lists it, but the one for PostgreSQL does not.
    config["init"]["controller"]["trialResources"].append("TrainJob.v1alpha1.trainer.kubeflow.org")
    config["runtime"] = {
        "metricsCollectors": [{"kind": "StdOut", "image": _image("collector")}],
        "suggestions": [{"algorithmName": "sobol", "image": _image("suggestion")}],
    }
    return json.dumps(config)
