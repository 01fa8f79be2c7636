# Written by `make deploy-files` from src/slipway/install.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: slipway
  namespace: slipway-system
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: slipway
  podMetricsEndpoints:
  - port: metrics
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: slipway-gateways
  namespace: slipway-system
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
spec:
  namespaceSelector:
    any: true
  selector:
    matchExpressions:
    - key: slipway.dev/gateway
      operator: Exists
  podTargetLabels:
  - slipway.dev/gateway
  podMetricsEndpoints:
  - port: admin
    metricRelabelings:
    - action: keep
      sourceLabels:
      - __name__
      regex: slipway_gateway_.+
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: slipway
  namespace: slipway-system
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
spec:
  groups:
  - name: slipway
    rules:
    - alert: SlipwayNoLeader
      expr: absent(slipway_leader == 1)
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: No Slipway operator is at work.
        description: Pods run on, but no job starts, restarts or ends. See whether the operator's pod runs and is scraped, and what its log says of the lease.
    - alert: SlipwaySeveralLeaders
      expr: sum(max by (instance) (slipway_leader)) > 1
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: Several Slipway operators are at work.
        description: Unless each watches its own namespace, they act on the same jobs. Give them all --leader-elect and the same Lease.
    - alert: SlipwayWatchFailing
      expr: max by (resource) (slipway_failing_watches) > 0
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: Slipway cannot watch {{ $labels.resource }}.
        description: Workloads that depend on them stand still. Its log has the API server's answer, under 'watch interrupted'; a right may be missing.
    - alert: SlipwayRestarting
      expr: changes(process_start_time_seconds[30m]) > 2 and slipway_leader
      for: 1m
      labels:
        severity: warning
      annotations:
        summary: Slipway's operator {{ $labels.instance }} keeps restarting.
        description: Look for OOMKilled in its pod's status, and at `kubectl logs --previous`.
    - alert: SlipwayRequestsFailing
      expr: sum(rate(slipway_api_requests_total{code=~"0|401|429|5.."}[5m])) / sum(rate(slipway_api_requests_total[5m])) > 0.1
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of Slipway''s requests to the API server fail.'
        description: Code 0 is no answer, 401 a rejected token, 429 the server's flow control, and 500 often an admission webhook that is down.
    - alert: SlipwayPassesFailing
      expr: sum by (kind) (rate(slipway_reconciles_total{result="error"}[5m])) > 0
      for: 15m
      labels:
        severity: warning
      annotations:
        summary: Slipway keeps failing on some {{ $labels.kind }}.
        description: Its log names the object, under 'pass failed' or 'pass crashed'.
    - alert: SlipwayFallingBehind
      expr: max(slipway_longest_reconcile_seconds) > 120
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: A workload has waited {{ $value | humanizeDuration }} for Slipway's writes.
        description: If the operator's CPU is throttled, raise its limit. If admission is slow, raise --concurrency.
    - alert: SlipwayWorkloadsRefused
      expr: max(slipway_refused_workloads) > 0
      for: 30m
      labels:
        severity: info
      annotations:
        summary: The API server refuses the pods or other children of {{ $value }} workloads.
        description: '`slipway list` shows which, and `slipway why NAME` the reason, such as a quota.'
  - name: slipway-gateways
    rules:
    - alert: SlipwayGatewayDown
      expr: max by (namespace, slipway_dev_gateway) (up{slipway_dev_gateway!=""}) == 0
      for: 5m
      labels:
        severity: critical
      annotations:
        summary: No replica of the gateway {{ $labels.namespace }}/{{ $labels.slipway_dev_gateway }} answers.
        description: Its model gets no requests meanwhile. If its pods are ready, a NetworkPolicy may keep Prometheus from port 9090.
    - alert: SlipwayModelNotWaking
      expr: max by (namespace, service_name, revision) (slipway_gateway_ready_replicas) == 0 and (max by (namespace, service_name, revision) (slipway_gateway_wanted_replicas) > 0 or sum by (namespace, service_name, revision) (slipway_gateway_requests_held) > 0)
      for: 15m
      labels:
        severity: critical
      annotations:
        summary: '{{ $labels.namespace }}/{{ $labels.service_name }} is wanted, but its revision {{ $labels.revision }} has no pod that is ready.'
        description: '`slipway why {{ $labels.service_name }} -n {{ $labels.namespace }}` gives the cause, such as a lack of GPUs or a model that does not load.'
    - alert: SlipwayModelFailing
      expr: sum by (namespace, service_name) (rate(slipway_gateway_requests_total{code=~"5.."}[5m])) / sum by (namespace, service_name) (rate(slipway_gateway_requests_total[5m])) > 0.05
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: '{{ $value | humanizePercentage }} of the requests to {{ $labels.namespace }}/{{ $labels.service_name }} fail.'
        description: 502 is a pod that failed, 503 a full queue or a model that cannot start, and 504 a time limit. If one revision has them all, roll that canary back.
    - alert: SlipwayRequestsQueueing
      expr: sum by (namespace, service_name, revision) (slipway_gateway_requests_held) > 0 and max by (namespace, service_name, revision) (slipway_gateway_ready_replicas) > 0
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: Requests to {{ $labels.namespace }}/{{ $labels.service_name }} keep waiting for a pod with room.
        description: Each pod is at its containerConcurrency. Raise that, or maxReplicas.
    - alert: SlipwayGatewayOverloaded
      expr: max by (namespace, service_name) (slipway_gateway_event_loop_lag_seconds) > 0.25
      for: 10m
      labels:
        severity: warning
      annotations:
        summary: The gateway of {{ $labels.namespace }}/{{ $labels.service_name }} delays requests by {{ $value | humanizeDuration }}.
        description: A replica uses one core at most. Add some with the annotation slipway.dev/gateway-replicas.
    - alert: SlipwayLogEventsDropped
      expr: sum by (namespace, service_name) (rate(slipway_gateway_log_events_dropped_total[5m])) > 0
      for: 10m
      labels:
        severity: info
      annotations:
        summary: The logger of {{ $labels.namespace }}/{{ $labels.service_name }} drops events.
        description: The logger's sink is down or too slow. Requests are still answered.
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: slipway-grafana
  namespace: slipway-system
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    grafana_dashboard: "1"
data:
  slipway.json: |
    {
      "uid": "slipway",
      "title": "Slipway",
      "schemaVersion": 39,
      "refresh": "30s",
      "time": {
        "from": "now-3h",
        "to": "now"
      },
      "graphTooltip": 1,
      "templating": {
        "list": [
          {
            "name": "source",
            "label": "Prometheus",
            "type": "datasource",
            "query": "prometheus"
          }
        ]
      },
      "panels": [
        {
          "id": 1,
          "type": "stat",
          "title": "Leaders",
          "gridPos": {
            "x": 0,
            "y": 0,
            "w": 6,
            "h": 4
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0,
              "thresholds": {
                "mode": "absolute",
                "steps": [
                  {
                    "color": "red",
                    "value": null
                  }
                ]
              },
              "mappings": [
                {
                  "type": "value",
                  "options": {
                    "1": {
                      "color": "green"
                    }
                  }
                }
              ]
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum(slipway_leader) or vector(0)",
              "legendFormat": "",
              "instant": true
            }
          ]
        },
        {
          "id": 2,
          "type": "stat",
          "title": "Failing watches",
          "gridPos": {
            "x": 6,
            "y": 0,
            "w": 6,
            "h": 4
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0,
              "thresholds": {
                "mode": "absolute",
                "steps": [
                  {
                    "color": "red",
                    "value": null
                  }
                ]
              },
              "mappings": [
                {
                  "type": "value",
                  "options": {
                    "0": {
                      "color": "green"
                    }
                  }
                }
              ]
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum(slipway_failing_watches)",
              "legendFormat": "",
              "instant": true
            }
          ]
        },
        {
          "id": 3,
          "type": "stat",
          "title": "Workloads with refused children",
          "gridPos": {
            "x": 12,
            "y": 0,
            "w": 6,
            "h": 4
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0,
              "thresholds": {
                "mode": "absolute",
                "steps": [
                  {
                    "color": "red",
                    "value": null
                  }
                ]
              },
              "mappings": [
                {
                  "type": "value",
                  "options": {
                    "0": {
                      "color": "green"
                    }
                  }
                }
              ]
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum(slipway_refused_workloads)",
              "legendFormat": "",
              "instant": true
            }
          ]
        },
        {
          "id": 4,
          "type": "stat",
          "title": "Passes that failed in 15 minutes",
          "gridPos": {
            "x": 18,
            "y": 0,
            "w": 6,
            "h": 4
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0,
              "thresholds": {
                "mode": "absolute",
                "steps": [
                  {
                    "color": "red",
                    "value": null
                  }
                ]
              },
              "mappings": [
                {
                  "type": "value",
                  "options": {
                    "0": {
                      "color": "green"
                    }
                  }
                }
              ]
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "round(sum(increase(slipway_reconciles_total{result=\"error\"}[15m]))) or vector(0)",
              "legendFormat": "",
              "instant": true
            }
          ]
        },
        {
          "id": 5,
          "type": "timeseries",
          "title": "Workloads",
          "gridPos": {
            "x": 0,
            "y": 4,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum by (kind, state) (slipway_workloads{state!=\"\"})",
              "legendFormat": "{{kind}} {{state}}",
              "instant": false
            }
          ]
        },
        {
          "id": 6,
          "type": "timeseries",
          "title": "Jobs a minute",
          "gridPos": {
            "x": 8,
            "y": 4,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "60 * sum (rate(training_operator_jobs_created_total[$__rate_interval]))",
              "legendFormat": "created",
              "instant": false
            },
            {
              "refId": "B",
              "expr": "60 * sum (rate(training_operator_jobs_successful_total[$__rate_interval]))",
              "legendFormat": "successful",
              "instant": false
            },
            {
              "refId": "C",
              "expr": "60 * sum (rate(training_operator_jobs_failed_total[$__rate_interval]))",
              "legendFormat": "failed",
              "instant": false
            },
            {
              "refId": "D",
              "expr": "60 * sum (rate(training_operator_jobs_restarted_total[$__rate_interval]))",
              "legendFormat": "restarted",
              "instant": false
            }
          ]
        },
        {
          "id": 7,
          "type": "timeseries",
          "title": "Workloads being planned, or waiting",
          "gridPos": {
            "x": 16,
            "y": 4,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum(slipway_queue_depth)",
              "legendFormat": "workloads",
              "instant": false
            }
          ]
        },
        {
          "id": 8,
          "type": "timeseries",
          "title": "Passes",
          "gridPos": {
            "x": 0,
            "y": 12,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "ops",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum by (result) (rate(slipway_reconciles_total[$__rate_interval]))",
              "legendFormat": "{{result}}",
              "instant": false
            }
          ]
        },
        {
          "id": 9,
          "type": "timeseries",
          "title": "Length of a pass",
          "gridPos": {
            "x": 8,
            "y": 12,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "s",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "histogram_quantile(0.5, sum by (le) (rate(slipway_reconcile_seconds_bucket[$__rate_interval])))",
              "legendFormat": "median",
              "instant": false
            },
            {
              "refId": "B",
              "expr": "histogram_quantile(0.99, sum by (le) (rate(slipway_reconcile_seconds_bucket[$__rate_interval])))",
              "legendFormat": "p99",
              "instant": false
            },
            {
              "refId": "C",
              "expr": "max(slipway_longest_reconcile_seconds)",
              "legendFormat": "oldest under way",
              "instant": false
            }
          ]
        },
        {
          "id": 10,
          "type": "timeseries",
          "title": "Requests to the API server",
          "gridPos": {
            "x": 16,
            "y": 12,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "reqps",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum by (method) (rate(slipway_api_requests_total[$__rate_interval]))",
              "legendFormat": "{{method}}",
              "instant": false
            },
            {
              "refId": "B",
              "expr": "sum (rate(slipway_api_requests_total{code=~\"0|401|429|5..\"}[$__rate_interval]))",
              "legendFormat": "failed",
              "instant": false
            }
          ]
        },
        {
          "id": 11,
          "type": "timeseries",
          "title": "Requests refused or unanswered",
          "gridPos": {
            "x": 0,
            "y": 20,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "reqps",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum by (code) (rate(slipway_api_requests_total{code!~\"2..\"}[$__rate_interval]))",
              "legendFormat": "{{code}}",
              "instant": false
            }
          ]
        },
        {
          "id": 12,
          "type": "timeseries",
          "title": "CPU cores",
          "gridPos": {
            "x": 8,
            "y": 20,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "rate(process_cpu_seconds_total[$__rate_interval]) and slipway_leader",
              "legendFormat": "{{instance}}",
              "instant": false
            }
          ]
        },
        {
          "id": 13,
          "type": "timeseries",
          "title": "Memory",
          "gridPos": {
            "x": 16,
            "y": 20,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "bytes",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "process_resident_memory_bytes and slipway_leader",
              "legendFormat": "{{instance}}",
              "instant": false
            }
          ]
        },
        {
          "id": 14,
          "type": "timeseries",
          "title": "Requests to models",
          "gridPos": {
            "x": 0,
            "y": 28,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "reqps",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum by (namespace, service_name, revision) (rate(slipway_gateway_requests_total[$__rate_interval]))",
              "legendFormat": "{{namespace}}/{{revision}}",
              "instant": false
            }
          ]
        },
        {
          "id": 15,
          "type": "timeseries",
          "title": "Requests to models that were refused or failed",
          "gridPos": {
            "x": 8,
            "y": 28,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "reqps",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum by (namespace, service_name, code) (rate(slipway_gateway_requests_total{code=~\"[45]..\"}[$__rate_interval]))",
              "legendFormat": "{{namespace}}/{{service_name}} {{code}}",
              "instant": false
            }
          ]
        },
        {
          "id": 16,
          "type": "timeseries",
          "title": "Requests in flight, and held",
          "gridPos": {
            "x": 16,
            "y": 28,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum by (namespace, service_name) (slipway_gateway_requests_in_flight)",
              "legendFormat": "{{namespace}}/{{service_name}} in flight",
              "instant": false
            },
            {
              "refId": "B",
              "expr": "sum by (namespace, service_name) (slipway_gateway_requests_held)",
              "legendFormat": "{{namespace}}/{{service_name}} held",
              "instant": false
            }
          ]
        },
        {
          "id": 17,
          "type": "timeseries",
          "title": "Time to the first byte",
          "gridPos": {
            "x": 0,
            "y": 36,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "s",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "histogram_quantile(0.5, sum by (namespace, service_name, revision, le) (rate(slipway_gateway_first_byte_seconds_bucket[$__rate_interval])))",
              "legendFormat": "{{namespace}}/{{revision}} median",
              "instant": false
            },
            {
              "refId": "B",
              "expr": "histogram_quantile(0.99, sum by (namespace, service_name, revision, le) (rate(slipway_gateway_first_byte_seconds_bucket[$__rate_interval])))",
              "legendFormat": "{{namespace}}/{{revision}} p99",
              "instant": false
            }
          ]
        },
        {
          "id": 18,
          "type": "timeseries",
          "title": "Time to the last byte",
          "gridPos": {
            "x": 8,
            "y": 36,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "s",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "histogram_quantile(0.5, sum by (namespace, service_name, revision, le) (rate(slipway_gateway_request_duration_seconds_bucket[$__rate_interval])))",
              "legendFormat": "{{namespace}}/{{revision}} median",
              "instant": false
            },
            {
              "refId": "B",
              "expr": "histogram_quantile(0.99, sum by (namespace, service_name, revision, le) (rate(slipway_gateway_request_duration_seconds_bucket[$__rate_interval])))",
              "legendFormat": "{{namespace}}/{{revision}} p99",
              "instant": false
            }
          ]
        },
        {
          "id": 19,
          "type": "timeseries",
          "title": "Time to wake",
          "gridPos": {
            "x": 16,
            "y": 36,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "s",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "histogram_quantile(0.5, sum by (namespace, service_name, revision, le) (rate(slipway_gateway_cold_start_seconds_bucket[$__rate_interval])))",
              "legendFormat": "{{namespace}}/{{revision}} median",
              "instant": false
            },
            {
              "refId": "B",
              "expr": "histogram_quantile(0.99, sum by (namespace, service_name, revision, le) (rate(slipway_gateway_cold_start_seconds_bucket[$__rate_interval])))",
              "legendFormat": "{{namespace}}/{{revision}} p99",
              "instant": false
            }
          ]
        },
        {
          "id": 20,
          "type": "timeseries",
          "title": "Replicas of models",
          "gridPos": {
            "x": 0,
            "y": 44,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "short",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "max by (namespace, service_name, revision) (slipway_gateway_ready_replicas)",
              "legendFormat": "{{namespace}}/{{revision}} ready",
              "instant": false
            },
            {
              "refId": "B",
              "expr": "max by (namespace, service_name, revision) (slipway_gateway_wanted_replicas)",
              "legendFormat": "{{namespace}}/{{revision}} wanted",
              "instant": false
            }
          ]
        },
        {
          "id": 21,
          "type": "timeseries",
          "title": "Lag of gateways",
          "gridPos": {
            "x": 8,
            "y": 44,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "s",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "max by (namespace, service_name) (slipway_gateway_event_loop_lag_seconds)",
              "legendFormat": "{{namespace}}/{{service_name}}",
              "instant": false
            }
          ]
        },
        {
          "id": 22,
          "type": "timeseries",
          "title": "Log events dropped",
          "gridPos": {
            "x": 16,
            "y": 44,
            "w": 8,
            "h": 8
          },
          "datasource": {
            "type": "prometheus",
            "uid": "${source}"
          },
          "fieldConfig": {
            "defaults": {
              "unit": "ops",
              "min": 0
            }
          },
          "targets": [
            {
              "refId": "A",
              "expr": "sum by (namespace, service_name) (rate(slipway_gateway_log_events_dropped_total[$__rate_interval]))",
              "legendFormat": "{{namespace}}/{{service_name}}",
              "instant": false
            }
          ]
        }
      ]
    }
