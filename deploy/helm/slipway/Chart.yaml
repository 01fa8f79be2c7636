# Written by `make deploy-files` from src/slipway/install.
apiVersion: v2
name: slipway
description: Trains and serves models on Kubernetes with one small operator
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: '>=1.30.0-0'
