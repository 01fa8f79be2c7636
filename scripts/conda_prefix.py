"""Installs conda-forge packages into a folder, with py-rattler and no other tool."""

import argparse
import asyncio
import os
import sys

import rattler


async def install(folder: str, specs: list[str], runs_at: str | None) -> None:
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(
        records, target_prefix=folder, alternative_target_prefix=runs_at, show_progress=sys.stderr.isatty()
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=os.path.abspath)
    parser.add_argument("specs", nargs="+")
    parser.add_argument("--runs-at", help="where the folder will lie when it is used, such as in an image")
    asyncio.run(install(**vars(parser.parse_args())))
    # On a busy machine, one of rattler's threads can outlive the interpreter and abort its shutdown.
    os._exit(0)
