"""The rights that each component needs. platform/components.py says what the components consist of."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from slipway.api.platform import DASHBOARD
from slipway.api.trainer import TRAIN_JOB
from slipway.errors import UserError, suggest
from slipway.kube.objects import ROLE, Json
from slipway.platform.components import OPERATOR_COMPONENTS
from slipway.registry.kinds import APPLICATIONS, DEFINITIONS

_WATCH = ("list", "watch")
_WRITE = ("get", "create", "patch", "delete")
_MANAGE = ("get", "list", "watch", "create", "patch", "delete")


def rule(group: str, resources: Iterable[str], *verbs: str) -> Json:
    """One rule of a Role or a ClusterRole."""
    return {"apiGroups": [group], "resources": list(resources), "verbs": list(verbs)}


# Only events say why a volume cannot be mounted, or that it was a probe that ended a container.
_EVENT_RULE = rule("", ["events"], *_WATCH)
_JOB_RULES = [
    _EVENT_RULE,
    rule("scheduling.volcano.sh", ["podgroups"], *_MANAGE),
    rule("scheduling.x-k8s.io", ["podgroups"], *_MANAGE),
    # MPI's hostfiles and keys.
    rule("", ["configmaps", "secrets"], "get", *_WATCH, "create", "patch"),
]
# To size the containers that Slipway adds to a pod so that the namespace admits them.
_LIMIT_RANGE_RULE = rule("", ["limitranges"], *_WATCH)


def _controller_rules(group: str, plurals: Sequence[str], *verbs: str) -> list[Json]:
    """The rules for controlling these kinds: watching them, writing their status and recording events."""
    return [
        rule(group, plurals, *_WATCH, *verbs),
        rule(group, [f"{plural}/status" for plural in plurals], "patch"),
        # OpenShift asks for this before a child may block its owner's deletion.
        rule(group, [f"{plural}/finalizers" for plural in plurals], "update"),
        rule("", ["events"], "create"),
    ]


def _member_rules(*verbs: str, only_adoptable: bool = False) -> list[Json]:
    """Rules that allow `verbs` on the kinds that an Application may group."""
    resources = [
        kind.resource for kind in APPLICATIONS.member_kinds.values() if kind.adoptable or not only_adoptable
    ]
    groups = dict.fromkeys(resource.group for resource in resources)
    return [
        rule(group, [resource.plural for resource in resources if resource.group == group], *verbs)
        for group in groups
    ]


def _kinds_of(component: str) -> list[str]:
    group = OPERATOR_COMPONENTS[component].api_group
    kinds = [name for name, definition in DEFINITIONS.items() if definition.resource.group == group]
    # TrainJob's CRD is installed last. On finding it, a running Kueue tries only once to watch the runtimes.
    return sorted(kinds, key=lambda kind: kind == TRAIN_JOB.kind)


class InstallableComponent(NamedTuple):
    """What installing one component takes: the CRDs of its kinds, and RBAC rules for the operator."""

    # Keys of `kinds.DEFINITIONS`, in the order in which their CRDs are installed.
    kinds: Sequence[str]
    # In every namespace that the operator watches.
    rules: Sequence[Json]
    # On kinds that have no namespace.
    cluster_rules: Sequence[Json] = ()
    # In the operator's own namespace.
    home_rules: Sequence[Json] = ()


_JOB_PLURALS = [DEFINITIONS[kind].resource.plural for kind in _kinds_of("trainingoperator")]

COMPONENTS: Mapping[str, InstallableComponent] = {
    "trainingoperator": InstallableComponent(
        kinds=_kinds_of("trainingoperator"),
        rules=[
            *_controller_rules("kubeflow.org", _JOB_PLURALS, "delete"),
            rule("", ["pods", "services"], *_MANAGE),
            rule("autoscaling", ["horizontalpodautoscalers"], *_MANAGE),
            *_JOB_RULES,
            # To follow a launcher that the MPI Operator made, and to see what the role `exec` has made.
            rule("batch", ["jobs"], *_WATCH),
            rule("", ["serviceaccounts"], *_WATCH),
            rule(ROLE.group, ["roles", "rolebindings"], *_WATCH),
        ],
    ),
    "trainer": InstallableComponent(
        kinds=_kinds_of("trainer"),
        rules=[
            *_controller_rules("trainer.kubeflow.org", ["trainjobs"], "delete"),
            rule("trainer.kubeflow.org", ["trainingruntimes"], *_WATCH),
            rule("", ["pods", "services"], *_MANAGE),
            rule("", ["persistentvolumeclaims"], "get", *_WATCH, "create", "patch"),
            _LIMIT_RANGE_RULE,
            *_JOB_RULES,
        ],
        cluster_rules=[
            rule("trainer.kubeflow.org", ["clustertrainingruntimes"], *_WATCH, "create", "patch", "delete")
        ],
    ),
    "kserve": InstallableComponent(
        kinds=_kinds_of("kserve"),
        rules=[
            *_controller_rules(
                "serving.kserve.io", ["inferenceservices", "llminferenceservices", "inferencegraphs"]
            ),
            rule("serving.kserve.io", ["servingruntimes", "llminferenceserviceconfigs"], *_WATCH),
            rule("", ["services"], *_MANAGE),
            rule("apps", ["deployments", "statefulsets"], *_MANAGE),
            rule("autoscaling", ["horizontalpodautoscalers"], *_MANAGE),
            rule("networking.k8s.io", ["ingresses"], *_MANAGE),
            rule("gateway.networking.k8s.io", ["httproutes"], *_MANAGE),
            # For the address of an LLMInferenceService's route.
            rule("gateway.networking.k8s.io", ["gateways"], *_WATCH),
            rule("route.openshift.io", ["routes"], *_MANAGE),
            # Secrets, to learn which keys a model's credentials have: RBAC cannot grant the names alone.
            rule("", ["pods", "secrets", "serviceaccounts"], *_WATCH),
            # To see that a ConfigMap of CA certificates exists, before a pod is made to mount it.
            rule("", ["configmaps"], *_WATCH),
            rule("keda.sh", ["scaledobjects"], *_MANAGE),
            # To see what the role `gateway` has made.
            rule(ROLE.group, ["roles", "rolebindings"], *_WATCH),
            rule("networking.k8s.io", ["networkpolicies"], *_WATCH),
            rule("policy", ["poddisruptionbudgets"], *_WATCH),
            _LIMIT_RANGE_RULE,
            _EVENT_RULE,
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
        kinds=_kinds_of("application"),
        rules=[*_controller_rules("app.k8s.io", ["applications"]), *_member_rules(*_WATCH)],
        home_rules=[rule("app.k8s.io", ["applications"], "list", "create", "patch")],
    ),
    "datasciencecluster": InstallableComponent(
        kinds=_kinds_of("datasciencecluster"),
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
    "adoption": _member_rules("patch", "delete", only_adoptable=True),
    # For MPIJob v1, whose launcher is given `pods/exec` on its workers. One must hold a right to grant it.
    "exec": [
        rule("", ["pods/exec"], "create"),
        rule("", ["serviceaccounts"], "get", "create", "patch"),
        rule(ROLE.group, ["roles", "rolebindings"], "get", "create", "patch", "delete"),
    ],
    # For a service's gateway, and the NetworkPolicy of one that asks for authentication.
    "gateway": [
        rule("", ["configmaps", "serviceaccounts"], *_WRITE),
        rule(ROLE.group, ["roles", "rolebindings"], *_WRITE),
        rule("networking.k8s.io", ["networkpolicies"], *_WRITE),
        rule("policy", ["poddisruptionbudgets"], *_WRITE),
        # Held only to be granted to each gateway, in its own namespace.
        rule("discovery.k8s.io", ["endpointslices"], *_WATCH),
        rule("apps", ["deployments/scale"], "get", "update"),
    ],
    # To tell whether a pod has gone silent: after its job has succeeded, and for slipway.dev/stall-timeout.
    "logs": [rule("", ["pods/log"], "get")],
}
# Whoever can create a pod can already read all that a log could show. Without `gateway`, services would lack
# much that their manifests ask for.
ROLES_ON_BY_DEFAULT = ("gateway", "logs")


def parse_components(text: str, known: Collection[str] = COMPONENTS) -> list[str]:
    """Read a comma-separated list, and return it in the table's order."""
    names = [name.strip() for name in text.split(",") if name.strip()]
    if not names:
        names = [""]
    for name in names:
        if name not in known:
            raise UserError(f"there is no component {name!r}; {suggest(name, known)}")
    return [name for name in known if name in names]
