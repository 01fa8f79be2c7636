# Written by `make deploy-files` from src/slipway/install.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: opendatahub
resources:
- ../../base
- pod-monitor.yaml
- user-roles.yaml
configMapGenerator:
- name: rhoai-config
  envs:
  - params.env
  options:
    disableNameSuffixHash: true
    labels:
      slipway.dev/installation: slipway
patches:
- patch: |
    apiVersion: v1
    kind: Namespace
    metadata:
      name: slipway-system
    $patch: delete
- patch: |
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata:
      name: trainingruntimes.trainer.kubeflow.org
    $patch: delete
- patch: |
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata:
      name: clustertrainingruntimes.trainer.kubeflow.org
    $patch: delete
- patch: |
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata:
      name: trainjobs.trainer.kubeflow.org
    $patch: delete
- patch: |
    apiVersion: apiextensions.k8s.io/v1
    kind: CustomResourceDefinition
    metadata:
      name: datascienceclusters.datasciencecluster.opendatahub.io
    $patch: delete
- target:
    kind: ClusterRole
    name: slipway
  patch: |
    - op: add
      path: /rules
      value:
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
        - ''
        resources:
        - events
        verbs:
        - create
      - apiGroups:
        - ''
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
        - ''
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
        - ''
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
        - ''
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
        - ''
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
        - ''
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
        - ''
        resources:
        - pods
        - secrets
        - serviceaccounts
        verbs:
        - list
        - watch
      - apiGroups:
        - ''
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
        - ''
        resources:
        - limitranges
        verbs:
        - list
        - watch
      - apiGroups:
        - ''
        resources:
        - events
        verbs:
        - list
        - watch
      - apiGroups:
        - ''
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
        - ''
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
        - ''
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
- target:
    kind: ClusterRole
    name: slipway-cluster
  patch: |
    - op: add
      path: /rules
      value:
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
- patch: |
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: slipway-edit
    $patch: delete
- patch: |
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: slipway-view
    $patch: delete
- patch: |
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: slipway-runtimes
    $patch: delete
- patch: |
    apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: slipway-runtimes
    $patch: delete
- target:
    kind: Deployment
    name: slipway
    labelSelector: slipway.dev/installation=slipway
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/args
      value:
      - --leader-elect
      - --storage-image=$(SLIPWAY_IMAGE)
      - --components=application,kserve,trainingoperator
      - --application=slipway
- target:
    kind: Deployment
    name: slipway
    labelSelector: slipway.dev/installation=slipway
  patch: |
    - op: add
      path: /metadata/name
      value: kubeflow-training-operator
    - op: add
      path: /metadata/labels
      value:
        app.kubernetes.io/name: training-operator
        app.kubernetes.io/component: controller
        control-plane: kubeflow-training-operator
        slipway.dev/installation: slipway
    - op: add
      path: /spec/selector/matchLabels
      value:
        app.kubernetes.io/name: training-operator
        app.kubernetes.io/component: controller
        control-plane: kubeflow-training-operator
    - op: add
      path: /spec/template/metadata/labels
      value:
        app.kubernetes.io/name: training-operator
        app.kubernetes.io/component: controller
        control-plane: kubeflow-training-operator
        slipway.dev/installation: slipway
    - op: add
      path: /spec/template/spec/containers/0/name
      value: training-operator
replacements:
- source:
    kind: ConfigMap
    name: rhoai-config
    fieldPath: data.odh-training-operator-controller-image
  targets:
  - select:
      kind: Deployment
      name: slipway
      labelSelector: slipway.dev/installation=slipway
    fieldPaths:
    - spec.template.spec.containers.0.image
    - spec.template.spec.containers.0.env.[name=SLIPWAY_IMAGE].value
