"""DataScienceCluster: says which of the components that it switches on are really there."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from slipway import __version__
from slipway.api.platform import (
    DASHBOARD,
    DATA_SCIENCE_CLUSTER,
    ClusterSpec,
    ClusterStatus,
    ComponentRelease,
    ComponentStatus,
    PlatformCondition,
    Switch,
)
from slipway.errors import Problem, closest
from slipway.kube import crds
from slipway.kube.objects import Json, Resource, Workload, to_json
from slipway.kube.schema import Schema, extensible, object_schema, record_schema
from slipway.planning.observed import Observed
from slipway.planning.plan import Event, Plan
from slipway.platform.components import OPERATOR_COMPONENTS, SWITCHABLE
from slipway.platform.conditions import dated
from slipway.platform.switches import active_cluster, is_allowed, leaves_trainer_on

_RELEASE = ComponentRelease("Slipway", __version__)
_NOT_SWITCHED = "Slipway's dashboard is chosen at installation, and is not switched here"
# The names of conditions, where they are not just the component's name with a capital letter.
_CONDITION_NAMES = {
    **SWITCHABLE,
    "aipipelines": "AIPipelines",
    "datasciencepipelines": "DataSciencePipelines",
    "modelmeshserving": "ModelMeshServing",
    "modelregistry": "ModelRegistry",
    "codeflare": "CodeFlare",
    "trustyai": "TrustyAI",
    "feastoperator": "FeastOperator",
    "llamastackoperator": "LlamaStackOperator",
}


@dataclass(frozen=True)
class DataScienceClusterKind:
    """Checks and plans DataScienceClusters. Its plan only reports: switches.py does the switching."""

    # Slipway's other kinds. A component cannot work without the CRDs of those in its API group.
    installed_kinds: Sequence[Resource]
    resource: Resource = DATA_SCIENCE_CLUSTER
    children: Sequence[Resource] = ()
    child_label: str = ""
    long_running: bool = False

    def schema(self) -> Schema:
        return object_schema(record_schema(ClusterSpec), extensible(record_schema(ClusterStatus)))

    def crd(self) -> Json:
        ready = ".status.conditions[?(@.type=='Ready')]"
        columns = [crds.column("Ready", f"{ready}.status"), crds.column("Reason", f"{ready}.reason")]
        return crds.definition(self.resource, self.schema(), columns, short_names=["dsc"])

    def check(self, workload: Workload) -> Iterator[Problem]:
        switches = msgspec.convert(workload.spec, ClusterSpec).components
        path = ("spec", "components")
        for name, switch in switches.items():
            if name in SWITCHABLE:
                for key in workload.spec["components"][name].keys() - {"managementState", "devFlags"}:
                    cause = "has no effect"
                    if key == "serving":
                        cause = "Knative is not installed; models are served in Standard mode"
                    yield Problem((*path, name, key), cause, "remove it", warning=True)
            elif switch.management_state == "Managed" and name == DASHBOARD:
                yield Problem((*path, name), _NOT_SWITCHED, "use `slipway install --dashboard`", warning=True)
            elif switch.management_state == "Managed":
                near = closest(name, SWITCHABLE, cutoff=0.85)
                remedy = f"did you mean {near!r}?" if near else "install it some other way, or write Removed"
                yield Problem((*path, name), "Slipway does not provide this component", remedy, warning=True)
        for name in SWITCHABLE:
            if name == "trainer" and leaves_trainer_on(workload):
                continue
            if not switches.get(name, Switch()).management_state:
                yield Problem(
                    (*path, name),
                    "is left out, which switches it off",
                    "say Managed or Removed",
                    warning=True,
                )

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        old = msgspec.convert(workload.status, ClusterStatus)
        active = active_cluster(observed.lookup)
        if active and active.metadata.uid != workload.metadata.uid:
            message = f"has no effect, because the older {active.metadata.name} rules; delete one"
            conditions = dated(
                [PlatformCondition("Ready", "False", "NotTheOldest", message)], old.conditions, observed.now
            )
            return Plan(to_json(ClusterStatus(workload.metadata.generation, "Not Ready", conditions)))

        switches = dict.fromkeys(SWITCHABLE, Switch())
        switches |= msgspec.convert(workload.spec, ClusterSpec).components
        if leaves_trainer_on(workload) and "trainer" in observed.settings.components:
            switches["trainer"] = Switch("Managed")
        components = {
            name: self._component_condition(name, switch, observed) for name, switch in switches.items()
        }
        details = [*components.values(), *_dev_manifests(switches, observed)]
        running = [name for name, condition in components.items() if condition.status == "True"]
        failing = [
            condition for condition in details if condition.status != "True" and condition.severity != "Info"
        ]
        status = ClusterStatus(
            workload.metadata.generation,
            "Not Ready" if failing else "Ready",
            dated(
                [*_overall_conditions(components, running, failing), *details], old.conditions, observed.now
            ),
            {name: _component_status(switch, name in running) for name, switch in switches.items()},
            {name: name in running for name in switches},
            _RELEASE,
        )
        edited = old.observed_generation != workload.metadata.generation
        events = [
            Event(problem.reason, str(problem), warning=True) for problem in self.check(workload) if edited
        ]
        return Plan(to_json(status), events=events[:30])

    def _component_condition(self, name: str, switch: Switch, observed: Observed) -> PlatformCondition:
        kind = f"{_CONDITION_NAMES.get(name, name.title())}Ready"
        if switch.management_state != "Managed":
            return PlatformCondition(
                kind, "False", switch.management_state or "Removed", f"{name} is not Managed", "Info"
            )
        if name == DASHBOARD:
            return PlatformCondition(kind, "Unknown", "NotSwitched", _NOT_SWITCHED, "Info")
        if name not in SWITCHABLE:
            return PlatformCondition(kind, "False", "NotProvided", f"Slipway does not provide {name}", "Info")
        if name not in observed.settings.components:
            return PlatformCondition(
                kind, "False", "NotInstalled", f"{name} was left out when Slipway was installed"
            )
        group = OPERATOR_COMPONENTS[name].api_group
        needed = [resource for resource in self.installed_kinds if resource.group == group]
        if missing := [resource.kind for resource in needed if not observed.lookup.has_resource(resource)]:
            return PlatformCondition(
                kind, "False", "MissingCRD", f"{name} lacks the CRD of {', '.join(missing)}"
            )
        return PlatformCondition(kind, "True", "Ready", f"{name} is running")


def _overall_conditions(
    components: Mapping[str, PlatformCondition], running: Sequence[str], failing: Sequence[PlatformCondition]
) -> list[PlatformCondition]:
    """The three conditions by which Open Data Hub's tools judge the whole. They always agree."""
    if failing:
        reason = "ComponentsNotReady"
        parts = [condition.message for condition in failing]
    elif running:
        reason = "ComponentsReady"
        parts = [f"ready: {', '.join(running)}"]
    else:
        reason = "NoManagedComponents"
        parts = ["ready: nothing is Managed"]
    if not_provided := [name for name, condition in components.items() if condition.reason == "NotProvided"]:
        parts.append(f"not provided by Slipway: {', '.join(not_provided)}")
    parts += [condition.message for condition in components.values() if condition.reason == "NotSwitched"]
    status = "False" if failing else "True"
    return [
        PlatformCondition(kind, status, reason, "; ".join(parts))
        for kind in ("Ready", "ComponentsReady", "ProvisioningSucceeded")
    ]


def _component_status(switch: Switch, running: bool) -> ComponentStatus:
    releases = (_RELEASE,) if running else ()
    return ComponentStatus(switch.management_state or "Removed", releases)


def _dev_manifests(switches: Mapping[str, Switch], observed: Observed) -> Iterator[PlatformCondition]:
    """One condition for all of `devFlags.manifests`, if there are any."""
    loaded = []
    ignored = []
    failed = []
    for name, switch in switches.items():
        if switch.management_state != "Managed":
            continue
        for source in switch.dev_flags.manifests:
            if name != "kserve" or name not in observed.settings.components:
                ignored.append(f"ignored those of {name}: only an installed kserve's are loaded")
            elif not is_allowed(source.uri, observed.settings.manifest_prefixes):
                ignored.append(f"ignored {source.uri}: no --allow-manifests-from of the operator admits it")
            elif error := observed.manifest_errors.get(source, "not loaded yet"):
                failed.append(f"{source.uri}: {error}")
            else:
                loaded.append(f"loaded {source.uri}")
    message = "; ".join([*failed, *ignored, *loaded])
    if failed:
        yield PlatformCondition("DevManifestsLoaded", "False", "NotLoaded", message)
    elif ignored:
        yield PlatformCondition("DevManifestsLoaded", "False", "Ignored", message, "Info")
    elif loaded:
        yield PlatformCondition("DevManifestsLoaded", "True", "Loaded", message, "Info")
