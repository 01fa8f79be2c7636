# Written by `make deploy-files` from src/slipway/install.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow
resources:
- ../../base
- user-roles.yaml
patches:
- patch: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: slipway-system
    $patch: delete
- target:
    kind: Deployment
    name: slipway
    labelSelector: slipway.dev/installation=slipway
  patch: |
    - op: add
      path: /spec/template/metadata/labels/sidecar.istio.io~1inject
      value: 'false'
