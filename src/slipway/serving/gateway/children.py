"""Builds the objects that run one gateway. It knows a table, and nothing of what is served."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from slipway.kube.merging import merge
from slipway.kube.objects import (
    CONFIG_MAP,
    DEPLOYMENT,
    DIGEST_ANNOTATION,
    DISRUPTION_BUDGET,
    GATEWAY_COMPONENT,
    NETWORK_POLICY,
    ROLE,
    ROLE_BINDING,
    SERVICE,
    SERVICE_ACCOUNT,
    Json,
    Resource,
    Workload,
)
from slipway.kube.pod_security import restricted
from slipway.planning.observed import Observed, Refusal
from slipway.planning.plan import DesiredChild, stamp
from slipway.serving.guard.certificates import ServingCertificate
from slipway.serving.pod.sizing import small_container_resources
from slipway.serving.status import health
from slipway.serving.status.conditions import TRUE, ConditionValue
from slipway.traffic.endpoints import ENDPOINT_SLICE, GATEWAY_LABEL
from slipway.traffic.table import (
    ADMIN_PORT,
    SHUTDOWN_DELAY_SECONDS,
    TABLE_KEY,
    GatewayTable,
    Upstream,
    encode_table,
)

# The kinds of a gateway's objects, in the order in which they are made.
GATEWAY_KINDS = (CONFIG_MAP, SERVICE_ACCOUNT, ROLE, ROLE_BINDING, SERVICE, DEPLOYMENT, DISRUPTION_BUDGET)
_BY_OPTIONAL_ROLE = (CONFIG_MAP, SERVICE_ACCOUNT, ROLE, ROLE_BINDING, DISRUPTION_BUDGET, NETWORK_POLICY)


@dataclass(frozen=True)
class GatewayPods:
    """One gateway. All its objects have its name, except its peers' Service and perhaps its Deployment."""

    workload: Workload
    name: str
    # The key of the label that the workload's children carry.
    label: str
    table: GatewayTable
    # None leaves the count to an autoscaler.
    replicas: int | None = 1
    # The Deployments that it may resize.
    scaled: Sequence[str] = ()
    certificate: ServingCertificate | None = None
    # Laid over the pod's spec, and over its container.
    pod_fields: Json = field(default_factory=dict)
    container_fields: Json = field(default_factory=dict)
    pod_labels: dict[str, str] = field(default_factory=dict)
    pod_annotations: dict[str, str] = field(default_factory=dict)
    # A Deployment that may be another controller's at first must keep that one's name and selector.
    deployment_name: str = ""
    deployment_selector: dict[str, str] = field(default_factory=dict)

    @property
    def selector(self) -> dict[str, str]:
        """It shares no label with a model's selector, so that its pods are never taken for the model's."""
        return {GATEWAY_LABEL: self.name, "component": GATEWAY_COMPONENT}

    @property
    def labels(self) -> dict[str, str]:
        return {self.label: self.workload.metadata.name, **self.selector, **self.deployment_selector}


def gateway_children(gateway: GatewayPods, observed: Observed) -> list[DesiredChild]:
    name = gateway.name

    def child(resource: Resource, name: str, **body: object) -> DesiredChild:
        manifest = gateway.workload.child(resource, name, gateway.labels) | body
        return DesiredChild.kept_current(resource, manifest)

    peers = {
        "clusterIP": "None",
        "selector": gateway.selector,
        "ports": [{"name": "admin", "port": ADMIN_PORT}],
    }
    deployment: Json = {
        "selector": {"matchLabels": gateway.deployment_selector or gateway.selector},
        "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 1, "maxUnavailable": 0}},
        "template": _template(gateway, observed),
    }
    if gateway.replicas is not None:
        deployment["replicas"] = gateway.replicas
    account = {"kind": SERVICE_ACCOUNT.kind, "name": name, "namespace": gateway.workload.metadata.namespace}
    role = {"apiGroup": ROLE.group, "kind": ROLE.kind, "name": name}
    children = [
        child(CONFIG_MAP, name, data={TABLE_KEY: encode_table(gateway.table)}),
        child(SERVICE_ACCOUNT, name),
        child(ROLE, name, rules=_rules(gateway)),
        child(ROLE_BINDING, name, roleRef=role, subjects=[account]),
        child(SERVICE, gateway.table.peers_service, spec=peers),
        child(DEPLOYMENT, gateway.deployment_name or name, spec=deployment),
    ]
    if (gateway.replicas or 0) > 1:
        budget = {"selector": {"matchLabels": gateway.selector}, "maxUnavailable": 1}
        children.append(child(DISRUPTION_BUDGET, name, spec=budget))
    return children


def gateway_condition(children: Sequence[DesiredChild], observed: Observed) -> ConditionValue:
    """The value of GatewayReady. `children` are what `gateway_children` returned."""
    deployment = next(child for child in children if child.resource == DEPLOYMENT)
    if health.available_replicas(deployment.name, observed):
        return TRUE
    if observed.refusal and _may_lack_the_role(observed.refusal):
        return ConditionValue("False", "RightsMissing", observed.refusal.message)
    cause = gateway_health(children, observed).serving
    if any(pod.status.phase == "Running" for pod in health.pods_of(deployment.name, observed)):
        advice = "; a gateway is unready until it reaches the API server, which a NetworkPolicy may forbid"
        return cause._replace(message=cause.message + advice) if cause.reason == "NotReady" else cause
    return cause


def gateway_health(children: Sequence[DesiredChild], observed: Observed) -> health.ComponentHealth:
    deployment = next(child for child in children if child.resource == DEPLOYMENT)
    template = deployment.build()["spec"]["template"] if deployment.build else {}
    revision = template["metadata"]["annotations"][DIGEST_ANNOTATION]
    goal = health.DeploymentGoal(deployment.name, (), deployment.digest, revision, template["spec"], None)
    return health.assess(goal, observed)


def with_remedy(refusal: Refusal | None) -> Refusal | None:
    """Add to a refusal the name of the role that the operator may lack."""
    if refusal is None or not _may_lack_the_role(refusal):
        return refusal
    remedy = "the operator needs its optional role `gateway` (optionalRoles.gateway) for this"
    return refusal._replace(message=f"{remedy}: {refusal.message}")


def _may_lack_the_role(refusal: Refusal) -> bool:
    return refusal.reason == "Forbidden" and refusal.resource in _BY_OPTIONAL_ROLE


def _rules(gateway: GatewayPods) -> list[Json]:
    watching = ["list", "watch"]
    rules: list[Json] = [
        {"apiGroups": [ENDPOINT_SLICE.group], "resources": [ENDPOINT_SLICE.plural], "verbs": watching},
        {
            "apiGroups": [""],
            "resources": [CONFIG_MAP.plural],
            "resourceNames": [gateway.name],
            "verbs": watching,
        },
    ]
    # A rule with no names would cover every Deployment.
    if gateway.scaled:
        scaling = {"resources": ["deployments/scale"], "resourceNames": list(gateway.scaled)}
        rules.append({"apiGroups": [DEPLOYMENT.group], **scaling, "verbs": ["get", "update"]})
    return rules


def _template(gateway: GatewayPods, observed: Observed) -> Json:
    container: Json = {
        "name": GATEWAY_COMPONENT,
        "image": observed.settings.storage_image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["slipway", "gateway", "--table", gateway.name],
        "env": [
            {"name": "POD_NAME", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}},
            {"name": "POD_NAMESPACE", "valueFrom": {"fieldRef": {"fieldPath": "metadata.namespace"}}},
        ],
        "ports": [{"name": "admin", "containerPort": ADMIN_PORT}],
        "readinessProbe": _probe("/readyz", period=1, failures=10),
        # A busy event loop answers late, and a restart at its peak would only make things worse.
        "livenessProbe": _probe("/healthz", period=10, failures=6),
        "resources": small_container_resources(gateway.workload.metadata.namespace, observed),
        "securityContext": restricted() | {"readOnlyRootFilesystem": True},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    # Never below the default, so that few edits of `timeout` replace the gateway's pods.
    timeouts = [upstream.timeout_seconds for upstream in (*gateway.table.upstreams, Upstream(""))]
    apart = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": gateway.selector}}
    pod: Json = {
        "serviceAccountName": gateway.name,
        "automountServiceAccountToken": True,
        "enableServiceLinks": False,
        "terminationGracePeriodSeconds": SHUTDOWN_DELAY_SECONDS + int(max(timeouts)),
        "topologySpreadConstraints": [{"maxSkew": 1, "whenUnsatisfiable": "ScheduleAnyway", **apart}],
    }
    if gateway.certificate:
        pod["volumes"] = [gateway.certificate.volume()]
        container["volumeMounts"] = [gateway.certificate.mount()]
    pod["containers"] = [merge(container, gateway.container_fields)]
    scraping = {"prometheus.io/scrape": "true", "prometheus.io/port": str(ADMIN_PORT)}
    template = {
        "metadata": {
            "labels": gateway.pod_labels | gateway.labels,
            "annotations": scraping | gateway.pod_annotations,
        },
        "spec": merge(pod, gateway.pod_fields),
    }
    stamp(template)
    return template


def _probe(path: str, period: int, failures: int) -> Json:
    timing = {"periodSeconds": period, "timeoutSeconds": 5, "failureThreshold": failures}
    return {"httpGet": {"path": path, "port": ADMIN_PORT}, **timing}
