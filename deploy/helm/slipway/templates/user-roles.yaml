{{/* Written by `make deploy-files` from src/slipway/install. */}}
{{- if .Values.userRoles }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-edit
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    rbac.authorization.k8s.io/aggregate-to-admin: "true"
    rbac.authorization.k8s.io/aggregate-to-edit: "true"
rules:
{{- if .Values.components.trainingoperator }}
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
{{- end }}
{{- if .Values.components.trainer }}
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  - trainjobs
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
  - trainer.kubeflow.org
  resources:
  - trainingruntimes/status
  - trainjobs/status
  verbs:
  - get
{{- end }}
{{- if .Values.components.kserve }}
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
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-view
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
{{- if .Values.components.trainingoperator }}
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
{{- end }}
{{- if .Values.components.trainer }}
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  - trainjobs
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes/status
  - trainjobs/status
  verbs:
  - get
{{- end }}
{{- if .Values.components.kserve }}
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
{{- end }}
{{- if .Values.components.application }}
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
{{- end }}
{{- if .Values.components.trainer }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-runtimes
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
rules:
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - clustertrainingruntimes
  verbs:
  - get
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - get
  resourceNames:
  - kubeflow-trainer-public
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-runtimes
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-runtimes
subjects:
- apiGroup: rbac.authorization.k8s.io
  kind: Group
  name: system:authenticated
{{- end }}
{{- end }}
