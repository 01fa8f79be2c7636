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
from slipway.platform.conditions import dated
from slipway.platform.switches import SWITCHABLE, is_allowed, leaves_trainer_on, ruling

_RELEASE = ComponentRelease("Slipway", __version__)
_NOT_SWITCHED = "Slipway's dashboard is chosen at installation, and is not switched here"
_TITLES = SWITCHABLE | {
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
    # The kinds that each switchable component cannot work without.
    needs: Mapping[str, Sequence[Resource]]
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
                    cause = (
                        "Knative is not installed; models are served in Standard mode"
                        if key == "serving"
                        else "has no effect"
                    )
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
        first = ruling(observed.lookup)
        if first and first.metadata.uid != workload.metadata.uid:
            message = f"has no effect, because the older {first.metadata.name} rules; delete one"
            conditions = dated(
                [PlatformCondition("Ready", "False", "NotTheOldest", message)], old.conditions, observed.now
            )
            return Plan(to_json(ClusterStatus(workload.metadata.generation, "Not Ready", conditions)))

        switches = dict.fromkeys(SWITCHABLE, Switch())
        switches |= msgspec.convert(workload.spec, ClusterSpec).components
        if leaves_trainer_on(workload) and "trainer" in observed.settings.components:
            switches["trainer"] = Switch("Managed")
        each = {name: self._component(name, switch, observed) for name, switch in switches.items()}
        manifests = list(_dev_manifests(switches, observed))
        late = [it for it in (*each.values(), *manifests) if it.status != "True" and it.severity != "Info"]
        absent = [name for name, it in each.items() if it.reason == "NotProvided"]
        running = [name for name, it in each.items() if it.status == "True"]
        message = (
            "; ".join(it.message for it in late) or f"ready: {', '.join(running) or 'nothing is Managed'}"
        )
        message += f"; not provided by Slipway: {', '.join(absent)}" if absent else ""
        message += "".join(f"; {it.message}" for it in each.values() if it.reason == "NotSwitched")
        reason = "ComponentsReady" if running else "NoManagedComponents"
        if late:
            reason = "ComponentsNotReady"
        overall = [
            PlatformCondition(kind, str(not late), reason, message)
            for kind in ("Ready", "ComponentsReady", "ProvisioningSucceeded")
        ]
        status = ClusterStatus(
            workload.metadata.generation,
            "Not Ready" if late else "Ready",
            dated([*overall, *each.values(), *manifests], old.conditions, observed.now),
            {
                name: ComponentStatus(
                    it.management_state or "Removed", (_RELEASE,) if name in running else ()
                )
                for name, it in switches.items()
            },
            {name: name in running for name in switches},
            _RELEASE,
        )
        edited = old.observed_generation != workload.metadata.generation
        events = [Event(it.reason, str(it), warning=True) for it in self.check(workload) if edited]
        return Plan(to_json(status), events=events[:30])

    def _component(self, name: str, switch: Switch, observed: Observed) -> PlatformCondition:
        kind = f"{_TITLES.get(name, name.title())}Ready"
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
        if missing := [each.kind for each in self.needs[name] if not observed.lookup.has_resource(each)]:
            return PlatformCondition(
                kind, "False", "MissingCRD", f"{name} lacks the CRD of {', '.join(missing)}"
            )
        return PlatformCondition(kind, "True", "Ready", f"{name} is running")


def _dev_manifests(switches: Mapping[str, Switch], observed: Observed) -> Iterator[PlatformCondition]:
    """One condition for all of `devFlags.manifests`, if there are any."""
    loaded = []
    ignored = []
    failed = []
    for name, switch in switches.items():
        for source in switch.dev_flags.manifests if switch.management_state == "Managed" else ():
            if name != "kserve" or name not in observed.settings.components:
                ignored.append(f"ignored those of {name}: only an installed kserve's are loaded")
            elif not is_allowed(source.uri, observed.settings.manifest_prefixes):
                ignored.append(f"ignored {source.uri}: no --allow-manifests-from of the operator admits it")
            elif error := observed.manifest_errors.get(source, "not loaded yet"):
                failed.append(f"{source.uri}: {error}")
            else:
                loaded.append(f"loaded {source.uri}")
    if message := "; ".join([*failed, *ignored, *loaded]):
        reason = "NotLoaded" if failed else "Ignored" if ignored else "Loaded"
        yield PlatformCondition(
            "DevManifestsLoaded", str(reason == "Loaded"), reason, message, "" if failed else "Info"
        )
