"""The objects by which Prometheus and Grafana take up the alerts and the dashboard."""

import json

from slipway.install import alerts, grafana
from slipway.install.names import HOME, NAME, labelled, manifest
from slipway.install.template import MORE, TemplateValue, value
from slipway.kube.objects import Json
from slipway.manifests.writer import dump_yaml
from slipway.traffic.endpoints import GATEWAY_LABEL

# The chart reads them as files, since both have braces that Helm would take for its own.
_RULES = "monitoring/alerts.yaml"
_DASHBOARD = "monitoring/grafana.json"


def chart_files() -> dict[str, str]:
    return {_RULES: dump_yaml([alerts.rules()]), _DASHBOARD: json.dumps(grafana.dashboard(), indent=2) + "\n"}


def gateway_monitor() -> Json:
    """Gateways run in their services' namespaces, and are found by a label that only they have."""
    # Any tenant can give a pod that label, and must not be able to speak for the operator.
    only_gateway_metrics = {"action": "keep", "sourceLabels": ["__name__"], "regex": "slipway_gateway_.+"}
    spec = {
        "namespaceSelector": {"any": True},
        "selector": {"matchExpressions": [{"key": GATEWAY_LABEL, "operator": "Exists"}]},
        "podTargetLabels": [GATEWAY_LABEL],
        "podMetricsEndpoints": [{"port": "admin", "metricRelabelings": [only_gateway_metrics]}],
    }
    monitor = manifest("monitoring.coreos.com/v1", "PodMonitor", f"{NAME}-gateways", HOME, spec=spec)
    return labelled(monitor, {MORE: value("monitoring.labels")})


def prometheus_rule() -> Json:
    spec = TemplateValue(f'.Files.Get "{_RULES}" | fromYaml', lambda _: alerts.rules())
    rule = manifest("monitoring.coreos.com/v1", "PrometheusRule", NAME, HOME, spec=spec)
    return labelled(rule, {MORE: value("monitoring.labels")})


def grafana_config_map() -> Json:
    data = {f"{NAME}.json": TemplateValue(f'.Files.Get "{_DASHBOARD}"', lambda _: chart_files()[_DASHBOARD])}
    # The label for which the sidecar in Grafana's own chart looks.
    return labelled(
        manifest("v1", "ConfigMap", f"{NAME}-grafana", HOME, data=data), {"grafana_dashboard": "1"}
    )
