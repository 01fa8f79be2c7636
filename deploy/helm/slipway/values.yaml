# Written by `make deploy-files` from src/slipway/install.

# The operator's image. An empty tag is this version; a digest takes the tag's place.
image:
  repository: slipway
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent

# A registry, with or without a path, to pull the operator and every built-in runtime from.
mirror: ""

# For the operator's pod, each as {name: SECRET}.
imagePullSecrets: []

# Other images for built-in runtimes, such as vllm-cuda-image. They are not mirrored.
runtimeImages: {}

# Each brings its CRDs, its controller and its rights; `dashboard`, a second Deployment.
components:
  trainingoperator: true
  trainer: true
  kserve: true
  application: true
  datasciencecluster: true
  dashboard: false

# The one namespace in which the operator runs workloads. Empty means all.
watchNamespace: ""

# Rights that only one feature needs.
optionalRoles:
  adoption: false
  exec: false
  gateway: true
  logs: true

# Extend Kubernetes's admin, edit and view roles to jobs and services.
userRoles: true

# Where Kueue is and JobSet is not, add a stand-in for its CRD, or Kueue would exit.
jobSetDefinition: true

# Let the operator create kubeflow-system, for the ConfigMap that Kubeflow's SDK reads.
sdkNamespace: true

# URL prefixes that a DataScienceCluster's devFlags.manifests may name.
allowManifestsFrom: []

# More flags for `slipway operator`, such as --ingress-domain=models.example.com.
extraArgs: []

# More flags for the dashboard's `slipway ui`, such as --profile-namespace=profiles.
dashboardArgs: []

# PodMonitors, a PrometheusRule, a dashboard for Grafana, and labels for the first two.
monitoring:
  podMonitor: false
  alerts: false
  grafana: false
  labels: {}

# One leads, and the others stand by.
replicas: 1

# From here on, the operator's pod. The dashboard's shares nodeSelector and tolerations.
resources:
  requests:
    cpu: 100m
    memory: 128Mi
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""
