{{/* Written by `make deploy-files` from src/slipway/install. */}}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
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
  - list
  - watch
  - delete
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
  - patch
- apiGroups:
  - kubeflow.org
  resources:
  - pytorchjobs/finalizers
  - tfjobs/finalizers
  - xgboostjobs/finalizers
  - jaxjobs/finalizers
  - paddlejobs/finalizers
  - mpijobs/finalizers
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - ""
  resources:
  - pods
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - configmaps
  - secrets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - batch
  resources:
  - jobs
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - serviceaccounts
  verbs:
  - list
  - watch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - list
  - watch
{{- end }}
{{- if .Values.components.trainer }}
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - list
  - watch
  - delete
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/status
  verbs:
  - patch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs/finalizers
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainingruntimes
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - pods
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - persistentvolumeclaims
  verbs:
  - get
  - list
  - watch
  - create
  - patch
- apiGroups:
  - ""
  resources:
  - limitranges
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
  - watch
- apiGroups:
  - scheduling.volcano.sh
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - scheduling.x-k8s.io
  resources:
  - podgroups
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - configmaps
  - secrets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
{{- end }}
{{- if .Values.components.kserve }}
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  - llminferenceservices
  - inferencegraphs
  verbs:
  - list
  - watch
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices/status
  - llminferenceservices/status
  - inferencegraphs/status
  verbs:
  - patch
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices/finalizers
  - llminferenceservices/finalizers
  - inferencegraphs/finalizers
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - serving.kserve.io
  resources:
  - servingruntimes
  - llminferenceserviceconfigs
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - services
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - networking.k8s.io
  resources:
  - ingresses
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - gateway.networking.k8s.io
  resources:
  - httproutes
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - gateway.networking.k8s.io
  resources:
  - gateways
  verbs:
  - list
  - watch
- apiGroups:
  - route.openshift.io
  resources:
  - routes
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - ""
  resources:
  - pods
  - secrets
  - serviceaccounts
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - configmaps
  verbs:
  - list
  - watch
- apiGroups:
  - keda.sh
  resources:
  - scaledobjects
  verbs:
  - get
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resources:
  - networkpolicies
  verbs:
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - limitranges
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - list
  - watch
- apiGroups:
  - ""
  resources:
  - resourcequotas
  verbs:
  - list
  - watch
- apiGroups:
  - infrastructure.opendatahub.io
  resources:
  - hardwareprofiles
  verbs:
  - list
  - watch
- apiGroups:
  - dashboard.opendatahub.io
  resources:
  - acceleratorprofiles
  verbs:
  - list
  - watch
{{- end }}
{{- if .Values.components.application }}
- apiGroups:
  - app.k8s.io
  resources:
  - applications
  verbs:
  - list
  - watch
- apiGroups:
  - app.k8s.io
  resources:
  - applications/status
  verbs:
  - patch
- apiGroups:
  - app.k8s.io
  resources:
  - applications/finalizers
  verbs:
  - update
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
- apiGroups:
  - apps
  resources:
  - deployments
  - statefulsets
  - replicasets
  - daemonsets
  verbs:
  - list
  - watch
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
  - list
  - watch
- apiGroups:
  - policy
  resources:
  - poddisruptionbudgets
  verbs:
  - list
  - watch
- apiGroups:
  - batch
  resources:
  - jobs
  - cronjobs
  verbs:
  - list
  - watch
- apiGroups:
  - networking.k8s.io
  resources:
  - ingresses
  verbs:
  - list
  - watch
- apiGroups:
  - autoscaling
  resources:
  - horizontalpodautoscalers
  verbs:
  - list
  - watch
- apiGroups:
  - rbac.authorization.k8s.io
  resources:
  - roles
  - rolebindings
  verbs:
  - list
  - watch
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
  - list
  - watch
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - trainjobs
  verbs:
  - list
  - watch
- apiGroups:
  - serving.kserve.io
  resources:
  - inferenceservices
  - llminferenceservices
  - inferencegraphs
  verbs:
  - list
  - watch
{{- end }}
{{- if .Values.components.datasciencecluster }}
- apiGroups:
  - ""
  resources:
  - events
  verbs:
  - create
{{- end }}
{{- if not .Values.watchNamespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway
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
  name: slipway
  namespace: {{ .Values.watchNamespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
{{- if or .Values.components.trainer .Values.components.kserve .Values.components.datasciencecluster }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slipway-cluster
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
rules:
{{- if .Values.components.trainer }}
- apiGroups:
  - trainer.kubeflow.org
  resources:
  - clustertrainingruntimes
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
{{- end }}
{{- if .Values.components.kserve }}
- apiGroups:
  - serving.kserve.io
  resources:
  - clusterservingruntimes
  verbs:
  - list
  - watch
  - create
  - patch
  - delete
- apiGroups:
  - serving.kserve.io
  resources:
  - clusterstoragecontainers
  verbs:
  - list
  - watch
{{- end }}
{{- if .Values.components.datasciencecluster }}
- apiGroups:
  - datasciencecluster.opendatahub.io
  resources:
  - datascienceclusters
  verbs:
  - list
  - watch
- apiGroups:
  - datasciencecluster.opendatahub.io
  resources:
  - datascienceclusters/status
  verbs:
  - patch
{{- end }}
{{- if .Values.components.trainer }}
{{- if .Values.jobSetDefinition }}
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - list
  - watch
  resourceNames:
  - jobsets.jobset.x-k8s.io
  - workloads.kueue.x-k8s.io
- apiGroups:
  - apiextensions.k8s.io
  resources:
  - customresourcedefinitions
  verbs:
  - create
  - patch
  resourceNames:
  - jobsets.jobset.x-k8s.io
{{- end }}
{{- if .Values.sdkNamespace }}
{{- if not .Values.watchNamespace }}
- apiGroups:
  - ""
  resources:
  - namespaces
  verbs:
  - create
  - patch
  resourceNames:
  - kubeflow-system
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slipway-cluster
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: slipway-cluster
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slipway-home
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
rules:
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - create
- apiGroups:
  - coordination.k8s.io
  resources:
  - leases
  verbs:
  - get
  - update
  resourceNames:
  - slipway
{{- if .Values.components.kserve }}
- apiGroups:
  - template.openshift.io
  resources:
  - templates
  verbs:
  - list
  - create
  - patch
  - delete
{{- end }}
{{- if .Values.components.application }}
- apiGroups:
  - app.k8s.io
  resources:
  - applications
  verbs:
  - list
  - create
  - patch
{{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slipway-home
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: slipway-home
subjects:
- kind: ServiceAccount
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
