"""Reads which components to install from a DataScienceCluster or a KfDef."""

import re
from typing import NamedTuple

import msgspec

from slipway.errors import Problem, RejectedError, UserError, quoted
from slipway.kube.objects import Json, Named, Record
from slipway.manifests.files import read_manifests
from slipway.platform.switches import V1
from slipway.registry.components import COMPONENTS, INSTALLABLE

# Matched against the name of each application in a KfDef.
_KFDEF_NAMES = {
    "trainingoperator": r"training-operator|(tf|pytorch)(-?job)?-(operator|crds).*|tf-training.*",
    "kserve": r"kfserving.*|kserve.*|odh-model-controller",
    "dashboard": r"odh-dashboard",
    "application": r"application(-crds)?",
}
# Kubeflow 1.1 and 1.2 put nearly everything in one application of this name.
_STACK = "kubeflow-apps"


class ComponentList(NamedTuple):
    """The components that a file asks for: those that Slipway has, and those that it lacks."""

    components: list[str]
    not_provided: list[str]


class _Switch(Record, frozen=True):
    management_state: str = ""


class _Spec(Record, frozen=True):
    components: dict[str, _Switch] = msgspec.field(default_factory=dict)
    applications: tuple[Named, ...] = ()


def read_component_list(file: str) -> ComponentList:
    documents, findings = read_manifests([file])
    if findings:
        raise RejectedError(findings)
    lists = [document for document in documents if document.value["kind"] in ("DataScienceCluster", "KfDef")]
    if len(lists) != 1:
        raise UserError(f"{file} must hold one DataScienceCluster or KfDef, and holds {len(lists)}")
    manifest: Json = lists[0].value
    try:
        spec = msgspec.convert(manifest.get("spec", {}), _Spec)
    except msgspec.ValidationError as error:
        raise RejectedError([lists[0].locate(Problem(("spec",), str(error), "correct it"))]) from None
    listed = _from_kfdef(spec) if manifest["kind"] == "KfDef" else _from_cluster(spec)
    if not COMPONENTS.keys() & listed.components:
        asked = ", ".join([*listed.components, *listed.not_provided]) or "nothing"
        raise UserError(f"{file} asks for none of the operator's components, but for {asked}")
    # `application` lists the installation. `datasciencecluster` lets the file itself be applied.
    extras = ["application"]
    if manifest["kind"] == "DataScienceCluster":
        extras.append("datasciencecluster")
    # Version v1 has no key for `trainer`, and so does not switch it off.
    if manifest["apiVersion"] == V1 and not spec.components.get("trainer", _Switch()).management_state:
        extras.append("trainer")
    names = [name for name in INSTALLABLE if name in (*listed.components, *extras)]
    return ComponentList(names, listed.not_provided)


def _from_cluster(spec: _Spec) -> ComponentList:
    for name, switch in spec.components.items():
        if switch.management_state not in ("", "Managed", "Removed", "Unmanaged"):
            state = quoted(switch.management_state)
            raise UserError(f"the managementState of {name} is {state}; write Managed or Removed")
    managed = [name for name, switch in spec.components.items() if switch.management_state == "Managed"]
    return ComponentList(
        [name for name in managed if name in INSTALLABLE],
        [name for name in managed if name not in INSTALLABLE],
    )


def _from_kfdef(spec: _Spec) -> ComponentList:
    listed = ComponentList([], [])
    for name in (application.name for application in spec.applications):
        if name == _STACK:
            listed.components.extend(["trainingoperator", "kserve"])
            listed.not_provided.append(f"the rest of {_STACK}")
        elif ours := [key for key, pattern in _KFDEF_NAMES.items() if re.fullmatch(pattern, name)]:
            listed.components.extend(ours)
        else:
            listed.not_provided.append(name)
    return listed
