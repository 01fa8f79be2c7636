# Written by `make deploy-files` from src/slipway/install.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: azure-models
  namespace: default
  annotations:
    azure.workload.identity/client-id: unset
