"""Writes the installation as a Helm chart."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from slipway import __version__
from slipway.api import jobset_stand_in
from slipway.api.jobset_stand_in import CRD, JOB_SETS, KUEUE_WORKLOADS
from slipway.install import deployment, model, monitoring, values
from slipway.install.names import NAME
from slipway.install.template import MORE, Each, IfSet, TemplateValue, When, value
from slipway.kube.objects import Json
from slipway.manifests.writer import dump_yaml
from slipway.registry.components import COMPONENTS
from slipway.registry.kinds import DEFINITIONS

# Not `crds/`, which Helm would install once and never upgrade.
DEFINITIONS_FOLDER = "definitions"

_NOTES = """\
Slipway {{ .Chart.AppVersion }} is installed. To see the operator become ready:

  kubectl --namespace {{ .Release.Namespace }} rollout status deployment/slipway
"""
# Kueue exits if it finds TrainJobs and no JobSets.
_KUEUE_GUARD = """\
{{- $has := .Capabilities.APIVersions }}
{{- $kueue := or ($has.Has "kueue.x-k8s.io/v1beta1") ($has.Has "kueue.x-k8s.io/v1beta2") }}
{{- $jobSets := or .Values.jobSetDefinition ($has.Has "jobset.x-k8s.io/v1alpha2") }}
{{- if and .Values.components.trainer $kueue (not $jobSets) }}
{{- fail "TrainJob would stop Kueue here: set jobSetDefinition=true, or components.trainer=false" }}
{{- end }}
"""


def chart_files() -> dict[str, str]:
    about = {
        "apiVersion": "v2",
        "name": NAME,
        "description": "Trains and serves models on Kubernetes with one small operator",
        "type": "application",
        "version": __version__,
        "appVersion": __version__,
        "kubeVersion": ">=1.30.0-0",
    }
    return {
        "Chart.yaml": dump_yaml([about]),
        "values.yaml": _values_file(),
        "values.schema.json": json.dumps(values.schema(), indent=2) + "\n",
        "templates/NOTES.txt": _NOTES,
        "templates/_helpers.tpl": deployment.HELM_HELPERS,
        "templates/kueue.yaml": _KUEUE_GUARD,
        "templates/jobset.yaml": _text(_job_set_hook()),
        "templates/definitions.yaml": _text(_definitions()),
        **monitoring.chart_files(),
        **{f"templates/{name}.yaml": _text(_documents(part)) for name, part in model.parts().items()},
        **{f"{DEFINITIONS_FOLDER}/{file_of(kind)}": compact(model.definition(kind)) for kind in DEFINITIONS},
    }


def file_of(kind: str) -> str:
    return f"{DEFINITIONS[kind].resource.plural}.yaml"


def compact(crd: Json) -> str:
    """Put each schema on one line. Indented, they are three times the size, and a release holds 1 MiB."""
    versions = crd["spec"]["versions"]
    schemas = (json.dumps(version["schema"], separators=(",", ":")) for version in versions)
    outline = crd | {
        "spec": crd["spec"] | {"versions": [version | {"schema": "SCHEMA"} for version in versions]}
    }
    return re.sub("(?<=schema: )SCHEMA", lambda _: next(schemas), dump_yaml([outline]))


def _values_file() -> str:
    text = ""
    for key, default in values.defaults().items():
        if key in values.DESCRIPTIONS:
            text += f"\n# {values.DESCRIPTIONS[key]}\n"
        text += dump_yaml([{key: default}])
    return text


def _definitions() -> Iterator[str]:
    for name, component in COMPONENTS.items():
        installed = value(f"components.{name}")
        for kind in component.kinds:
            get = _action(f'.Files.Get "{DEFINITIONS_FOLDER}/{file_of(kind)}"')
            yield from _block(f"if {installed.helm}", ["---", get])


def _job_set_hook() -> Iterator[str]:
    """A hook is no part of the release, so no upgrade, rollback or removal touches what later replaces it.

    `lookup` finds nothing under `helm template`, which leaves the stand-in to the operator.
    """

    def exists(name: str) -> str:
        return f'(lookup "{CRD.api_version}" "{CRD.kind}" "" "{name}")'

    stand_in = jobset_stand_in.definition()
    stand_in["metadata"]["annotations"] = {"helm.sh/hook": "pre-install,pre-upgrade"}
    allowed = ".Values.components.trainer .Values.jobSetDefinition"
    needed = f"{exists(KUEUE_WORKLOADS)} (not {exists(JOB_SETS)})"
    yield from _block(f"if and {allowed} {needed}", list(_documents([stand_in])))


def _text(lines: Iterator[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def _action(pipeline: str) -> str:
    return "{{ " + pipeline + " }}"


def _block(opening: str, lines: Sequence[str]) -> list[str]:
    return ["{{- " + opening + " }}", *lines, "{{- end }}"]


def _documents(items: Sequence[Any]) -> Iterator[str]:
    for item in items:
        if isinstance(item, When):
            yield from _block(f"if {item.condition.helm}", list(_documents(item.items)))
        else:
            yield from ("---", *_mapping(item, 0))


def _mapping(node: Json, depth: int) -> Iterator[str]:
    """Yield lines that start at the margin. `depth` is where they will end up, which `nindent` needs."""
    for key, item in node.items():
        if key == MORE:
            yield from _block(f"with {item.helm}", ["{{- " + f"toYaml . | nindent {depth}" + " }}"])
        elif isinstance(item, IfSet):
            content = "{{- " + f"toYaml . | nindent {depth + 2}" + " }}"
            yield from _block(f"with {item.value.helm}", [f"{key}:", f"  {content}"])
        elif isinstance(item, dict) and item:
            yield from (f"{key}:", *(f"  {line}" for line in _mapping(item, depth + 2)))
        elif isinstance(item, list):
            yield from (f"{key}:", *_items(item, depth))
        else:
            yield f"{key}: {_scalar(item)}"


def _items(items: Sequence[Any], depth: int) -> Iterator[str]:
    for item in items:
        if isinstance(item, When):
            yield from _block(f"if {item.condition.helm}", list(_items(item.items, depth)))
        elif isinstance(item, Each):
            yield from _block(f"range {item.helm_loop}", [f"- {_action(f'{item.helm_item} | quote')}"])
        elif isinstance(item, dict):
            first, *rest = _mapping(item, depth + 2)
            yield from (f"- {first}", *(f"  {line}" for line in rest))
        else:
            yield f"- {_scalar(item)}"


def _scalar(item: Any) -> str:
    if isinstance(item, TemplateValue):
        # Unlike `quote`, this leaves a number a number.
        return _action(f"{item.helm} | toJson")
    plain = dump_yaml([{"key": item}]).removeprefix("key: ").strip()
    # A scalar of several lines is written as JSON, since only its first line would be indented.
    return json.dumps(item) if "\n" in plain else plain
