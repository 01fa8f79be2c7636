"""Rewrites constraints.txt with the newest versions that satisfy pyproject.toml and the PyTorch prefix."""

import json
import subprocess
import sys
import tomllib
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent


def main() -> None:
    build = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    # pip must not replace what conda-forge installed and PyTorch depends on.
    shared = [
        spec.replace("=", "==")
        for spec in (ROOT / "scripts/pytorch-environment.txt").read_text().split()
        if spec.startswith(("numpy=", "setuptools="))
    ]
    resolve = [sys.executable, "-m", "pip", "install", "--quiet", "--dry-run", "--ignore-installed"]
    report = subprocess.check_output([*resolve, "--report", "-", ".[dev,test]", *build, *shared], cwd=ROOT)
    pins = {
        item["metadata"]["name"].lower().replace("_", "-"): item["metadata"]["version"]
        for item in json.loads(report)["install"]
        if not item["is_direct"]
    }
    # The same release goes by one name on x86-64 Linux and by the other elsewhere.
    pins["tensorflow"] = pins["tensorflow-cpu"] = pins.get("tensorflow-cpu") or pins["tensorflow"]
    lines = [f"{name}=={version}\n" for name, version in sorted(pins.items())]
    (ROOT / "constraints.txt").write_text("# Written by `make constraints`.\n" + "".join(lines))


if __name__ == "__main__":
    main()
