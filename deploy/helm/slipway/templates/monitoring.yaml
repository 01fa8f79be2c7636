{{/* Written by `make deploy-files` from src/slipway/install. */}}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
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
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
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
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    {{- with .Values.monitoring.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec: {{ .Files.Get "monitoring/alerts.yaml" | fromYaml | toJson }}
{{- end }}
{{- if .Values.monitoring.grafana }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: slipway-grafana
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    grafana_dashboard: "1"
data:
  slipway.json: {{ .Files.Get "monitoring/grafana.json" | toJson }}
{{- end }}
