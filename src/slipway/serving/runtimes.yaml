# The built-in runtimes. catalog.py makes a ClusterServingRuntime of each, and an OpenShift Template of
# each that has `template`. `image` is a key in params.env, less its "-image".
#
# A format is "NAME VERSION...". `chosen` formats are selected automatically, at `priority`; `offered` ones
# only when a service names the runtime. `health` is what the probes ask: a path on the first port, or a
# whole probe action. `user` is the one that the container runs as. `script` is a shell script in this folder,
# which becomes the container's command. A variable's value is a text, or else its `valueFrom`.
# `listenOn` names the flags or variables that set the addresses of all the server's ports.

slipway-transformers:
  title: Transformers
  image: slipway-transformers
  server: slipway-transformers
  listenOn: --host
  user: 65532
  chosen: [huggingface 1]
  offered: [vLLM 1]
  health: /health
  container:
    command: [python, -m, slipway.runtime]
    args: [--model=/mnt/models, "--name={{.Name}}", --host=0.0.0.0, --port=8080]
    resources: {requests: {cpu: 500m, memory: 1Gi}}
    terminationMessagePolicy: FallbackToLogsOnError

llama-cpp:
  title: llama.cpp
  image: llama-cpp
  server: llama-cpp
  listenOn: --host
  user: 65532
  chosen: [gguf]
  health: /health
  script: llama_cpp.sh
  container:
    args: [--model=/mnt/models, "--alias={{.Name}}", --host=0.0.0.0, --port=8080, --metrics]
    env:
      HOME: /tmp
      # The cache for a whole context is allocated at the start, and the longest contexts need many gigabytes.
      LLAMA_ARG_CTX_SIZE: "8192"
      # /slots tells each client about the requests of the others.
      LLAMA_ARG_ENDPOINT_SLOTS: "false"
      # Otherwise any web page may ask the model. Builds that are older than this setting ignore it.
      LLAMA_ARG_CORS_ORIGINS: localhost
      SLIPWAY_MILLICORES: {resourceFieldRef: {resource: limits.cpu, divisor: 1m}}
      SLIPWAY_MEBIBYTES: {resourceFieldRef: {resource: limits.memory, divisor: 1Mi}}
    resources: {requests: {cpu: 500m, memory: 1Gi}}
    terminationMessagePolicy: FallbackToLogsOnError

vllm-cuda-runtime: &vllm
  title: vLLM for NVIDIA GPUs
  image: vllm-cuda
  template: {name: vllm-cuda-runtime-template, protocol: REST, type: generative}
  accelerators: [nvidia.com/gpu]
  family: vllm
  listenOn: --host
  chosen: [vLLM]
  health: /health
  user: 2000
  sharedMemory: true
  container: &vllm-container
    command: [vllm, serve]
    # As a flag, and not the first argument, so that a service's own --model replaces it.
    args: [--port=8080, --model=/mnt/models, "--served-model-name={{.Name}}"]
    # Only the CUDA image has an account for that user, and PyTorch asks for its name and its home.
    env: {HF_HOME: /tmp/hf_home, HOME: /tmp, USER: vllm}
vllm-rocm-runtime:
  <<: *vllm
  title: vLLM for AMD GPUs
  image: vllm-rocm
  template: {name: vllm-rocm-runtime-template, protocol: REST, type: generative}
  accelerators: [amd.com/gpu]
vllm-cpu-runtime:
  <<: *vllm
  title: vLLM for CPUs
  image: vllm-cpu
  template: {name: vllm-cpu-runtime-template, protocol: REST, type: generative}
  accelerators: []
kserve-vllm:
  <<: *vllm
  title: vLLM for NVIDIA GPUs, alias
  template: null
  chosen: []
  offered: [vLLM]

# Each replica of these two is a group of pods. They are chosen only for a service that has a `workerSpec`.
vllm-multinode-runtime:
  <<: *vllm
  title: vLLM on several nodes
  template: null
  listenOn: null
  executor: mp
  script: vllm_group.sh
  container:
    <<: *vllm-container
    terminationMessagePolicy: FallbackToLogsOnError
kserve-huggingfaceserver-multinode:
  title: KServe's Hugging Face server on several nodes
  image: kserve-huggingfaceserver-gpu
  user: 1000
  chosen: [huggingface 1]
  priority: 2
  protocols: [v1, v2]
  health: /v2/health/ready
  sharedMemory: true
  executor: ray
  script: ray_group.sh
  container:
    args: ["--model_name={{.Name}}", --model_dir=/mnt/models]
    env: {HF_HUB_CACHE: /tmp, VLLM_CONFIG_ROOT: /tmp}
    resources: {requests: {cpu: "2", memory: 6Gi}}
    terminationMessagePolicy: FallbackToLogsOnError

# Open Data Hub no longer develops these two. Their images are those of its last release that had them.
tgis-grpc-runtime:
  title: Text Generation Inference Server (gRPC)
  image: tgis
  template: {name: tgis-grpc-serving-template, protocol: gRPC, type: generative}
  accelerators: [nvidia.com/gpu]
  chosen: [pytorch]
  metrics: 3000
  user: 2000
  sharedMemory: true
  health: &tgis-health {httpGet: {path: /health, port: 3000}}
  container:
    command: [text-generation-launcher]
    args: [--model-name=/mnt/models/, --port=3000, --grpc-port=8033]
    env: &hub-cache {HF_HOME: /tmp/hf_home}
    ports: [{name: h2c, containerPort: 8033}]
caikit-tgis-runtime:
  title: Caikit in front of TGIS
  image: tgis
  template: {name: caikit-tgis-serving-template, protocol: REST, type: generative}
  accelerators: [nvidia.com/gpu]
  chosen: [caikit]
  metrics: 3000
  user: 2000
  sharedMemory: true
  health: *tgis-health
  container:
    command: [text-generation-launcher]
    args: [--model-name=/mnt/models/artifacts/]
    env: *hub-cache
    ports: []
  transformer:
    image: caikit-tgis
    user: 1001
    health: /health
    container:
      env:
        <<: *hub-cache
        RUNTIME_LOCAL_MODELS_DIR: /mnt/models
        RUNTIME_HTTP_ENABLED: "true"
        RUNTIME_GRPC_ENABLED: "false"

kserve-ovms:
  title: OpenVINO Model Server
  image: ovms
  template: {name: kserve-ovms, protocol: REST, type: predictive}
  accelerators: [nvidia.com/gpu]
  family: ovms
  listenOn: --rest_bind_address,--grpc_bind_address
  chosen: [openvino_ir opset13, tensorflow 1 2, paddle 2, pytorch 2]
  offered: [onnx 1]
  protocols: [v2, grpc-v2]
  metrics: 8888
  user: 5000
  # /v2/health/ready is true of a server that has found no model.
  health: &model-ready /v2/models/{{.Name}}/ready
  locally: ovms
  container:
    args:
      - "--model_name={{.Name}}"
      - --model_path=/mnt/models
      - --port=8001
      - --rest_port=8888
      - --file_system_poll_wait_seconds=0
      - --metrics_enable
    ports: [{containerPort: 8888}]

mlserver-runtime: &mlserver
  title: MLServer
  image: mlserver
  template: {name: mlserver-runtime-template, protocol: REST, type: predictive}
  family: mlserver
  server: mlserver
  listenOn: MLSERVER_HOST
  offered: [sklearn 0 1, xgboost 1 2, lightgbm 3 4, onnx 1]
  protocols: [v2]
  metrics: 8082
  user: 1000
  health: *model-ready
  # Its pool of workers crashes with the uvloop that pip installs today. An image has its own, so only here.
  locally: MLSERVER_PARALLEL_WORKERS=0 mlserver start /mnt/models
  container:
    env:
      MLSERVER_MODEL_IMPLEMENTATION: "{{.Labels.modelClass}}"
      MLSERVER_MODELS_DIR: /mnt/models
      MLSERVER_HOST: 0.0.0.0
      MLSERVER_HTTP_PORT: "8080"
      MLSERVER_GRPC_PORT: "9000"
      MLSERVER_METRICS_PORT: "8082"
    ports: [{name: http, containerPort: 8080}, {name: rpc, containerPort: 9000}, {name: metrics, containerPort: 8082}]

# KServe's stock names, which users' services refer to.
kserve-mlserver:
  <<: *mlserver
  title: KServe's MLServer
  image: kserve-mlserver
  template: null
  sized: true
  chosen: [sklearn 0 1, xgboost 1 2, lightgbm 3 4, mlflow 1 2]
  offered: []
  priority: 2
  # Models written for it often have a model-settings.json, which gives them another name than the service's.
  health: /v2/health/ready
kserve-sklearnserver: &stock
  title: KServe's scikit-learn server
  image: kserve-sklearnserver
  user: 1000
  sized: true
  chosen: [sklearn 1]
  priority: 1
  protocols: [v1, v2]
  health: /v2/health/ready
  locally: python -m sklearnserver
  container:
    args: ["--model_name={{.Name}}", --model_dir=/mnt/models, --http_port=8080]
kserve-xgbserver:
  {<<: *stock, title: KServe's XGBoost server, image: kserve-xgbserver, chosen: [xgboost 2], locally: python -m xgbserver}
kserve-lgbserver:
  {<<: *stock, title: KServe's LightGBM server, image: kserve-lgbserver, chosen: [lightgbm 4], locally: python -m lgbserver}
kserve-pmmlserver:
  {<<: *stock, title: KServe's PMML server, image: kserve-pmmlserver, user: 1001, chosen: [pmml 3 4], locally: python -m pmmlserver}
kserve-paddleserver:
  {<<: *stock, title: KServe's Paddle server, image: kserve-paddleserver, chosen: [paddle 2], locally: python -m paddleserver}
kserve-autogluonserver:
  {<<: *stock, title: KServe's AutoGluon server, image: kserve-autogluonserver, chosen: [autogluon 1], locally: null}
kserve-predictiveserver:
  <<: *stock
  title: KServe's server for several frameworks
  image: kserve-predictiveserver
  user: 1001
  chosen: []
  offered: [sklearn 1, xgboost 2, lightgbm 4]
  priority: 3
  locally: null
  container:
    args: ["--model_name={{.Name}}", --model_dir=/mnt/models, --http_port=8080, "--framework={{.Annotations.modelFormat}}"]
kserve-huggingfaceserver:
  <<: *stock
  title: KServe's Hugging Face server
  image: kserve-huggingfaceserver
  chosen: [huggingface 1]
  locally: null
  sharedMemory: true
  container:
    args: ["--model_name={{.Name}}"]
kserve-vllmserver:
  title: vLLM's own image
  image: kserve-vllmserver
  listenOn: --host
  sized: true
  sharedMemory: true
  chosen: [vLLM 1]
  priority: 1
  health: /health
  user: 2000
  container: *vllm-container
kserve-tensorflow-serving:
  title: TensorFlow Serving
  image: kserve-tensorflow-serving
  sized: true
  user: 1000
  chosen: [tensorflow 1 2]
  priority: 2
  protocols: [v1, grpc-v1]
  health: {tcpSocket: {port: 8080}}
  container:
    command: [tensorflow_model_server]
    args: ["--model_name={{.Name}}", --model_base_path=/mnt/models, --port=9000, --rest_api_port=8080, --rest_api_timeout_in_ms=60000]
kserve-torchserve:
  title: TorchServe
  image: kserve-torchserve
  sized: true
  user: 1000
  chosen: [pytorch 1]
  priority: 2
  protocols: [v1, v2, grpc-v2]
  metrics: 8082
  health: {tcpSocket: {port: 8080}}
  container:
    args: [torchserve, --start, --model-store=/mnt/models/model-store, --ts-config=/mnt/models/config/config.properties]
    env: {TS_SERVICE_ENVELOPE: "{{.Labels.serviceEnvelope}}"}
kserve-tritonserver:
  title: NVIDIA Triton
  image: kserve-tritonserver
  # Its metrics follow the HTTP address.
  listenOn: --http-address,--grpc-address
  sized: true
  user: 1000
  chosen: [tensorrt 8, tensorflow 1 2, onnx 1, triton 2]
  offered: [pytorch 1]
  priority: 1
  protocols: [v2, grpc-v2]
  metrics: 8002
  health: /v2/health/ready
  container:
    args: [tritonserver, --model-store=/mnt/models, --http-port=8080, --grpc-port=9000, --allow-http=true, --allow-grpc=true]
