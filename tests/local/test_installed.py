"""Slipway as a user gets it: installed by pip into a new environment, and run far from the checkout."""

import os
import shutil
import sys
import venv
from pathlib import Path

import pytest

from tests.harness import CHECKOUT
from tests.harness.commands import run


@pytest.fixture(scope="module")
def repository(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """A snapshot of the working tree, so that uncommitted work is tested and ignored files are not."""
    copy = tmp_path_factory.mktemp("repository")
    listing = run("git", "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=CHECKOUT).stdout
    for name in listing.split("\0"):
        if (CHECKOUT / name).is_file():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, copy / name)
    env = os.environ | {"GIT_CONFIG_GLOBAL": os.devnull}
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for command in (["init"], ["add", "."], ["commit", "--message=Snapshot"]):
        run("git", *identity, *command, cwd=copy, env=env)
    return copy


@pytest.mark.parametrize("source", ["wheel", pytest.param("git", marks=pytest.mark.slow)])
def test_an_installed_slipway_runs_a_job(source: str, repository: Path, wheelhouse: Path, tmp_path: Path):
    pip = [sys.executable, "-m", "pip"]
    offline = ["--no-index", f"--find-links={wheelhouse}", "--no-cache-dir"]
    if source == "wheel":
        run(*pip, "wheel", *offline, "--no-deps", f"--wheel-dir={tmp_path}", repository)
        (requirement,) = tmp_path.glob("*.whl")
    else:
        requirement = f"git+{repository.as_uri()}"
    venv.create(tmp_path / "venv", symlinks=True)
    programs = tmp_path / "venv/bin"
    run(*pip, f"--python={programs / 'python'}", "install", *offline, "--no-compile", requirement)
    shutil.copy(CHECKOUT / "examples/hello.yaml", tmp_path)

    env = {"PATH": os.pathsep.join([str(programs), os.defpath]), "HOME": str(tmp_path)}
    result = run(programs / "slipway", "run", "hello.yaml", cwd=tmp_path, env=env, timeout=120)

    assert "hello from rank 0 of 2" in result.stdout
    assert "hello from rank 1 of 2" in result.stdout
