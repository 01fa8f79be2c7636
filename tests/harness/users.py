"""Users with fewer rights than the administrator whose kubeconfig a test cluster has."""

import os
from pathlib import Path

from tests.api.operator import write_kubeconfig
from tests.harness.control_plane import ControlPlane


def editor_of(plane: ControlPlane, namespace: str, folder: Path) -> dict[str, str]:
    """The environment of someone who has the role `edit` in that namespace, and nothing else."""
    plane.kubectl("-n", namespace, "create", "serviceaccount", "editor")
    binding = ["editor", "--clusterrole=edit", f"--serviceaccount={namespace}:editor"]
    plane.kubectl("-n", namespace, "create", "rolebinding", *binding)
    token = plane.kubectl("-n", namespace, "create", "token", "editor").stdout.strip()
    cluster = {"server": plane.url, "certificate-authority": str(plane.ca_file)}
    kubeconfig = write_kubeconfig(folder / "editor.json", cluster, {"token": token}, namespace)
    return os.environ | {"KUBECONFIG": str(kubeconfig)}
