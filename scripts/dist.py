"""Builds the wheel, the packaged chart and the one-file manifest. Each installs the named image."""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from slipway import __version__
from slipway.errors import UserError
from slipway.install import values

ROOT = Path(__file__).resolve().parent.parent
SETTINGS = "src/slipway/planning/settings.py"


def repository_and_tag(image: str) -> tuple[str, str]:
    """With no tag, the tag is the version."""
    parts = values.image_values(image)["image"]
    if parts["digest"]:
        raise UserError("the model server's image cannot be named after a digest; give a tag")
    has_tag = image != parts["repository"]
    return parts["repository"], parts["tag"] if has_tag else __version__


def copy_source(copy: Path, repository: str, tag: str) -> None:
    """Copy what the wheel is made from, and write the image's name into the copy."""
    shutil.copytree(ROOT / "src", copy / "src", ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, copy)
    text = (copy / SETTINGS).read_text()
    for name, value in {"OWN_REPOSITORY": repository, "OWN_TAG": tag}.items():
        text, count = re.subn(f"^{name} = .*", f'{name} = "{value}"', text, flags=re.M)
        if count != 1:
            raise UserError(f"{SETTINGS} must set {name} on one line")
    (copy / SETTINGS).write_text(text)


def build_wheel(source: Path, folder: Path) -> None:
    # pip splits a path in these variables at its spaces, which a URL does not have.
    constraints = (ROOT / "constraints.txt").as_uri()
    env = os.environ | {"PIP_CONSTRAINT": constraints, "PIP_BUILD_CONSTRAINT": constraints}
    flags = ["--quiet", "--disable-pip-version-check", "--no-deps", f"--wheel-dir={folder}"]
    subprocess.run([sys.executable, "-m", "pip", "wheel", *flags, source], env=env, check=True)


def build_chart_and_manifest(source: Path, folder: Path) -> None:
    deploy = source / "deploy"
    env = os.environ | {"PYTHONPATH": str(source / "src")}
    subprocess.run([sys.executable, "-m", "slipway.install.deploy_files", deploy], env=env, check=True)
    shutil.copy(deploy / "slipway.yaml", folder)
    # This is all that `helm package` does for a chart with no dependencies.
    chart = deploy / "helm/slipway"
    with tarfile.open(folder / f"slipway-{__version__}.tgz", "w:gz") as archive:
        for path in sorted(chart.rglob("*")):
            if path.is_file():
                archive.add(path, str(path.relative_to(chart.parent)))


def build(image: str, folder: Path) -> None:
    repository, tag = repository_and_tag(image)
    with tempfile.TemporaryDirectory() as scratch:
        source = Path(scratch, "source")
        # Apart from `folder`, so that a failure leaves no mix of old and new files there.
        built = Path(scratch, "built")
        built.mkdir()
        copy_source(source, repository, tag)
        build_wheel(source, built)
        build_chart_and_manifest(source, built)
        folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(built.iterdir()):
            print(shutil.copy(path, folder))
    print(f"These install {repository}:{tag}, and serve with {repository}-transformers:{tag}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="REPOSITORY[:TAG]; the model server's is REPOSITORY-transformers")
    parser.add_argument("folder", type=Path)
    try:
        build(**vars(parser.parse_args()))
    except (UserError, subprocess.CalledProcessError) as error:
        sys.exit(f"error: {error}")
