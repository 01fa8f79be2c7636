"""Every object that Slipway needs on a cluster."""

from typing import Any

from slipway.install import dashboard, deletion_guard, deployment, monitoring, roles
from slipway.install.names import LABELS, manifest
from slipway.install.template import HelmRelease, When, fill, value
from slipway.kube.objects import Json
from slipway.registry.components import COMPONENTS
from slipway.registry.kinds import DEFINITIONS


def definition(kind: str) -> Json:
    crd = DEFINITIONS[kind].crd()
    return deletion_guard.kept(crd | {"metadata": crd["metadata"] | {"labels": dict(LABELS)}})


def definitions(values: Json) -> list[Json]:
    chosen = [component for name, component in COMPONENTS.items() if values["components"][name]]
    return [definition(kind) for component in chosen for kind in component.kinds]


def parts() -> dict[str, list[Any]]:
    """Every object but our CRDs and the namespace, still with placeholders, by the name of its file."""
    return {
        "deletion-guard": deletion_guard.objects(),
        "operator-roles": roles.operator_roles(),
        "optional-roles": list(roles.optional_roles().values()),
        "user-roles": [When(value("userRoles"), [*roles.user_roles(), roles.runtime_readers()])],
        "deployment": [deployment.deployment()],
        "dashboard": [When(value("components.dashboard"), dashboard.objects())],
        "monitoring": [
            When(value("monitoring.podMonitor"), [deployment.pod_monitor(), monitoring.gateway_monitor()]),
            When(value("monitoring.alerts"), [monitoring.prometheus_rule()]),
            When(value("monitoring.grafana"), [monitoring.grafana_config_map()]),
        ],
    }


def namespace(name: str) -> Json:
    return deletion_guard.kept(manifest("v1", "Namespace", name))


def installation(release: HelmRelease) -> list[Json]:
    """Cluster-wide objects first, which is an order that one `kubectl apply` can follow."""
    rest = [resource for part in parts().values() for resource in fill(part, release)]
    rest.sort(key=lambda resource: "namespace" in resource["metadata"])
    return [*definitions(release.values), namespace(release.namespace), *rest]
