"""What can be chosen about an installation. The chart and `slipway install --values` take the same file."""

import re
from collections.abc import Iterable
from functools import reduce
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from slipway import __version__
from slipway.errors import UserError, quoted, suggest
from slipway.kube.objects import Json
from slipway.planning.settings import OWN_REPOSITORY, OWN_TAG
from slipway.registry.components import COMPONENTS, INSTALLABLE, OPTIONAL_ROLES, ROLES_ON_BY_DEFAULT
from slipway.serving.catalog import default_images

# These patterns mean the same in Helm's regular expressions as in Python's.
REGISTRY_HOST = "^([^/]*[.:][^/]*|localhost)/"
_NAME = "[a-zA-Z0-9][a-zA-Z0-9._-]*(:[0-9]+)?(/[a-z0-9][a-z0-9._-]*)*"
_TAG = "[a-zA-Z0-9_][a-zA-Z0-9._-]*"
_DIGEST = "sha256:[0-9a-f]{64}"

_KEYS: dict[str, Iterable[str]] = {
    "components": INSTALLABLE,
    "optionalRoles": OPTIONAL_ROLES,
    "runtimeImages": default_images(),
}
# What null may not remove, by section: the templates cannot do without these.
_REQUIRED = {
    "Values": ["image", "components", "optionalRoles", "monitoring", "replicas"],
    "Image": ["repository", "pullPolicy"],
}


class _Section(msgspec.Struct, rename="camel", forbid_unknown_fields=True, frozen=True):
    pass


class Image(_Section, frozen=True):
    """The `image` section: the operator's own image."""

    repository: Annotated[str, Meta(pattern=f"^{_NAME}$")] = OWN_REPOSITORY
    tag: Annotated[str, Meta(pattern=f"^({_TAG})?$")] = "" if __version__ == OWN_TAG else OWN_TAG
    digest: Annotated[str, Meta(pattern=f"^({_DIGEST})?$")] = ""
    pull_policy: Literal["Always", "IfNotPresent", "Never"] = "IfNotPresent"


class Monitoring(_Section, frozen=True):
    """The `monitoring` section: which objects to install for Prometheus and Grafana."""

    pod_monitor: bool = False
    alerts: bool = False
    grafana: bool = False
    labels: dict[str, str] = field(default_factory=dict)


class Values(_Section, frozen=True):
    """Every value of the installation, with its default. `DESCRIPTIONS` says what each means."""

    image: Image = Image()
    mirror: Annotated[str, Meta(pattern=f"^({_NAME})?$")] = ""
    image_pull_secrets: tuple[dict[str, str], ...] = ()
    runtime_images: dict[str, Annotated[str, Meta(min_length=1)]] = field(default_factory=dict)
    components: dict[str, bool] = field(
        default_factory=lambda: {name: name in COMPONENTS for name in INSTALLABLE}
    )
    watch_namespace: Annotated[str, Meta(pattern="^([a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?)?$")] = ""
    optional_roles: dict[str, bool] = field(
        default_factory=lambda: {name: name in ROLES_ON_BY_DEFAULT for name in OPTIONAL_ROLES}
    )
    user_roles: bool = True
    job_set_definition: bool = True
    sdk_namespace: bool = True
    allow_manifests_from: tuple[Annotated[str, Meta(pattern="^https?://[^/]+/")], ...] = ()
    extra_args: tuple[str, ...] = ()
    dashboard_args: tuple[str, ...] = ()
    monitoring: Monitoring = field(default_factory=Monitoring)
    replicas: Annotated[int, Meta(ge=0)] = 1
    resources: Json = field(default_factory=lambda: {"requests": {"cpu": "100m", "memory": "128Mi"}})
    pod_labels: dict[str, str] = field(default_factory=dict)
    pod_annotations: dict[str, str] = field(default_factory=dict)
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()
    affinity: Json = field(default_factory=dict)
    topology_spread_constraints: tuple[Json, ...] = ()
    priority_class_name: str = ""


DESCRIPTIONS = {
    "image": "The operator's image. An empty tag is this version; a digest takes the tag's place.",
    "mirror": "A registry, with or without a path, to pull the operator and every built-in runtime from.",
    "imagePullSecrets": "For the operator's pod, each as {name: SECRET}.",
    "runtimeImages": "Other images for built-in runtimes, such as vllm-cuda-image. They are not mirrored.",
    "components": "Each brings its CRDs, its controller and its rights; `dashboard`, a second Deployment.",
    "watchNamespace": "The one namespace in which the operator runs workloads. Empty means all.",
    "optionalRoles": "Rights that only one feature needs.",
    "userRoles": "Extend Kubernetes's admin, edit and view roles to jobs and services.",
    "jobSetDefinition": "Where Kueue is and JobSet is not, add a stand-in for its CRD, or Kueue would exit.",
    "sdkNamespace": "Let the operator create kubeflow-system, for the ConfigMap that Kubeflow's SDK reads.",
    "allowManifestsFrom": "URL prefixes that a DataScienceCluster's devFlags.manifests may name.",
    "extraArgs": "More flags for `slipway operator`, such as --ingress-domain=models.example.com.",
    "dashboardArgs": "More flags for the dashboard's `slipway ui`, such as --profile-namespace=profiles.",
    "monitoring": "PodMonitors, a PrometheusRule, a dashboard for Grafana, and labels for the first two.",
    "replicas": "One leads, and the others stand by.",
    "resources": "From here on, the operator's pod. The dashboard's shares nodeSelector and tolerations.",
}


def defaults() -> Json:
    return msgspec.json.decode(msgspec.json.encode(Values()), type=Json)


def choose(*layers: Json) -> Json:
    """Merge each layer of values over the defaults, as Helm does, and check the result."""
    values: Json = _merge(defaults(), reduce(_merge, layers, {}))
    _check_keys("value", values, defaults())
    for section, keys in _KEYS.items():
        if isinstance(values[section], dict):
            _check_keys(f"key of {section}", values[section], keys)
    for given, names in ((values, _REQUIRED["Values"]), (values["image"], _REQUIRED["Image"])):
        for name in names:
            if isinstance(given, dict) and given[name] is None:
                raise UserError(f"the value {name} cannot be null; leave it out, or set it")
    # Kubernetes's own fields have no empty form, so a null there leaves nothing behind.
    values = dict(_without_nulls(values, defaults() | {"resources": {}}))
    try:
        msgspec.convert(values, Values)
    except msgspec.ValidationError as error:
        raise UserError(f"bad value: {str(error).replace('`$.', '`')}") from None
    if not any(values["components"][name] for name in COMPONENTS):
        raise UserError("every component of the operator is off; turn one on")
    return values


def image_values(reference: str) -> Json:
    """The values that `--image` stands for."""
    match = re.fullmatch(f"(?P<name>{_NAME})(:(?P<tag>{_TAG}))?(@(?P<digest>{_DIGEST}))?", reference)
    if not match:
        raise UserError(f"{quoted(reference)} is not an image; write it as REGISTRY/NAME:TAG")
    name = match["name"]
    tag = match["tag"]
    if "/" not in name and ":" in name:
        # With no path after it, a number is a tag and not a port.
        name, _, tag = name.partition(":")
    return {"image": {"repository": name, "tag": tag or "latest", "digest": match["digest"] or ""}}


def component_values(names: Iterable[str]) -> Json:
    """The values that turn these components on, and all others off."""
    return {"components": dict.fromkeys(INSTALLABLE, False) | dict.fromkeys(names, True)}


def schema() -> Json:
    """The chart's values.schema.json, by which Helm refuses a bad value."""
    _, sections = msgspec.json.schema_components([Values], ref_template="#/definitions/{name}")
    for section in sections.values():
        # msgspec copies each class's docstring here, but those speak of this code and not of the chart.
        section.pop("description", None)
    for name, required in _REQUIRED.items():
        sections[name]["required"] = required
    root = sections.pop("Values")
    for name, keys in _KEYS.items():
        root["properties"][name]["propertyNames"] = {"enum": list(keys)}
    # Helm hands this to every chart that another one includes.
    root["properties"]["global"] = {"type": "object"}
    return {"$schema": "http://json-schema.org/draft-07/schema#", **root, "definitions": sections}


def _merge(below: Any, above: Any) -> Any:
    if isinstance(below, dict) and isinstance(above, dict):
        return below | {key: _merge(below.get(key), value) for key, value in above.items()}
    return above


def _without_nulls(given: Any, default: Any) -> Any:
    """Helm deletes a value that is null, and a template then reads it as false or empty."""
    if not (isinstance(given, dict) and isinstance(default, dict)):
        return given
    result = {}
    for key, value in given.items():
        if value is not None:
            result[key] = _without_nulls(value, default.get(key, {}))
        elif key in default:
            # The empty value of the default's type, such as False or "".
            result[key] = type(default[key])()
    return result


def _check_keys(what: str, given: Iterable[str], known: Iterable[str]) -> None:
    for key in given:
        if key not in known:
            raise UserError(f"there is no {what} named {quoted(key)}; {suggest(key, known)}")
