"""The folders in examples/."""

import yaml

from tests.harness import CHECKOUT

EXAMPLES = CHECKOUT / "examples"


def workdir(name: str) -> list[str]:
    return ["--workdir", str(EXAMPLES / name)]


def arguments(name: str) -> list[str]:
    """What `slipway run` takes to run an example unchanged."""
    return [str(EXAMPLES / name), *workdir(name)]


def manifests(name: str) -> list[dict]:
    """Those of job.yaml first."""
    files = sorted((EXAMPLES / name).glob("*.yaml"))
    return [manifest for file in files for manifest in yaml.safe_load_all(file.read_text())]
