"""Application: groups objects that already exist, says whether they are ready, and may come to own them."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from slipway import __version__
from slipway.api.platform import (
    APPLICATION,
    INSTALLATION_LABEL,
    ApplicationSpec,
    ApplicationStatus,
    GroupKind,
    MemberStatus,
    PlatformCondition,
)
from slipway.errors import Problem, closest, quoted, suggest
from slipway.kube import crds
from slipway.kube.objects import Json, Resource, SelectedObject, Workload, to_json
from slipway.kube.schema import Schema, object_schema, record_schema
from slipway.planning.observed import Observed
from slipway.planning.plan import Adoption, Plan
from slipway.planning.summary import State
from slipway.platform.conditions import dated
from slipway.platform.members import BUILT_IN, FAILED, IN_PROGRESS, READY, MemberKind

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")
_OPERATORS_WITH_VALUES = ("In", "NotIn")
# Status must fit one object in etcd. The count of ready members covers the unlisted ones too.
_MAX_LISTED = 2_000
_INSTALLED_KINDS = ("Deployment", "ServiceAccount", "Role", "RoleBinding", "Service", "ConfigMap")


def own_application(name: str, namespace: str) -> Json:
    """The Application that stands for an installation of Slipway."""
    kinds = [{"group": group, "kind": kind} for group, kind in BUILT_IN if kind in _INSTALLED_KINDS]
    labels = {INSTALLATION_LABEL: name}
    spec = {
        "selector": {"matchLabels": labels},
        "componentKinds": kinds,
        "descriptor": {"type": "slipway", "version": __version__},
    }
    metadata = {
        "name": name,
        "namespace": namespace,
        "labels": labels | {"app.kubernetes.io/managed-by": "slipway"},
    }
    return {
        "apiVersion": APPLICATION.api_version,
        "kind": APPLICATION.kind,
        "metadata": metadata,
        "spec": spec,
    }


def matches(selector: Json | None, labels: Mapping[str, str]) -> bool:
    """Whether a label selector selects these labels. A missing selector selects nothing."""
    if selector is None or not selector.get("matchLabels", {}).items() <= labels.items():
        return False
    for expression in selector.get("matchExpressions", ()):
        operator = expression["operator"]
        if operator in _OPERATORS_WITH_VALUES:
            found = labels.get(expression["key"]) in expression.get("values", ())
        else:
            found = expression["key"] in labels
        must_be_found = operator in ("In", "Exists")
        if found != must_be_found:
            return False
    return True


@dataclass(frozen=True)
class ApplicationKind:
    """Checks and plans Applications. An Application has no children: it selects objects by label."""

    # Slipway's own jobs and services, which are judged by their own status.
    workloads: Sequence[Resource]
    resource: Resource = APPLICATION
    children: Sequence[Resource] = ()
    child_label: str = ""
    long_running: bool = False

    @cached_property
    def member_kinds(self) -> Mapping[tuple[str, str], MemberKind]:
        return {
            **BUILT_IN,
            **{(resource.group, resource.kind): MemberKind(resource) for resource in self.workloads},
        }

    def schema(self) -> Schema:
        return object_schema(record_schema(ApplicationSpec), record_schema(ApplicationStatus))

    def crd(self) -> Json:
        columns = [
            crds.column("Type", ".spec.descriptor.type"),
            crds.column("Version", ".spec.descriptor.version"),
            crds.column("Owner", ".spec.addOwnerRef", "boolean"),
            crds.column("Ready", ".status.componentsReady"),
            crds.AGE_COLUMN,
        ]
        crd = crds.definition(self.resource, self.schema(), columns, short_names=["app"])
        crd["spec"]["names"]["categories"] = ["all"]
        # The server demands this of any group under k8s.io: where that API was approved.
        crd["metadata"]["annotations"] = {
            "api-approved.kubernetes.io": "https://github.com/kubernetes-sigs/application/pull/2"
        }
        return crd

    def check(self, workload: Workload) -> Iterator[Problem]:
        spec = msgspec.convert(workload.spec, ApplicationSpec)
        for index, expression in enumerate((spec.selector or {}).get("matchExpressions", ())):
            path = ("spec", "selector", "matchExpressions", index)
            operator = expression.get("operator", "")
            if operator not in _OPERATORS:
                yield Problem(
                    (*path, "operator"), f"{quoted(operator)} is not allowed", suggest(operator, _OPERATORS)
                )
            elif bool(expression.get("values")) != (operator in _OPERATORS_WITH_VALUES):
                yield Problem(
                    (*path, "values"),
                    "goes with In and NotIn, and only with them",
                    "add it, or change the operator",
                )
        for index, wanted in enumerate(spec.component_kinds):
            where = ("spec", "componentKinds", index)
            kind = self._kind_of(wanted)
            if kind is None:
                groups = {name: group for group, name in self.member_kinds}
                near = closest(wanted.kind, groups, cutoff=0.85)
                remedy = f"did you mean {near} in group {groups[near] or 'core'}?" if near else "remove it"
                cause = f"{quoted(wanted.kind)} in group {quoted(wanted.group)} is not looked at"
                yield Problem(where, cause, remedy, warning=True)
            elif spec.add_owner_ref and not kind.adoptable:
                yield Problem(
                    where, f"a {wanted.kind} is listed, but never adopted", "delete it yourself", warning=True
                )

    def plan(self, workload: Workload, observed: Observed) -> Plan:
        spec = msgspec.convert(workload.spec, ApplicationSpec)
        problems = list(self.check(workload))
        valid = all(problem.warning for problem in problems)
        members = self._members(spec, workload.metadata.namespace, observed) if valid else []
        listed = [
            MemberStatus(
                kind.resource.kind,
                member.metadata.name,
                self._judge(kind, member, observed),
                kind.resource.group,
            )
            for kind, member in members
        ]
        messages = [str(problem) for problem in problems[:10]]
        if observed.refusal:
            messages.append(observed.refusal.message)
        errors = "; ".join(messages)
        if valid:
            ready = _readiness(spec, listed, errors)
        else:
            ready = PlatformCondition("Ready", "Unknown", "ComponentsReadyUnknown", errors)
        if errors:
            error = PlatformCondition("Error", "True", "ErrorSeen", errors)
        else:
            error = PlatformCondition("Error", "False", "NoError")
        old = msgspec.convert(workload.status, ApplicationStatus)
        ready_count = sum(member.status == READY for member in listed)
        status = ApplicationStatus(
            workload.metadata.generation,
            f"{ready_count}/{len(listed)}",
            tuple(listed[:_MAX_LISTED]),
            dated([ready, error], old.conditions, observed.now),
        )
        adoptions: list[Adoption] = []
        for kind, member in members:
            if spec.add_owner_ref and kind.adoptable:
                adoptions += _adopt(workload, kind, member)
        return Plan(to_json(status), adoptions=adoptions)

    def _members(
        self, spec: ApplicationSpec, namespace: str, observed: Observed
    ) -> list[tuple[MemberKind, SelectedObject]]:
        """The objects that the Application selects, by kind and then by name."""
        known_kinds = filter(None, map(self._kind_of, spec.component_kinds))
        members = []
        for kind in dict.fromkeys(known_kinds):
            candidates = observed.lookup.members(kind.resource, namespace)
            for member in sorted(candidates, key=lambda member: member.metadata.name):
                if matches(spec.selector, member.metadata.labels):
                    members.append((kind, member))
        return members

    def _kind_of(self, wanted: GroupKind) -> MemberKind | None:
        # Authors write a group as "apps" or "apps/v1", and the core group as "", "v1" or "core".
        group = re.sub(r"(^|/)v[0-9]+((alpha|beta)[0-9]+)?$|^core(/v1)?$", "", wanted.group)
        return self.member_kinds.get((group, wanted.kind))

    def _judge(self, kind: MemberKind, member: SelectedObject, observed: Observed) -> str:
        if kind.resource not in self.workloads:
            return kind.judge(member)
        summary = observed.lookup.summary_of(
            kind.resource.kind, member.metadata.namespace, member.metadata.name
        )
        if summary and summary.state in (State.RUNNING, State.SUCCEEDED, State.READY):
            return READY
        return FAILED if summary and summary.failed else IN_PROGRESS


def _readiness(spec: ApplicationSpec, listed: Sequence[MemberStatus], errors: str) -> PlatformCondition:
    if spec.assembly_phase not in ("", "Succeeded"):
        return PlatformCondition(
            "Ready",
            "False",
            f"Assembly{spec.assembly_phase}",
            f"its installer says that assembly is {spec.assembly_phase}",
        )
    if not listed:
        cause = errors or _why_nothing_is_selected(spec)
        return PlatformCondition("Ready", "False", "NoComponents", f"it selects nothing: {cause}")
    if not_ready := [member for member in listed if member.status != READY]:
        names = ", ".join(f"{member.kind} {member.name} ({member.status})" for member in not_ready[:5])
        return PlatformCondition(
            "Ready",
            "False",
            "ComponentsNotReady",
            f"{len(not_ready)} of {len(listed)} components are not ready: {names}",
        )
    return PlatformCondition("Ready", "True", "ComponentsReady", f"all {len(listed)} components are ready")


def _why_nothing_is_selected(spec: ApplicationSpec) -> str:
    if spec.selector is None:
        return "it has no selector"
    if not spec.component_kinds:
        return "it lists no componentKinds"
    return "no object of its componentKinds matches its selector"


def _adopt(application: Workload, kind: MemberKind, member: SelectedObject) -> Iterator[Adoption]:
    owners = member.metadata.owner_references
    metadata = application.metadata
    # A second owner would keep a controller's child alive after its controller had let it go.
    if (
        member.metadata.controller
        or member.metadata.deletion_timestamp
        or any(owner.uid == metadata.uid for owner in owners)
    ):
        return
    reference = application.as_owner() | {"controller": False}
    # A namesake that was deleted leaves a reference with its old UID.
    stale = [
        index
        for index, owner in enumerate(owners)
        if owner.kind == application.kind and owner.name == metadata.name
    ]
    if not owners:
        change: Json = {"op": "add", "path": "/metadata/ownerReferences", "value": [reference]}
    elif not stale:
        change = {"op": "add", "path": "/metadata/ownerReferences/-", "value": reference}
    else:
        change = {"op": "replace", "path": f"/metadata/ownerReferences/{stale[0]}", "value": reference}
    yield Adoption(kind.resource, member.metadata, change)
