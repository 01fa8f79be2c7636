"""The commands that print, apply and remove the installation."""

from argparse import Namespace

from slipway.api.plan import OWN_IMAGE
from slipway.cli.console import show_objects
from slipway.install import model


def manifests(arguments: Namespace) -> int:
    everything = model.installation(arguments.image or OWN_IMAGE, arguments.namespace or model.NAMESPACE)
    show_objects(model.definitions() if arguments.crds else everything, arguments.output)
    return 0
