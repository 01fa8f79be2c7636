"""The grammar of the commands that install Slipway. It imports almost nothing, so that --help is quick."""

import argparse
from collections.abc import Callable


def add_installation_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    summary = "print the installation, for kubectl apply -f -"
    manifests = command("manifests", "install:manifests", summary, results="yaml")
    manifests.add_argument("--crds", action="store_true", help="print only the CustomResourceDefinitions")
    manifests.add_argument("--image", help="the operator's image, built from the Containerfile")
