"""Slipway as users get it, from `make dist` or from git, in environments that cannot see the checkout."""

import importlib.metadata
import os
import platform
import shutil
import sys
import sysconfig
import venv
from dataclasses import dataclass
from pathlib import Path

from slipway import __version__
from tests.harness import CHECKOUT, downloads, isolation
from tests.harness.cache import cached
from tests.harness.commands import run

# PyTorch, and what it needs that Slipway's own requirements do not bring.
PYTORCH_MODULES = ("torch", "torchgen", "functorch", "sympy", "mpmath", "networkx")


@dataclass(frozen=True)
class Distribution:
    """What `make dist` builds."""

    wheel: Path
    chart: Path
    manifest: Path


def build(image: str, folder: Path) -> Distribution:
    offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(downloads.wheelhouse())}
    run(sys.executable, CHECKOUT / "scripts/dist.py", image, folder, env=os.environ | offline, timeout=600)
    (wheel,) = folder.glob("*.whl")
    return Distribution(wheel, folder / f"slipway-{__version__}.tgz", folder / "slipway.yaml")


def git_url(folder: Path) -> str:
    """A snapshot of the working tree, so that uncommitted work is tested and ignored files are not."""
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).stdout
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, folder / name)
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--message=Snapshot"]):
        run("git", *identity, *command, cwd=folder, env=env)
    return f"git+{folder.as_uri()}"


def install(url: str, folder: Path, *, to_serve: bool = False) -> dict[str, str]:
    """Installs into a new environment, and returns the variables of a shell that has only that one."""
    venv.create(folder, symlinks=True)
    env = isolation.QUIET | {"PATH": os.pathsep.join([str(folder / "bin"), os.defpath]), "HOME": str(folder)}
    wheels = downloads.serving_wheelhouse() if to_serve else downloads.wheelhouse()
    flags = ["--no-index", f"--find-links={wheels}", "--no-cache-dir", "--no-compile"]
    name = "slipway-operator[serve]" if to_serve else "slipway-operator"
    pip = [sys.executable, "-m", "pip", f"--python={folder / 'bin/python'}"]
    run(*pip, "install", *flags, f"{name} @ {url}", env=env, timeout=900)
    if to_serve:
        _lend_pytorch(folder)
    found = run("python", "-c", "import slipway; print(slipway.__file__)", cwd=folder, env=env).stdout
    assert Path(found).is_relative_to(folder)
    return env | {"SLIPWAY_ENGINE": "none"}


def _lend_pytorch(folder: Path) -> None:
    """Links only that from the tests' own environment, where a missing dependency would go unnoticed."""
    ours = Path(sysconfig.get_path("purelib"))
    theirs = Path(sysconfig.get_path("purelib", vars={"base": folder}))
    record = f"torch-{importlib.metadata.version('torch')}*-info"
    for path in [*(ours / name for name in PYTORCH_MODULES), *ours.glob(record)]:
        (theirs / path.name).symlink_to(path)


def workflow_linters() -> Path:
    """A folder with actionlint, and with shellcheck, which it calls for each script."""
    return _programs("workflow-linters", ["actionlint=1.7.12", "shellcheck=0.11.0"])


def kind_programs() -> Path:
    """A folder with the kind that `make kind` installs."""
    return _programs("kind", (CHECKOUT / "scripts/kind-environment.txt").read_text().split())


def _programs(name: str, packages: list[str]) -> Path:
    pins = (packages, platform.machine())
    return cached(name, pins, lambda folder: downloads.install_conda_packages(folder, *packages)) / "bin"
