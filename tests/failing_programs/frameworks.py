"""What the failing programs need besides this environment."""

import os
import sys
from pathlib import Path

from tests.harness import environments
from tests.harness.cache import cached
from tests.harness.commands import run

# They use this environment's PyTorch, so they are installed without their dependencies.
LAUNCHERS = ("accelerate==1.16.0", "deepspeed==0.20.4", "einops", "hjson", "msgpack", "ninja", "py-cpuinfo")


def launchers() -> Path:
    def fill(folder: Path) -> None:
        options = ["--no-deps", "--no-build-isolation", f"--target={folder}"]
        environment = os.environ | {"DS_ACCELERATOR": "cpu"}
        run(sys.executable, "-m", "pip", "install", *options, *LAUNCHERS, env=environment)

    return cached("launchers", (LAUNCHERS, sys.version_info[:2]), fill)


def download() -> None:
    """Fetches all that the programs need, so that they can run without a network."""
    launchers()
    environments.more_frameworks()
    environments.open_mpi()
