"""The parts of Slipway that can be installed and switched separately, and the rights that each needs."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from slipway.api.platform import DASHBOARD
from slipway.errors import UserError, suggest
from slipway.kube.objects import ROLE, Json
from slipway.registry.kinds import APPLICATIONS, KINDS

_JOBS = [each.resource for each in KINDS.values() if each.resource.group == "kubeflow.org"]
_WATCH = ("list", "watch")
_OWN = ("get", "list", "watch", "create", "patch", "delete")


def rule(group: str, resources: Iterable[str], *verbs: str) -> Json:
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)}


_GANGS = [
    # Only an event tells a container that a probe killed from one that ended by itself.
    rule("", ["events"], *_WATCH),
    rule("scheduling.volcano.sh", ["podgroups"], *_OWN),
    rule("scheduling.x-k8s.io", ["podgroups"], *_OWN),
    # MPI's hostfiles and keys.
    rule("", ["configmaps", "secrets"], "get", *_WATCH, "create", "patch"),
]
# To size the containers that Slipway adds to a pod so that the namespace admits them.
_LIMITS = rule("", ["limitranges"], *_WATCH)


def _controls(group: str, plurals: Sequence[str], *verbs: str) -> list[Json]:
    return [
        rule(group, plurals, *_WATCH, *verbs),
        rule(group, [f"{plural}/status" for plural in plurals], "patch"),
        # OpenShift asks for this before a child may block its owner's deletion.
        rule(group, [f"{plural}/finalizers" for plural in plurals], "update"),
        rule("", ["events"], "create"),
    ]


def _on_members(*verbs: str, adoptable: bool = False) -> list[Json]:
    resources = [
        each.resource for each in APPLICATIONS.member_kinds.values() if each.adoptable or not adoptable
    ]
    groups = dict.fromkeys(each.group for each in resources)
    return [
        rule(group, [each.plural for each in resources if each.group == group], *verbs) for group in groups
    ]


class InstallableComponent(NamedTuple):
    # Keys of `kinds.DEFINITIONS`.
    kinds: Sequence[str]
    # In every namespace that the operator watches.
    rules: Sequence[Json]
    # On kinds that have no namespace.
    cluster_rules: Sequence[Json] = ()
    # In the operator's own namespace.
    home_rules: Sequence[Json] = ()


# Under the names that a DataScienceCluster gives them.
COMPONENTS: Mapping[str, InstallableComponent] = {
    "trainingoperator": InstallableComponent(
        kinds=[each.kind for each in _JOBS],
        rules=[
            *_controls("kubeflow.org", [each.plural for each in _JOBS], "delete"),
            rule("", ["pods", "services"], *_OWN),
            rule("autoscaling", ["horizontalpodautoscalers"], *_OWN),
            *_GANGS,
            # To follow a launcher that the MPI Operator made, and to see what the role `exec` has made.
            rule("batch", ["jobs"], *_WATCH),
            rule("", ["serviceaccounts"], *_WATCH),
            rule(ROLE.group, ["roles", "rolebindings"], *_WATCH),
        ],
    ),
    "trainer": InstallableComponent(
        # TrainJob last. On finding its CRD, a running Kueue tries once to watch the other two.
        kinds=("TrainingRuntime", "ClusterTrainingRuntime", "TrainJob"),
        rules=[
            *_controls("trainer.kubeflow.org", ["trainjobs"]),
            rule("trainer.kubeflow.org", ["trainingruntimes"], *_WATCH),
            rule("", ["pods", "services"], *_OWN),
            rule("", ["persistentvolumeclaims"], "get", *_WATCH, "create", "patch"),
            _LIMITS,
            *_GANGS,
        ],
        cluster_rules=[
            rule("trainer.kubeflow.org", ["clustertrainingruntimes"], *_WATCH, "create", "patch", "delete")
        ],
    ),
    "kserve": InstallableComponent(
        kinds=("InferenceService", "ServingRuntime", "ClusterServingRuntime", "ClusterStorageContainer"),
        rules=[
            *_controls("serving.kserve.io", ["inferenceservices"]),
            rule("serving.kserve.io", ["servingruntimes"], *_WATCH),
            rule("", ["services"], *_OWN),
            rule("apps", ["deployments"], *_OWN),
            rule("autoscaling", ["horizontalpodautoscalers"], *_OWN),
            rule("networking.k8s.io", ["ingresses"], *_OWN),
            rule("gateway.networking.k8s.io", ["httproutes"], *_OWN),
            rule("route.openshift.io", ["routes"], *_OWN),
            # Secrets, to learn which keys a model's credentials have: RBAC cannot grant the names alone.
            rule("", ["pods", "secrets", "serviceaccounts"], *_WATCH),
            # To see that a ConfigMap of CA certificates exists, before a pod is made to mount it.
            rule("", ["configmaps"], *_WATCH),
            _LIMITS,
            rule("", ["resourcequotas"], *_WATCH),
            rule("infrastructure.opendatahub.io", ["hardwareprofiles"], *_WATCH),
            rule("dashboard.opendatahub.io", ["acceleratorprofiles"], *_WATCH),
        ],
        cluster_rules=[
            rule("serving.kserve.io", ["clusterservingruntimes"], *_WATCH, "create", "patch", "delete"),
            rule("serving.kserve.io", ["clusterstoragecontainers"], *_WATCH),
        ],
        home_rules=[rule("template.openshift.io", ["templates"], "list", "create", "patch", "delete")],
    ),
    "application": InstallableComponent(
        kinds=("Application",),
        rules=[*_controls("app.k8s.io", ["applications"]), *_on_members(*_WATCH)],
        home_rules=[rule("app.k8s.io", ["applications"], "list", "create", "patch")],
    ),
    "datasciencecluster": InstallableComponent(
        kinds=("DataScienceCluster",),
        rules=[rule("", ["events"], "create")],
        cluster_rules=[
            rule("datasciencecluster.opendatahub.io", ["datascienceclusters"], *_WATCH),
            rule("datasciencecluster.opendatahub.io", ["datascienceclusters/status"], "patch"),
        ],
    ),
}

INSTALLABLE = (*COMPONENTS, DASHBOARD)

# Rights that only one feature needs, in every namespace that the operator watches.
OPTIONAL_ROLES: Mapping[str, Sequence[Json]] = {
    # For an Application's addOwnerRef. To make an object deletable, one must be allowed to delete it.
    "adoption": _on_members("patch", "delete", adoptable=True),
    # For MPIJob v1, whose launcher is given `pods/exec` on its workers. One must hold a right to grant it.
    "exec": [
        rule("", ["pods/exec"], "create"),
        rule("", ["serviceaccounts"], "get", "create", "patch"),
        rule(ROLE.group, ["roles", "rolebindings"], "get", "create", "patch", "delete"),
    ],
    # To tell whether a pod has gone silent: after its job has succeeded, and for slipway.dev/stall-timeout.
    "logs": [rule("", ["pods/log"], "get")],
}
# Whoever can create a pod can already read all that a log could show, so this one adds no power.
ROLES_ON_BY_DEFAULT = ("logs",)


def parse_components(text: str, known: Collection[str] = COMPONENTS) -> list[str]:
    """Read a comma-separated list, and return it in the table's order."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    for name in names or [""]:
        if name not in known:
            raise UserError(f"there is no component {name!r}; {suggest(name, known)}")
    return [name for name in known if name in names]
