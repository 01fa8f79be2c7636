"""Programs from Debian's packages. Unpacked and not installed, since that would start them as services."""

import os
import platform
import shutil
from pathlib import Path

from tests.harness import UnavailableError
from tests.harness.cache import cached, lock
from tests.harness.commands import run


def debian_program(program: str, *older_packages: str) -> Path:
    """From the package of its name or, on releases that lack that, the first of the others that they have."""
    return unpacked_package(program, *older_packages) / "usr/bin" / program


def unpacked_package(program: str, *older_packages: str) -> Path:
    """A folder that holds the files of that package."""
    if not shutil.which("apt-get"):
        raise UnavailableError(f"{program} comes from Debian's packages")

    def fill(folder: Path) -> None:
        if os.geteuid() == 0:
            with lock("apt"):
                run("apt-get", "update", check=False)
        *preferred, last = program, *older_packages
        if all(run("apt-get", "download", each, cwd=folder, check=False).returncode for each in preferred):
            run("apt-get", "download", last, cwd=folder)
        run("dpkg-deb", "--extract", next(folder.glob("*.deb")), folder)

    return cached(program, platform.machine(), fill)


def promtool_program() -> Path:
    return debian_program("promtool", "prometheus")
