"""Installs conda-forge packages into a folder: conda_prefix.py FOLDER SPEC...

Needs py-rattler and no other tool. Downloads are kept in rattler's per-user cache.
"""

import asyncio
import os
import sys

import rattler


async def install(prefix: str, specs: list[str]) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target_prefix=prefix, show_progress=sys.stderr.isatty())


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    asyncio.run(install(os.path.abspath(sys.argv[1]), sys.argv[2:]))
