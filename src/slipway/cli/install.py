"""The commands that print, apply and remove the installation."""

from argparse import Namespace

from slipway.api.platform import DASHBOARD
from slipway.cli.console import note, show_objects
from slipway.errors import RejectedError, UserError
from slipway.install import model, values
from slipway.install.component_lists import read_component_list
from slipway.install.names import NAMESPACE
from slipway.install.template import HelmRelease
from slipway.kube.objects import Json
from slipway.manifests.reader import MAX_BYTES, read_documents
from slipway.registry.components import INSTALLABLE, parse_components


def manifests(arguments: Namespace) -> int:
    release = release_from(arguments)
    objects = model.definitions(release.values) if arguments.crds else model.installation(release)
    show_objects(objects, arguments.output)
    return 0


def release_from(arguments: Namespace) -> HelmRelease:
    layers = [layer for file in arguments.values for layer in _read_values(file)]
    if arguments.image is not None:
        layers.append(values.image_values(arguments.image))
    if arguments.mirror is not None:
        layers.append({"mirror": arguments.mirror.rstrip("/")})
    if arguments.components is not None:
        layers.append(values.component_values(parse_components(arguments.components, INSTALLABLE)))
    if arguments.component_list is not None:
        listed = read_component_list(arguments.component_list)
        note(f"components: {', '.join(listed.components)}")
        if listed.not_provided:
            note(f"Slipway does not provide: {', '.join(listed.not_provided)}")
        layers.append(values.component_values(listed.components))
    if arguments.dashboard:
        layers.append({"components": {DASHBOARD: True}})
    return HelmRelease(arguments.namespace or NAMESPACE, values.choose(*layers))


def _read_values(name: str) -> list[Json]:
    try:
        with open(name, "rb") as file:
            documents, findings = read_documents(name, file.read(MAX_BYTES + 1), nulls=True)
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None
    if findings:
        raise RejectedError(findings)
    if not all(isinstance(each.value, dict) for each in documents):
        raise UserError(f"{name} does not hold values; write a mapping, as in the chart's values.yaml")
    return [each.value for each in documents]
