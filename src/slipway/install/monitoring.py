"""The objects by which Prometheus and Grafana take up the alerts and the dashboard."""

import json

from slipway.install import alerts, grafana
from slipway.install.names import HOME, NAME, labelled, manifest
from slipway.install.template import MORE, TemplateValue, value
from slipway.kube.objects import Json
from slipway.manifests.writer import dump_yaml

# The chart reads them as files, since both have braces that Helm would take for its own.
_RULES = "monitoring/alerts.yaml"
_DASHBOARD = "monitoring/grafana.json"


def chart_files() -> dict[str, str]:
    return {_RULES: dump_yaml([alerts.rules()]), _DASHBOARD: json.dumps(grafana.dashboard(), indent=2) + "\n"}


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
