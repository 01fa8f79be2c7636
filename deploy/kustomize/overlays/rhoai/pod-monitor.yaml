# Written by `make deploy-files` from src/slipway/install.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: kubeflow-training-operator-metrics-monitor
  namespace: opendatahub
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: training-operator
      app.kubernetes.io/component: controller
  podMetricsEndpoints:
  - port: metrics
