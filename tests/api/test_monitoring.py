"""The alerts and the Grafana dashboard, against a running operator and real promtool."""

import importlib
import json
import re

import pytest
from prometheus_client import REGISTRY
from prometheus_client.parser import text_string_to_metric_families

from slipway.install import alerts, grafana
from tests.builders import job, role, running
from tests.harness import CHECKOUT
from tests.harness.commands import run
from tests.harness.debian import promtool_program
from tests.harness.waiting import eventually

RULES = {each["alert"]: each for group in alerts.rules()["groups"] for each in group["rules"]}
QUERIES = [target["expr"] for panel in grafana.dashboard()["panels"] for target in panel["targets"]]
METRIC = r"\b(?:slipway|training_operator|process)_\w+"


@pytest.fixture
def promtool():
    return promtool_program()


EXPRESSIONS = [*QUERIES, *(each["expr"] for each in RULES.values())]
OF_GATEWAYS = [each for each in EXPRESSIONS if re.search("slipway_(dev_)?gateway", each)]


def check_names_and_labels(expression, exported, added_by_prometheus):
    names = set(re.findall(METRIC, expression)) - added_by_prometheus
    assert names or "(up{" in expression
    assert names <= exported.keys(), expression
    grouped = (label for each in re.findall(r"by \((.*?)\)", expression) for label in each.split(", "))
    labels = {*grouped, *re.findall(r"\{(\w+)[=!]", expression)} - added_by_prometheus
    assert labels <= {label for name in names for label in exported[name]}, expression


def test_a_gateway_exports_all_that_they_name():
    for module in ("metrics", "request_logger"):
        importlib.import_module(f"slipway.gateway.{module}")
    exported = {}
    for collector, names in REGISTRY._collector_to_names.items():
        labels = {*getattr(collector, "_labelnames", ())}
        exported |= {name: labels | {"le"} if name.endswith("_bucket") else labels for name in names}
    assert OF_GATEWAYS
    for expression in OF_GATEWAYS:
        check_names_and_labels(expression, exported, {"namespace", "slipway_dev_gateway"})


def test_the_operator_exports_all_that_they_name(operator, team):
    team.apply(job(Master=role()))
    team.report(running(), *team.pods(1))
    eventually(lambda: operator.metric("slipway_workloads", kind="PyTorchJob", state="Running") == 1)
    exported = {}
    for family in text_string_to_metric_families(operator.answer("/metrics")[1]):
        # A counter with labels has no sample until it first counts.
        exported |= {f"{family.name}_total": set()} if family.type == "counter" else {}
        exported |= {each.name: set(each.labels) for each in family.samples}
    for expression in set(EXPRESSIONS).difference(OF_GATEWAYS):
        check_names_and_labels(expression, exported, {"instance"})
    manual = (CHECKOUT / "docs/operator.md").read_text()
    ours = {
        re.sub("_(bucket|count|sum|created)$", "", name) for name in exported if name.startswith("slipway_")
    }
    assert [name for name in (*ours, *RULES) if f"`{name}" not in manual] == []


def test_a_namespaces_first_failure_will_show_as_a_rise_from_zero(operator, team):
    team.apply(job(Master=role()))
    labels = f'{{framework="pytorch",job_namespace="{team.namespace}"}}'
    eventually(lambda: f"training_operator_jobs_failed_total{labels} 0.0" in operator.answer("/metrics")[1])


def test_a_watch_without_its_right_and_a_refused_child_are_counted(start_operator, team):
    quota = {"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}}
    team.apply(quota | {"spec": {"hard": {"services": "0"}}})
    # It is in force once a controller has counted, and the server has heard of that.
    trial = ("create", "service", "clusterip", "trial", "--tcp=80", "--dry-run=server")
    eventually(lambda: "exceeded quota" in team.kubectl(*trial, check=False).stderr, 60)
    team.apply(job(Master=role()))
    operator = start_operator()
    token = team.kubectl("create", "token", "default").stdout.strip()
    powerless = start_operator(user={"token": token})
    eventually(lambda: operator.metric("slipway_refused_workloads") == 1)
    eventually(lambda: powerless.metric("slipway_failing_watches", resource="pytorchjobs") == 1)
    eventually(lambda: operator.metric("slipway_failing_watches") == 0)
    team.kubectl("delete", "resourcequota/none")
    eventually(lambda: operator.metric("slipway_refused_workloads") == 0, 60)


MODEL = 'namespace="n",service_name="m",revision="m-predictor-00001"'
# For an hour, a sample a minute, as promtool writes them.
HEALTHY = {
    'slipway_leader{instance="a"}': "1+0x60",
    'slipway_leader{instance="b"}': "0+0x60",
    'process_start_time_seconds{instance="a"}': "1+0x50 2+0x9",
    'process_start_time_seconds{instance="another program"}': "1+1x60",
    'slipway_failing_watches{resource="pods"}': "0+0x58 1 1",
    'slipway_api_requests_total{code="200"}': "0+100x60",
    'slipway_api_requests_total{code="409"}': "0+100x60",
    'slipway_api_requests_total{code="500"}': "0+1x60",
    'slipway_reconciles_total{kind="TFJob",result="error"}': "0+0x55 1+0x4",
    'slipway_reconciles_total{kind="TFJob",result="stale"}': "0+5x60",
    "slipway_longest_reconcile_seconds": "20+0x60",
    "slipway_refused_workloads": "0+0x50 1+0x9",
    'up{namespace="n",slipway_dev_gateway="m-gateway",pod="a"}': "1+0x60",
    'up{namespace="n",slipway_dev_gateway="m-gateway",pod="b"}': "0+0x60",
    'up{job="another program"}': "0+0x60",
    # It slept, and has been waking for five minutes.
    f"slipway_gateway_ready_replicas{{{MODEL}}}": "0+0x60",
    f"slipway_gateway_wanted_replicas{{{MODEL}}}": "0+0x55 1+0x4",
    f"slipway_gateway_requests_held{{{MODEL}}}": "0+0x55 9+0x4",
    f'slipway_gateway_requests_total{{{MODEL},code="200"}}': "0+100x60",
    f'slipway_gateway_requests_total{{{MODEL},code="401"}}': "0+100x60",
    f'slipway_gateway_requests_total{{{MODEL},code="502"}}': "0+1x60",
    f"slipway_gateway_event_loop_lag_seconds{{{MODEL}}}": "0.01+0x60",
    f"slipway_gateway_log_events_dropped_total{{{MODEL}}}": "7+0x60",
}
TROUBLES = {
    "SlipwayNoLeader": {'slipway_leader{instance="a"}': "1+0x40 stale"},
    "SlipwaySeveralLeaders": {'slipway_leader{instance="b"}': "1+0x60"},
    "SlipwayWatchFailing": {'slipway_failing_watches{resource="pods"}': "1+0x60"},
    "SlipwayRestarting": {'process_start_time_seconds{instance="a"}': "1+1x60"},
    "SlipwayRequestsFailing": {'slipway_api_requests_total{code="500"}': "0+50x60"},
    "SlipwayPassesFailing": {'slipway_reconciles_total{kind="TFJob",result="error"}': "0+2x60"},
    "SlipwayFallingBehind": {"slipway_longest_reconcile_seconds": "0+60x60"},
    "SlipwayWorkloadsRefused": {"slipway_refused_workloads": "2+0x60"},
    "SlipwayGatewayDown": {'up{namespace="n",slipway_dev_gateway="m-gateway",pod="a"}': "0+0x60"},
    "SlipwayModelNotWaking": {f"slipway_gateway_wanted_replicas{{{MODEL}}}": "1+0x60"},
    "SlipwayModelFailing": {f'slipway_gateway_requests_total{{{MODEL},code="502"}}': "0+50x60"},
    "SlipwayRequestsQueueing": {
        f"slipway_gateway_ready_replicas{{{MODEL}}}": "2+0x60",
        f"slipway_gateway_requests_held{{{MODEL}}}": "9+0x60",
    },
    "SlipwayGatewayOverloaded": {f"slipway_gateway_event_loop_lag_seconds{{{MODEL}}}": "0.5+0x60"},
    "SlipwayLogEventsDropped": {f"slipway_gateway_log_events_dropped_total{{{MODEL}}}": "0+5x60"},
}


@pytest.mark.slow
def test_each_alert_fires_for_its_own_trouble_and_no_other(promtool, tmp_path):
    assert TROUBLES.keys() == RULES.keys()

    def case(series, firing):
        expected = [{"labels": f'{{alertname="{name}"}}', "value": 1} for name in firing]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": values} for name, values in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "60m", "exp_samples": expected}],
        }

    rules = CHECKOUT / "deploy/helm/slipway/monitoring/alerts.yaml"
    cases = [case(HEALTHY, []), *(case(HEALTHY | series, [name]) for name, series in TROUBLES.items())]
    (tmp_path / "cases.yaml").write_text(json.dumps({"rule_files": [str(rules)], "tests": cases}))
    assert f"{len(RULES)} rules found" in run(promtool, "check", "rules", rules).stdout
    assert "SUCCESS" in run(promtool, "test", "rules", tmp_path / "cases.yaml").stdout


@pytest.mark.slow
def test_the_dashboards_queries_are_promql(promtool, tmp_path):
    rules = [
        {"record": f"query_{number}", "expr": each.replace("$__rate_interval", "1m")}
        for number, each in enumerate(QUERIES)
    ]
    (tmp_path / "rules.yaml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(QUERIES)} rules found" in run(promtool, "check", "rules", tmp_path / "rules.yaml").stdout
