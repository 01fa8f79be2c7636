# Two scikit-learn models behind one address. Each request goes to both, and gets both answers.
#
#   pip install mlserver mlserver-sklearn
#   python train.py models
#   slipway run graph.yaml --volume models=./models
#   curl http://127.0.0.1:8000 --data '{"inputs": [{"name": "flower", "datatype": "FP64", "shape": [1, 4], "data": [5.1, 3.5, 1.4, 0.2]}]}'
#
# On a cluster, put the two folders in a claim named `models`.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: linear
spec:
  predictor:
    model:
      modelFormat: {name: sklearn}
      protocolVersion: v2
      runtime: kserve-mlserver
      storageUri: pvc://models/linear
      resources:
        requests: {cpu: 100m, memory: 256Mi}
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: forest
spec:
  predictor:
    model:
      modelFormat: {name: sklearn}
      protocolVersion: v2
      runtime: kserve-mlserver
      storageUri: pvc://models/forest
      resources:
        requests: {cpu: 100m, memory: 256Mi}
---
apiVersion: serving.kserve.io/v1alpha1
kind: InferenceGraph
metadata:
  name: iris
  annotations:
    slipway.dev/local-port: "8000"
spec:
  nodes:
    root:
      routerType: Ensemble
      steps:
        - {name: linear, serviceName: linear, dependency: Hard}
        - {name: forest, serviceName: forest, dependency: Hard}
