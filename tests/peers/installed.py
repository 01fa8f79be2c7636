"""Slipway as a user installs it, with a process in place of the pod that no node starts."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from slipway.registry.components import OPTIONAL_ROLES
from tests.api.operator import OperatorProcess, write_kubeconfig
from tests.harness.control_plane import ControlPlane
from tests.harness.installation import NAME, NAMESPACE, slipway

IMAGE = "registry.example/slipway:dev"


def install(plane: ControlPlane, *flags: str, check: bool = True, **values: object):
    file = plane.folder / "values.json"
    file.write_text(json.dumps({"optionalRoles": dict.fromkeys(OPTIONAL_ROLES, True), **values}))
    return slipway(plane, "install", "--no-wait", f"--image={IMAGE}", "--values", file, *flags, check=check)


@contextmanager
def slipway_operator(plane: ControlPlane) -> Iterator[OperatorProcess]:
    deployment = plane.get(f"deployment/{NAME}", "-n", NAMESPACE)
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    flags = [each.replace("$(SLIPWAY_IMAGE)", IMAGE) for each in container["command"][1:] + container["args"]]
    token = plane.kubectl("create", "token", NAME, "-n", NAMESPACE).stdout.strip()
    server = {"server": plane.url, "certificate-authority": str(plane.ca_file)}
    kubeconfig = write_kubeconfig(plane.folder / "slipway.json", server, {"token": token})
    operator = OperatorProcess(kubeconfig, plane.folder / "slipway.out", *flags)
    try:
        yield operator.ready()
    finally:
        operator.kill()
    assert [entry for entry in operator.log() if entry["level"] == "error"] == []
