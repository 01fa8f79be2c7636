# Written by `make deploy-files` from src/slipway/install.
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
