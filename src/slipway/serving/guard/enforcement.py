"""Says whether every pod of a model is protected, and builds the NetworkPolicy for those that need one."""

from collections.abc import Sequence
from typing import cast

from slipway.kube.objects import (
    DEPLOYMENT,
    GATEWAY_COMPONENT,
    GROUP_LABEL,
    NETWORK_POLICY,
    OPEN_PORTS_LABEL,
    WORKER_COMPONENT,
    Deployment,
    Json,
)
from slipway.kube.pods import Pod
from slipway.planning.observed import Observed
from slipway.planning.plan import DesiredChild
from slipway.serving.guard.sidecar import scheme_of
from slipway.serving.model_server import ModelServer
from slipway.serving.names import suffixed
from slipway.serving.status.conditions import ConditionValue
from slipway.traffic.guard import GUARD_HEALTH_PORT, GUARD_PORT


def _model_pods(observed: Observed) -> list[Pod]:
    """With those that are being deleted, which answer until they end."""
    pods = observed.pods.values()
    return [pod for pod in pods if pod.metadata.labels.component != GATEWAY_COMPONENT and not pod.ended]


def _model_templates(observed: Observed) -> dict[str, Json]:
    deployments = cast(dict[str, Deployment], observed.children.get(DEPLOYMENT, {}))
    return {
        name: deployment.template
        for name, deployment in deployments.items()
        if deployment.metadata.labels.component != GATEWAY_COMPONENT
    }


def unguarded(observed: Observed) -> str:
    """Name a pod that has no guard, or a Deployment that would make one. Empty if there is none."""
    leaders = (pod for pod in _model_pods(observed) if pod.metadata.labels.component != WORKER_COMPONENT)
    pods = (pod.metadata.name for pod in leaders if not pod.metadata.labels.guard)
    return min(pods, default="") or min(unguarded_deployments(observed), default="")


def unguarded_deployments(observed: Observed) -> list[str]:
    return [name for name, template in _model_templates(observed).items() if not scheme_of(template)]


def is_exposed(observed: Observed) -> bool:
    """Whether a caller with no token could reach any of the model's pods on a cluster."""
    if not observed.backend.has_control_plane:
        return False
    lacks_its_policy = _needs_a_policy((), observed) and not observed.children.get(NETWORK_POLICY)
    return bool(unguarded(observed)) or lacks_its_policy


def _needs_a_policy(wanted: Sequence[Json], observed: Observed) -> bool:
    templates = (*wanted, *_model_templates(observed).values())
    is_wanted = any(OPEN_PORTS_LABEL in each.get("metadata", {}).get("labels", {}) for each in templates)
    return is_wanted or any(pod.metadata.labels.open_ports for pod in _model_pods(observed))


def network_policy(server: ModelServer, templates: Sequence[Json], observed: Observed) -> DesiredChild | None:
    """None if every server, running or wanted, listens on loopback alone."""
    if not _needs_a_policy(templates, observed):
        return None
    spec: Json = {
        "podSelector": {
            "matchLabels": {server.label: server.name},
            "matchExpressions": [{"key": "component", "operator": "NotIn", "values": [GATEWAY_COMPONENT]}],
        },
        "policyTypes": ["Ingress"],
        "ingress": [
            {"ports": [{"protocol": "TCP", "port": port} for port in (GUARD_PORT, GUARD_HEALTH_PORT)]}
        ],
    }
    if server.has_groups:
        in_a_group = {"key": GROUP_LABEL, "operator": "Exists"}
        peers = {"matchLabels": {server.label: server.name}, "matchExpressions": [in_a_group]}
        spec["ingress"].append({"from": [{"podSelector": peers}]})
    return server.child(NETWORK_POLICY, suffixed(server.name, "guard"), spec)


def auth_condition(policy: DesiredChild | None, observed: Observed) -> ConditionValue:
    """The value of AuthEnforced, for a model that asks for authentication."""
    if not observed.backend.has_control_plane:
        return ConditionValue("True", "LocalGateway")
    if name := unguarded(observed):
        return ConditionValue("False", "RollingOut", f"{name} does not check tokens, and is being replaced")
    if policy is None:
        return ConditionValue("True", "Loopback")
    if policy.name not in observed.children.get(NETWORK_POLICY, ()):
        return ConditionValue("False", "RollingOut", f"creating the NetworkPolicy {policy.name}")
    message = f"the server's own port is closed only by the NetworkPolicy {policy.name}"
    return ConditionValue("Unknown", "NetworkPolicyOnly", message)
