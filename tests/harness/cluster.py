"""What a test can do with any cluster, ours or an existing one."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from tests.harness.commands import run

# A kubectl that hangs should fail its own test, and not use up the time of the whole run.
KUBECTL_SECONDS = 240


class Cluster:
    """A cluster that is known only by its kubeconfig, and is used through kubectl."""

    def __init__(self, kubeconfig: Path) -> None:
        self.kubeconfig = kubeconfig

    @property
    def env(self) -> dict[str, str]:
        """The environment for a program that is to use this cluster."""
        return os.environ | {"KUBECONFIG": str(self.kubeconfig)}

    def kubectl(
        self,
        *args: object,
        input: str | None = None,  # noqa: A002 (named as in subprocess)
        check: bool = True,
    ) -> subprocess.CompletedProcess[str]:
        return run("kubectl", *args, input=input, check=check, env=self.env, timeout=KUBECTL_SECONDS)

    def get(self, *args: object) -> Any:
        """`kubectl get`, parsed."""
        return json.loads(self.kubectl("get", *args, "--output=json").stdout)
