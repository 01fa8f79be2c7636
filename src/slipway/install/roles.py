"""Who may do what: the operator's rights, and those that users get over its kinds."""

from collections.abc import Callable, Sequence
from typing import Any

from slipway.api.jobset_stand_in import CRD, JOB_SETS, KUEUE_WORKLOADS
from slipway.api.trainer import CLUSTER_TRAINING_RUNTIME, SDK_CONFIG_MAP, SDK_NAMESPACE
from slipway.install.names import HOME, NAME, RBAC, labelled, manifest
from slipway.install.template import When, any_of, unset, value
from slipway.kube.objects import Json
from slipway.registry.components import COMPONENTS, OPTIONAL_ROLES, InstallableComponent, rule
from slipway.registry.kinds import DEFINITIONS

READ = ("get", "list", "watch")
_WRITE = ("create", "update", "patch", "delete", "deletecollection")
_WATCHED = value("watchNamespace")
_STAND_IN_RULES = [
    rule(CRD.group, [CRD.plural], "list", "watch") | {"resourceNames": [JOB_SETS, KUEUE_WORKLOADS]},
    rule(CRD.group, [CRD.plural], "create", "patch") | {"resourceNames": [JOB_SETS]},
]
_SDK_NAMESPACE_RULE = rule("", ["namespaces"], "create", "patch") | {"resourceNames": [SDK_NAMESPACE]}


def operator_roles() -> list[Any]:
    leases = [
        rule("coordination.k8s.io", ["leases"], "create"),
        rule("coordination.k8s.io", ["leases"], "get", "update") | {"resourceNames": [NAME]},
    ]
    home = f"{NAME}-home"
    cluster = f"{NAME}-cluster"
    cluster_rules = _by_component(lambda component: component.cluster_rules)
    stand_in = When(value("jobSetDefinition"), _STAND_IN_RULES)
    sdk_namespace = When(value("sdkNamespace"), [When(unset(_WATCHED), [_SDK_NAMESPACE_RULE])])
    for_trainer = When(value("components.trainer"), [stand_in, sdk_namespace])
    return [
        manifest("v1", "ServiceAccount", NAME, HOME),
        *_role_for_watched_namespaces(NAME, _by_component(lambda component: component.rules)),
        When(
            any_of([rules.condition for rules in cluster_rules]),
            [_cluster_role(cluster, [*cluster_rules, for_trainer]), _binding("ClusterRole", cluster)],
        ),
        manifest(
            f"{RBAC}/v1",
            "Role",
            home,
            HOME,
            rules=leases + _by_component(lambda component: component.home_rules),
        ),
        _binding("Role", home, HOME),
    ]


def optional_roles() -> dict[str, When]:
    return {
        name: When(
            value(f"optionalRoles.{name}"), _role_for_watched_namespaces(f"{NAME}-{name}", list(rules))
        )
        for name, rules in OPTIONAL_ROLES.items()
    }


def user_roles(prefix: str = NAME) -> list[Json]:
    """The edit role, then the view role."""
    edit = _by_component(_edit_rules)
    view = _by_component(lambda component: _rules_on_kinds(component, *READ))
    return [
        labelled(_cluster_role(f"{prefix}-edit", edit), _aggregated_to("admin", "edit")),
        labelled(_cluster_role(f"{prefix}-view", view), _aggregated_to("view")),
    ]


def runtime_readers() -> When:
    """Let every user read what Kubeflow's SDK needs, and a Role in their namespace cannot grant."""
    name = f"{NAME}-runtimes"
    everyone = {"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"}
    rules = [
        rule(CLUSTER_TRAINING_RUNTIME.group, [CLUSTER_TRAINING_RUNTIME.plural], *READ),
        # Not by a Role, which could not be installed before the ConfigMap's namespace exists.
        rule("", ["configmaps"], "get") | {"resourceNames": [SDK_CONFIG_MAP]},
    ]
    binding = _binding("ClusterRole", name) | {"subjects": [everyone]}
    return When(value("components.trainer"), [_cluster_role(name, rules), binding])


def _cluster_role(name: str, rules: list[Any]) -> Json:
    return manifest(f"{RBAC}/v1", "ClusterRole", name, rules=rules)


def _aggregated_to(*roles: str) -> Json:
    return {f"{RBAC}/aggregate-to-{role}": "true" for role in roles}


def _edit_rules(component: InstallableComponent) -> list[Json]:
    # With adoption on, whoever writes an Application can have what it selects deleted, Roles included.
    if "Application" in component.kinds:
        return []
    return _rules_on_kinds(component, *READ, *_WRITE)


def _rules_on_kinds(component: InstallableComponent, *verbs: str) -> list[Json]:
    groups: dict[str, list[str]] = {}
    for kind in component.kinds:
        if (resource := DEFINITIONS[kind].resource).namespaced:
            groups.setdefault(resource.group, []).append(resource.plural)
    rules = []
    for group, plurals in groups.items():
        rules.append(rule(group, plurals, *verbs))
        rules.append(rule(group, [f"{plural}/status" for plural in plurals], "get"))
    return rules


def _by_component(rules_of: Callable[[InstallableComponent], Sequence[Json]]) -> list[Any]:
    """Each component's rules, on condition that the component is installed."""
    return [
        When(value(f"components.{name}"), rules)
        for name, component in COMPONENTS.items()
        if (rules := rules_of(component))
    ]


def _role_for_watched_namespaces(name: str, rules: list[Any]) -> list[Any]:
    return [
        _cluster_role(name, rules),
        When(unset(_WATCHED), [_binding("ClusterRole", name)]),
        When(_WATCHED, [_binding("ClusterRole", name, _WATCHED)]),
    ]


def _binding(role_kind: str, name: str, namespace: Any = None) -> Json:
    return manifest(
        f"{RBAC}/v1",
        "RoleBinding" if namespace else "ClusterRoleBinding",
        name,
        namespace,
        roleRef={"apiGroup": RBAC, "kind": role_kind, "name": name},
        subjects=[{"kind": "ServiceAccount", "name": NAME, "namespace": HOME}],
    )
