{{/* Written by `make deploy-files` from src/slipway/install. */}}
{{- if and .Values.components.trainer .Values.jobSetDefinition (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "workloads.kueue.x-k8s.io") (not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "jobsets.jobset.x-k8s.io")) }}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: jobsets.jobset.x-k8s.io
  labels:
    app.kubernetes.io/name: slipway
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
spec:
  group: jobset.x-k8s.io
  scope: Namespaced
  names:
    kind: JobSet
    plural: jobsets
  versions:
  - name: v1alpha2
    served: true
    storage: true
    subresources:
      status: {}
    schema:
      openAPIV3Schema:
        type: object
        x-kubernetes-preserve-unknown-fields: true
        properties:
          spec:
            type: object
            x-kubernetes-preserve-unknown-fields: true
            properties:
              replicatedJobs:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    replicas:
                      type: integer
                      default: 1
                    groupName:
                      type: string
                      default: default
              failurePolicy:
                type: object
                x-kubernetes-preserve-unknown-fields: true
                properties:
                  restartStrategy:
                    type: string
                    default: Recreate
              volumeClaimPolicies:
                type: array
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    retentionPolicy:
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                      properties:
                        whenDeleted:
                          type: string
                          default: Delete
{{- end }}
