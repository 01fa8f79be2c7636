"""Helm and Kustomize, from conda-forge."""

import os
import platform
import subprocess
from pathlib import Path
from typing import Any

import yaml

from tests.harness import CHECKOUT
from tests.harness.cache import cached
from tests.harness.cluster import Cluster
from tests.harness.commands import run
from tests.harness.downloads import install_conda_packages

PACKAGES = ("kubernetes-helm=4.2.0", "kustomize=5.8.1")


def packager_programs() -> Path:
    pins = (PACKAGES, platform.machine())
    return cached("packagers", pins, lambda folder: install_conda_packages(folder, *PACKAGES)) / "bin"


def parse(text: str) -> list[Any]:
    return [each for each in yaml.load_all(text, yaml.CSafeLoader) if each]


class Packagers:
    """The two programs, and the packagings in `deploy`. They keep their own files in `scratch`."""

    def __init__(self, scratch: Path, deploy: Path = CHECKOUT / "deploy") -> None:
        self.chart = deploy / "helm/slipway"
        self.kustomize = deploy / "kustomize"
        self._programs = packager_programs()
        self._homes = {f"HELM_{name}_HOME": str(scratch) for name in ("CACHE", "CONFIG", "DATA")}

    def helm(
        self, *args: object, on: Cluster | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        env = (on.env if on else dict(os.environ)) | self._homes
        return run(self._programs / "helm", *args, "--namespace=slipway-system", env=env, check=check)

    def template(self, *flags: object) -> list[Any]:
        return parse(self.helm("template", "slipway", self.chart, *flags).stdout)

    def build(self, folder: Path) -> list[Any]:
        result = run(self._programs / "kustomize", "build", folder)
        assert not result.stderr
        return parse(result.stdout)

    def overlay(self, folder: Path, below: str, components: tuple[str, ...] = (), **fields: object) -> Path:
        """Writes a user's own kustomization, on top of one of ours."""

        def relative(name: str) -> str:
            return os.path.relpath(self.kustomize / name, folder)

        parts = {"resources": [relative(below)], "components": [relative(each) for each in components]}
        folder.mkdir(exist_ok=True)
        (folder / "kustomization.yaml").write_text(yaml.safe_dump(parts | fields))
        return folder
