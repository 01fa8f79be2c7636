# Written by `make deploy-files` from src/slipway/install.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
- target:
    kind: Deployment
    name: slipway
    labelSelector: slipway.dev/installation=slipway
  patch: |
    - op: add
      path: /spec/template/spec/containers/0/env/-
      value:
        name: SLIPWAY_MIRROR
        value: unset
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=slipway-transformers-image=$(SLIPWAY_MIRROR)/slipway-transformers:0.2.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=llama-cpp-image=$(SLIPWAY_MIRROR)/ggml-org/llama.cpp:server-b9660
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=vllm-cuda-image=$(SLIPWAY_MIRROR)/vllm/vllm-openai:v0.33.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=vllm-rocm-image=$(SLIPWAY_MIRROR)/vllm/vllm-openai-rocm:v0.33.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=vllm-cpu-image=$(SLIPWAY_MIRROR)/vllm/vllm-openai-cpu:v0.33.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=llm-d-image=$(SLIPWAY_MIRROR)/llm-d/llm-d-cuda:v0.8.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=tgis-image=$(SLIPWAY_MIRROR)/opendatahub/text-generation-inference:stable-0e348ab
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=caikit-tgis-image=$(SLIPWAY_MIRROR)/opendatahub/caikit-tgis-serving:stable-a3246ec
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=ovms-image=$(SLIPWAY_MIRROR)/opendatahub/openvino_model_server:2025.1-release
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=mlserver-image=$(SLIPWAY_MIRROR)/opendatahub/mlserver:odh-v3.4
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-sklearnserver-image=$(SLIPWAY_MIRROR)/kserve/sklearnserver:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-xgbserver-image=$(SLIPWAY_MIRROR)/kserve/xgbserver:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-lgbserver-image=$(SLIPWAY_MIRROR)/kserve/lgbserver:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-pmmlserver-image=$(SLIPWAY_MIRROR)/kserve/pmmlserver:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-paddleserver-image=$(SLIPWAY_MIRROR)/kserve/paddleserver:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-autogluonserver-image=$(SLIPWAY_MIRROR)/kserve/autogluonserver:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-predictiveserver-image=$(SLIPWAY_MIRROR)/kserve/predictiveserver:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-huggingfaceserver-image=$(SLIPWAY_MIRROR)/kserve/huggingfaceserver:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-huggingfaceserver-gpu-image=$(SLIPWAY_MIRROR)/kserve/huggingfaceserver:v0.20.0-gpu
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-vllmserver-image=$(SLIPWAY_MIRROR)/vllm/vllm-openai:v0.33.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-art-explainer-image=$(SLIPWAY_MIRROR)/kserve/art-explainer:v0.20.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-mlserver-image=$(SLIPWAY_MIRROR)/seldonio/mlserver:1.7.1
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-tensorflow-serving-image=$(SLIPWAY_MIRROR)/tensorflow/serving:2.6.2
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-torchserve-image=$(SLIPWAY_MIRROR)/pytorch/torchserve-kfs:0.9.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=kserve-tritonserver-image=$(SLIPWAY_MIRROR)/nvidia/tritonserver:23.05-py3
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=trainer-torch-image=$(SLIPWAY_MIRROR)/pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=trainer-jax-image=$(SLIPWAY_MIRROR)/nvidia/jax:25.10-py3
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=trainer-xgboost-image=$(SLIPWAY_MIRROR)/kubeflow/trainer/xgboost-runtime:v2.3.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=trainer-deepspeed-image=$(SLIPWAY_MIRROR)/kubeflow/trainer/deepspeed-runtime:v2.3.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=trainer-mlx-image=$(SLIPWAY_MIRROR)/kubeflow/trainer/mlx-runtime:v2.3.0
    - op: add
      path: /spec/template/spec/containers/0/args/-
      value: --runtime-image=trainer-torchtune-image=$(SLIPWAY_MIRROR)/kubeflow/trainer/torchtune-trainer:v2.3.0
replacements:
- source:
    kind: ConfigMap
    name: slipway-mirror
    fieldPath: data.registry
  targets:
  - select:
      kind: Deployment
      name: slipway
      labelSelector: slipway.dev/installation=slipway
    fieldPaths:
    - spec.template.spec.containers.0.env.[name=SLIPWAY_MIRROR].value
- source:
    kind: ConfigMap
    name: slipway-mirror
    fieldPath: data.registry
  targets:
  - select:
      kind: Deployment
      name: slipway
      labelSelector: slipway.dev/installation=slipway
    fieldPaths:
    - spec.template.spec.containers.0.image
    - spec.template.spec.containers.0.env.[name=SLIPWAY_IMAGE].value
    options:
      delimiter: /
      index: -1
- source:
    kind: ConfigMap
    name: slipway-mirror
    fieldPath: data.registry
  targets:
  - select:
      kind: Deployment
      labelSelector: slipway.dev/installation=slipway,app.kubernetes.io/name=slipway-dashboard
    fieldPaths:
    - spec.template.spec.containers.0.image
    options:
      delimiter: /
      index: -1
