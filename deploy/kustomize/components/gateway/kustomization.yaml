# Written by `make deploy-files` from src/slipway/install.
# The base already holds this.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources: []
