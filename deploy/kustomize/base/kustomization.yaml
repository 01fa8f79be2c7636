# Written by `make deploy-files` from src/slipway/install.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
- ../../helm/slipway/definitions
- namespace.yaml
- deletion-guard.yaml
- operator-roles.yaml
- optional-roles.yaml
- user-roles.yaml
- deployment.yaml
configurations:
- image-fields.yaml
