# Written by `make deploy-files` from src/slipway/install.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: applications.app.k8s.io
  annotations:
    api-approved.kubernetes.io: https://github.com/kubernetes-sigs/application/pull/2
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
spec:
  group: app.k8s.io
  scope: Namespaced
  names:
    kind: Application
    listKind: ApplicationList
    plural: applications
    singular: application
    shortNames:
    - app
    categories:
    - all
  versions:
  - name: v1beta1
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Type
      type: string
      jsonPath: .spec.descriptor.type
    - name: Version
      type: string
      jsonPath: .spec.descriptor.version
    - name: Owner
      type: boolean
      jsonPath: .spec.addOwnerRef
    - name: Ready
      type: string
      jsonPath: .status.componentsReady
    - name: Age
      type: date
      jsonPath: .metadata.creationTimestamp
    subresources:
      status: {}
    schema: {"openAPIV3Schema":{"type":"object","properties":{"apiVersion":{"type":"string"},"kind":{"type":"string"},"metadata":{"type":"object"},"spec":{"type":"object","properties":{"componentKinds":{"type":"array","items":{"type":"object","properties":{"group":{"type":"string"},"kind":{"type":"string"}},"required":["group","kind"]},"description":"The kinds to look among."},"selector":{"type":"object","properties":{"matchExpressions":{"type":"array","items":{"type":"object","required":["key","operator"],"properties":{"key":{"type":"string"},"operator":{"type":"string"},"values":{"type":"array","items":{"type":"string"}}}}},"matchLabels":{"type":"object","additionalProperties":{"type":"string"}}},"description":"Absent, it matches nothing; empty, everything."},"addOwnerRef":{"type":"boolean","description":"Own what matches, so that it is deleted with the Application."},"assemblyPhase":{"type":"string","enum":["","Pending","Succeeded","Failed"],"description":"Set by the installer. Only Succeeded, the default, can be ready."},"descriptor":{"type":"object","properties":{"type":{"type":"string"},"version":{"type":"string"},"description":{"type":"string"},"notes":{"type":"string"},"keywords":{"type":"array","items":{"type":"string"}},"icons":{"type":"array","items":{"type":"object","properties":{"src":{"type":"string"},"size":{"type":"string"},"type":{"type":"string"}},"required":["src"]}},"maintainers":{"type":"array","items":{"type":"object","properties":{"name":{"type":"string"},"url":{"type":"string"},"email":{"type":"string"}}}},"owners":{"type":"array","items":{"type":"object","properties":{"name":{"type":"string"},"url":{"type":"string"},"email":{"type":"string"}}}},"links":{"type":"array","items":{"type":"object","properties":{"description":{"type":"string"},"url":{"type":"string"}}}}},"description":"For display."},"info":{"type":"array","items":{"type":"object","properties":{"name":{"type":"string"},"type":{"type":"string"},"value":{"type":"string"},"valueFrom":{"type":"object","x-kubernetes-preserve-unknown-fields":true}}},"description":"For display. References are not resolved."}}},"status":{"type":"object","properties":{"observedGeneration":{"type":"integer","format":"int64"},"componentsReady":{"type":"string"},"components":{"type":"array","items":{"type":"object","properties":{"kind":{"type":"string"},"name":{"type":"string"},"status":{"type":"string"},"group":{"type":"string"},"link":{"type":"string"}},"required":["kind","name","status"]}},"conditions":{"type":"array","items":{"type":"object","properties":{"type":{"type":"string"},"status":{"type":"string"},"reason":{"type":"string"},"message":{"type":"string"},"severity":{"type":"string"},"lastUpdateTime":{"type":"string","format":"date-time"},"lastTransitionTime":{"type":"string","format":"date-time"}},"required":["type","status"]}}}}},"required":["spec"]}}
