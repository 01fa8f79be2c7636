"""The release before this one, made from git's history: its chart, its command and its image."""

import platform
import sys
import tomllib
import venv
from dataclasses import dataclass
from pathlib import Path

from tests.harness import CHECKOUT, UnavailableError, downloads, images
from tests.harness.cache import cached
from tests.harness.commands import run

COMMIT = "5323e21493ae7da64ce3f22446991887ba593531"
VERSION = "0.1.0"
IMAGE = f"slipway:{VERSION}"


@dataclass(frozen=True)
class LastRelease:
    """Where its parts are."""

    chart: Path
    command: Path
    image_archive: Path


def prepare() -> LastRelease:
    downloads.node_programs()
    folder = cached("last-release", (COMMIT, platform.machine(), sys.base_prefix), _build)
    return LastRelease(
        folder / "source/deploy/helm/slipway", folder / "venv/bin/slipway", folder / "image.tar"
    )


def _build(folder: Path) -> None:
    source = folder / "source"
    _export(source)

    # Its own pins, which this checkout's may have left behind.
    project = tomllib.loads((source / "pyproject.toml").read_text())
    wanted = [*project["project"]["dependencies"], *project["build-system"]["requires"], "py-rattler"]
    wheels = folder / "last-release-wheels"
    pip = [sys.executable, "-m", "pip"]
    run(*pip, "wheel", f"--wheel-dir={wheels}", f"--constraint={source / 'constraints.txt'}", *wanted)

    images.build_operator_archive_of(source, wheels, folder / "image.tar", IMAGE)

    venv.create(folder / "venv", symlinks=True)
    offline = ["--no-index", f"--find-links={wheels}", "--no-compile"]
    run(*pip, f"--python={folder / 'venv/bin/python'}", "install", *offline, source)


def _export(source: Path) -> None:
    if run("git", "cat-file", "-e", COMMIT, cwd=CHECKOUT, check=False).returncode != 0:
        raise UnavailableError(
            f"the upgrade is tested from commit {COMMIT[:7]}, which this checkout lacks;"
            " in a shallow clone, run `git fetch --unshallow`"
        )
    archive = source.with_suffix(".tar")
    run("git", "archive", f"--output={archive}", COMMIT, cwd=CHECKOUT)
    source.mkdir()
    run("tar", "--extract", f"--file={archive}", f"--directory={source}")
    archive.unlink()
