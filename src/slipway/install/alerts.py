"""Prometheus's rules for the operator's metrics."""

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
    alerts = [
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
    return {"groups": [{"name": "slipway", "rules": alerts}]}
