# Written by `make deploy-files` from src/slipway/install.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../base
- service-account.yaml
configMapGenerator:
- name: azure-parameters
  envs:
  - params.env
  options:
    annotations:
      config.kubernetes.io/local-config: "true"
replacements:
- source:
    kind: ConfigMap
    name: azure-parameters
    fieldPath: data.client-id
  targets:
  - select:
      kind: ServiceAccount
      name: azure-models
    fieldPaths:
    - metadata.annotations.[azure.workload.identity/client-id]
- source:
    kind: ConfigMap
    name: azure-parameters
    fieldPath: data.models-namespace
  targets:
  - select:
      kind: ServiceAccount
      name: azure-models
    fieldPaths:
    - metadata.namespace
