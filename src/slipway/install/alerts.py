"""Prometheus's rules for the metrics of the operator and of gateways."""

from slipway.kube.objects import Json

# 403, 404, 409 and 422 are about one workload, and are reported on it.
FAILED_REQUESTS = 'slipway_api_requests_total{code=~"0|401|429|5.."}'


def _alert(name: str, severity: str, expression: str, lasting: str, summary: str, description: str) -> Json:
    return {
        "alert": f"Slipway{name}",
        "expr": expression,
        "for": lasting,
        "labels": {"severity": severity},
        "annotations": {"summary": summary, "description": description},
    }


def rules() -> Json:
    groups = {"slipway": operator_alerts(), "slipway-gateways": gateway_alerts()}
    return {"groups": [{"name": name, "rules": alerts} for name, alerts in groups.items()]}


def operator_alerts() -> list[Json]:
    return [
        _alert(
            "NoLeader",
            "critical",
            "absent(slipway_leader == 1)",
            "5m",
            "No Slipway operator is at work.",
            "Pods run on, but no job starts, restarts or ends. See whether the operator's pod runs and is "
            "scraped, and what its log says of the lease.",
        ),
        _alert(
            "SeveralLeaders",
            "critical",
            "sum(max by (instance) (slipway_leader)) > 1",
            "5m",
            "Several Slipway operators are at work.",
            "Unless each watches its own namespace, they act on the same jobs. Give them all --leader-elect "
            "and the same Lease.",
        ),
        _alert(
            "WatchFailing",
            "critical",
            "max by (resource) (slipway_failing_watches) > 0",
            "5m",
            "Slipway cannot watch {{ $labels.resource }}.",
            "Workloads that depend on them stand still. Its log has the API server's answer, under "
            "'watch interrupted'; a right may be missing.",
        ),
        _alert(
            "Restarting",
            "warning",
            "changes(process_start_time_seconds[30m]) > 2 and slipway_leader",
            "1m",
            "Slipway's operator {{ $labels.instance }} keeps restarting.",
            "Look for OOMKilled in its pod's status, and at `kubectl logs --previous`.",
        ),
        _alert(
            "RequestsFailing",
            "warning",
            f"sum(rate({FAILED_REQUESTS}[5m])) / sum(rate(slipway_api_requests_total[5m])) > 0.1",
            "10m",
            "{{ $value | humanizePercentage }} of Slipway's requests to the API server fail.",
            "Code 0 is no answer, 401 a rejected token, 429 the server's flow control, and 500 often an "
            "admission webhook that is down.",
        ),
        _alert(
            "PassesFailing",
            "warning",
            'sum by (kind) (rate(slipway_reconciles_total{result="error"}[5m])) > 0',
            "15m",
            "Slipway keeps failing on some {{ $labels.kind }}.",
            "Its log names the object, under 'pass failed' or 'pass crashed'.",
        ),
        _alert(
            "FallingBehind",
            "warning",
            "max(slipway_longest_reconcile_seconds) > 120",
            "10m",
            "A workload has waited {{ $value | humanizeDuration }} for Slipway's writes.",
            "If the operator's CPU is throttled, raise its limit. If admission is slow, raise --concurrency.",
        ),
        _alert(
            "WorkloadsRefused",
            "info",
            "max(slipway_refused_workloads) > 0",
            "30m",
            "The API server refuses the pods or other children of {{ $value }} workloads.",
            "`slipway list` shows which, and `slipway why NAME` the reason, such as a quota.",
        ),
    ]


def gateway_alerts() -> list[Json]:
    service = "{{ $labels.namespace }}/{{ $labels.service_name }}"
    why = "`slipway why {{ $labels.service_name }} -n {{ $labels.namespace }}`"
    by_service = "by (namespace, service_name)"
    by_revision = "by (namespace, service_name, revision)"
    ready = f"max {by_revision} (slipway_gateway_ready_replicas)"
    held = f"sum {by_revision} (slipway_gateway_requests_held)"
    return [
        _alert(
            "GatewayDown",
            "critical",
            'max by (namespace, slipway_dev_gateway) (up{slipway_dev_gateway!=""}) == 0',
            "5m",
            "No replica of the gateway {{ $labels.namespace }}/{{ $labels.slipway_dev_gateway }} answers.",
            "Its model gets no requests meanwhile. If its pods are ready, a NetworkPolicy may keep "
            "Prometheus from port 9090.",
        ),
        _alert(
            "ModelNotWaking",
            "critical",
            f"{ready} == 0 and (max {by_revision} (slipway_gateway_wanted_replicas) > 0 or {held} > 0)",
            "15m",
            f"{service} is wanted, but its revision {{{{ $labels.revision }}}} has no pod that is ready.",
            f"{why} gives the cause, such as a lack of GPUs or a model that does not load.",
        ),
        _alert(
            "ModelFailing",
            "warning",
            f'sum {by_service} (rate(slipway_gateway_requests_total{{code=~"5.."}}[5m]))'
            f" / sum {by_service} (rate(slipway_gateway_requests_total[5m])) > 0.05",
            "10m",
            f"{{{{ $value | humanizePercentage }}}} of the requests to {service} fail.",
            "502 is a pod that failed, 503 a full queue or a model that cannot start, and 504 a time limit. "
            "If one revision has them all, roll that canary back.",
        ),
        _alert(
            "RequestsQueueing",
            "warning",
            f"{held} > 0 and {ready} > 0",
            "10m",
            f"Requests to {service} keep waiting for a pod with room.",
            "Each pod is at its containerConcurrency. Raise that, or maxReplicas.",
        ),
        _alert(
            "GatewayOverloaded",
            "warning",
            f"max {by_service} (slipway_gateway_event_loop_lag_seconds) > 0.25",
            "10m",
            f"The gateway of {service} delays requests by {{{{ $value | humanizeDuration }}}}.",
            "A replica uses one core at most. Add some with the annotation slipway.dev/gateway-replicas.",
        ),
        _alert(
            "LogEventsDropped",
            "info",
            f"sum {by_service} (rate(slipway_gateway_log_events_dropped_total[5m])) > 0",
            "10m",
            f"The logger of {service} drops events.",
            "The logger's sink is down or too slow. Requests are still answered.",
        ),
    ]
