{{/* Written by `make deploy-files` from src/slipway/install. */}}
{{- if .Values.optionalRoles.adoption }}
---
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
{{- if not .Values.watchNamespace }}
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
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- if .Values.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway-adoption
  namespace: {{ .Values.watchNamespace | toJson }}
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
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- end }}
{{- if .Values.optionalRoles.exec }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-exec
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
rules:
- apiGroups:
  - ""
  resources:
  - pods/exec
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - get
  - create
  - patch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - get
  - create
  - patch
  - delete
{{- if not .Values.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-exec
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-exec
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- if .Values.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway-exec
  namespace: {{ .Values.watchNamespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-exec
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- end }}
{{- if .Values.optionalRoles.gateway }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-gateway
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
rules:
- apiGroups:
  - ""
  resources:
  - configmaps
  - serviceaccounts
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - get
  - create
  - patch
  - delete
- apiGroups:
  - discovery.k8s.io
  resources:
  - endpointslices
  verbs:
  - list
  - watch
- apiGroups:
  - apps
  resources:
  - deployments/scale
  verbs:
  - get
  - update
{{- if not .Values.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-gateway
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-gateway
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- if .Values.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway-gateway
  namespace: {{ .Values.watchNamespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-gateway
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- end }}
{{- if .Values.optionalRoles.logs }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-logs
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
rules:
- apiGroups:
  - ""
  resources:
  - pods/log
  verbs:
  - get
{{- if not .Values.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-logs
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-logs
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- if .Values.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway-logs
  namespace: {{ .Values.watchNamespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-logs
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- end }}
