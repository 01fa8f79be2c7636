# Written by `make deploy-files` from src/slipway/install.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: datascienceclusters.datasciencecluster.opendatahub.io
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  group: datasciencecluster.opendatahub.io
  scope: Cluster
  names:
    kind: DataScienceCluster
    listKind: DataScienceClusterList
    plural: datascienceclusters
    singular: datasciencecluster
    shortNames:
    - dsc
  versions:
  - name: v1
    served: true
    storage: false
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=='Ready')].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=='Ready')].reason
    subresources:
      status: {}
    schema: {"openAPIV3Schema":{"type":"object","properties":{"apiVersion":{"type":"string"},"kind":{"type":"string"},"metadata":{"type":"object"},"spec":{"type":"object","properties":{"components":{"type":"object","additionalProperties":{"type":"object","properties":{"managementState":{"type":"string","enum":["","Managed","Removed","Unmanaged"],"description":"Left out, it means Removed."},"devFlags":{"type":"object","properties":{"manifests":{"type":"array","items":{"type":"object","properties":{"uri":{"type":"string"},"contextDir":{"type":"string"},"sourcePath":{"type":"string"}}}}}}},"x-kubernetes-preserve-unknown-fields":true}}}},"status":{"type":"object","properties":{"observedGeneration":{"type":"integer","format":"int64"},"phase":{"type":"string"},"conditions":{"type":"array","items":{"type":"object","properties":{"type":{"type":"string"},"status":{"type":"string"},"reason":{"type":"string"},"message":{"type":"string"},"severity":{"type":"string"},"lastUpdateTime":{"type":"string","format":"date-time"},"lastTransitionTime":{"type":"string","format":"date-time"}},"required":["type","status"],"x-kubernetes-preserve-unknown-fields":true}},"components":{"type":"object","additionalProperties":{"type":"object","properties":{"managementState":{"type":"string"},"releases":{"type":"array","items":{"type":"object","properties":{"name":{"type":"string"},"version":{"type":"string"},"repoUrl":{"type":"string"}},"x-kubernetes-preserve-unknown-fields":true}}},"x-kubernetes-preserve-unknown-fields":true}},"installedComponents":{"type":"object","additionalProperties":{"type":"boolean"}},"release":{"type":"object","properties":{"name":{"type":"string"},"version":{"type":"string"},"repoUrl":{"type":"string"}},"x-kubernetes-preserve-unknown-fields":true},"errorMessage":{"type":"string"}},"x-kubernetes-preserve-unknown-fields":true}},"required":["spec"]}}
  - name: v2
    served: true
    storage: true
    additionalPrinterColumns:
    - name: Ready
      type: string
      jsonPath: .status.conditions[?(@.type=='Ready')].status
    - name: Reason
      type: string
      jsonPath: .status.conditions[?(@.type=='Ready')].reason
    subresources:
      status: {}
    schema: {"openAPIV3Schema":{"type":"object","properties":{"apiVersion":{"type":"string"},"kind":{"type":"string"},"metadata":{"type":"object"},"spec":{"type":"object","properties":{"components":{"type":"object","additionalProperties":{"type":"object","properties":{"managementState":{"type":"string","enum":["","Managed","Removed","Unmanaged"],"description":"Left out, it means Removed."},"devFlags":{"type":"object","properties":{"manifests":{"type":"array","items":{"type":"object","properties":{"uri":{"type":"string"},"contextDir":{"type":"string"},"sourcePath":{"type":"string"}}}}}}},"x-kubernetes-preserve-unknown-fields":true}}}},"status":{"type":"object","properties":{"observedGeneration":{"type":"integer","format":"int64"},"phase":{"type":"string"},"conditions":{"type":"array","items":{"type":"object","properties":{"type":{"type":"string"},"status":{"type":"string"},"reason":{"type":"string"},"message":{"type":"string"},"severity":{"type":"string"},"lastUpdateTime":{"type":"string","format":"date-time"},"lastTransitionTime":{"type":"string","format":"date-time"}},"required":["type","status"],"x-kubernetes-preserve-unknown-fields":true}},"components":{"type":"object","additionalProperties":{"type":"object","properties":{"managementState":{"type":"string"},"releases":{"type":"array","items":{"type":"object","properties":{"name":{"type":"string"},"version":{"type":"string"},"repoUrl":{"type":"string"}},"x-kubernetes-preserve-unknown-fields":true}}},"x-kubernetes-preserve-unknown-fields":true}},"installedComponents":{"type":"object","additionalProperties":{"type":"boolean"}},"release":{"type":"object","properties":{"name":{"type":"string"},"version":{"type":"string"},"repoUrl":{"type":"string"}},"x-kubernetes-preserve-unknown-fields":true},"errorMessage":{"type":"string"}},"x-kubernetes-preserve-unknown-fields":true}},"required":["spec"]}}
