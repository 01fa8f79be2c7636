{{/* Written by `make deploy-files` from src/slipway/install. */}}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: slipway-deletion-guard
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers:
  - slipway.dev/deletion-guard
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
    - apiGroups:
      - apiextensions.k8s.io
      apiVersions:
      - v1
      resources:
      - customresourcedefinitions
      operations:
      - DELETE
      scope: Cluster
    - apiGroups:
      - ""
      apiVersions:
      - v1
      resources:
      - namespaces
      operations:
      - DELETE
      scope: Cluster
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
  matchConditions:
  - name: installed
    expression: oldObject.metadata.?labels[?'slipway.dev/installation'].orValue('') == 'slipway' || oldObject.metadata.name == 'slipway-system'
  validations:
  - expression: oldObject.metadata.?annotations[?'slipway.dev/allow-deletion'].orValue('') == 'true' || has(oldObject.metadata.deletionTimestamp)
    message: Deleting this would delete the jobs and services that it holds. `slipway uninstall` keeps them. To delete them too, first annotate it with slipway.dev/allow-deletion=true
    reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: slipway-deletion-guard
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  finalizers:
  - slipway.dev/deletion-guard
spec:
  policyName: slipway-deletion-guard
  validationActions:
  - Deny
