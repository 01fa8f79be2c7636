# Written by `make deploy-files` from src/slipway/install.
images:
- kind: Deployment
  path: spec/template/spec/containers[]/env[]/value
