# Written by `make deploy-files` from src/slipway/install.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-adoption
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
rules:
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  - replicasets
  - daemonsets
  verbs:
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - replicationcontrollers
  - pods
  - services
  - persistentvolumeclaims
  - configmaps
  - serviceaccounts
  verbs:
  - patch
  - delete
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - patch
  - delete
- apiGroups:
  - batch
  resources:
  - jobs
  - cronjobs
  verbs:
  - patch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - ingresses
  verbs:
  - patch
  - delete
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - patch
  - delete
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs
  - tfjobs
  - xgboostjobs
  - jaxjobs
  - paddlejobs
  - mpijobs
  verbs:
  - patch
  - delete
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - patch
  - delete
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  - llminferenceservices
  - inferencegraphs
  verbs:
  - patch
  - delete
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-adoption
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-adoption
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: slipway-system
