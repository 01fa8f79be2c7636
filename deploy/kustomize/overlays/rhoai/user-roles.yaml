# Written by `make deploy-files` from src/slipway/install.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeflow-training-edit
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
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
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs/status
  - tfjobs/status
  - xgboostjobs/status
  - jaxjobs/status
  - paddlejobs/status
  - mpijobs/status
  verbs:
  - get
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  - llminferenceservices
  - inferencegraphs
  - servingruntimes
  - llminferenceserviceconfigs
  verbs:
  - get
  - list
  - watch
  - create
  - update
  - patch
  - delete
  - deletecollection
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices/status
  - llminferenceservices/status
  - inferencegraphs/status
  - servingruntimes/status
  - llminferenceserviceconfigs/status
  verbs:
  - get
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: kubeflow-training-view
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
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
  - get
  - list
  - watch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs/status
  - tfjobs/status
  - xgboostjobs/status
  - jaxjobs/status
  - paddlejobs/status
  - mpijobs/status
  verbs:
  - get
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  - llminferenceservices
  - inferencegraphs
  - servingruntimes
  - llminferenceserviceconfigs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices/status
  - llminferenceservices/status
  - inferencegraphs/status
  - servingruntimes/status
  - llminferenceserviceconfigs/status
  verbs:
  - get
- apiGroups:
  - app.k8s.io
  resources:
  - applications
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - app.k8s.io
  resources:
  - applications/status
  verbs:
  - get
