"""`slipway manifests`, and the choices about an installation that it shares with `slipway install`."""

from dataclasses import dataclass

from slipway.api.platform import DASHBOARD
from slipway.cli.console import note, show_objects
from slipway.cli.options import CommandOptions
from slipway.errors import RejectedError, UserError
from slipway.install import model, values
from slipway.install.component_lists import read_component_list
from slipway.install.names import NAMESPACE
from slipway.install.template import HelmRelease
from slipway.kube.objects import Json
from slipway.manifests.reader import MAX_BYTES, read_documents
from slipway.registry.components import INSTALLABLE, parse_components


@dataclass(frozen=True)
class ReleaseOptions(CommandOptions):
    """The flags that say what an installation holds: its image, its components and the chart's values."""

    image: str | None
    mirror: str | None
    values: list[str]
    dashboard: bool
    components: str | None
    component_list: str | None


@dataclass(frozen=True)
class ManifestsOptions(ReleaseOptions):
    """The arguments of `slipway manifests`: the installation, and which part of it to print."""

    crds: bool
    output: str


def manifests(options: ManifestsOptions) -> int:
    release = release_from(options)
    objects = model.definitions(release.values) if options.crds else model.installation(release)
    show_objects(objects, options.output)
    return 0


def release_from(options: ReleaseOptions) -> HelmRelease:
    """Merge the files of values and then the flags, so that a flag wins."""
    layers = [layer for file in options.values for layer in _read_values(file)]
    if options.image is not None:
        layers.append(values.image_values(options.image))
    if options.mirror is not None:
        layers.append({"mirror": options.mirror.rstrip("/")})
    if options.components is not None:
        layers.append(values.component_values(parse_components(options.components, INSTALLABLE)))
    if options.component_list is not None:
        listed = read_component_list(options.component_list)
        note(f"components: {', '.join(listed.components)}")
        if listed.not_provided:
            note(f"Slipway does not provide: {', '.join(listed.not_provided)}")
        layers.append(values.component_values(listed.components))
    if options.dashboard:
        layers.append({"components": {DASHBOARD: True}})
    return HelmRelease(options.namespace or NAMESPACE, values.choose(*layers))


def _read_values(name: str) -> list[Json]:
    try:
        with open(name, "rb") as file:
            documents, findings = read_documents(name, file.read(MAX_BYTES + 1), nulls=True)
    except OSError as error:
        raise UserError(f"cannot read {name}: {error.strerror}") from None
    if findings:
        raise RejectedError(findings)
    if not all(isinstance(document.value, dict) for document in documents):
        raise UserError(f"{name} does not hold values; write a mapping, as in the chart's values.yaml")
    return [document.value for document in documents]
