# Written by `make deploy-files` from src/slipway/install.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
- objects.yaml
patches:
- target:
    kind: PodMonitor
    name: kubeflow-training-operator-metrics-monitor
  patch: |
    kind: PodMonitor
    metadata:
      name: kubeflow-training-operator-metrics-monitor
    $patch: delete
replacements:
- source:
    kind: Deployment
    name: slipway
    fieldPath: metadata.namespace
  targets:
  - select:
      kind: PodMonitor
      name: slipway
    fieldPaths:
    - metadata.namespace
  - select:
      kind: PodMonitor
      name: slipway-gateways
    fieldPaths:
    - metadata.namespace
  - select:
      kind: PrometheusRule
      name: slipway
    fieldPaths:
    - metadata.namespace
  - select:
      kind: ConfigMap
      name: slipway-grafana
    fieldPaths:
    - metadata.namespace
- source:
    kind: Deployment
    name: slipway
    fieldPath: spec.selector.matchLabels
  targets:
  - select:
      kind: PodMonitor
      name: slipway
    fieldPaths:
    - spec.selector.matchLabels
