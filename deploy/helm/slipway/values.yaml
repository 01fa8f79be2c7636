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

# Each brings its CRDs, its controller and the rights that it needs.
components:
  trainingoperator: true
  kserve: true
  application: true
  datasciencecluster: true

# The one namespace in which the operator runs workloads. Empty means all.
watchNamespace: ""

# Rights that only one feature needs.
optionalRoles:
  adoption: false
  logs: false

# Extend Kubernetes's admin, edit and view roles to jobs and services.
userRoles: true

# URL prefixes that a DataScienceCluster's devFlags.manifests may name.
allowManifestsFrom: []

# More flags for `slipway operator`, such as --ingress-domain=models.example.com.
extraArgs: []

# A PodMonitor for the Prometheus operator, and labels by which Prometheus selects it.
monitoring:
  podMonitor: false
  labels: {}

# One leads, and the others stand by.
replicas: 1

# From here on, the fields of the operator's pod.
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
