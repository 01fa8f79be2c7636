# A small language model as an LLMInferenceService. With vLLM on a GPU, or with the transformers runtime on a CPU:
#
#   slipway run examples/llm-service.yaml --runtime slipway-transformers
#   slipway chat smol "What is a slipway?"
apiVersion: serving.kserve.io/v1alpha2
kind: LLMInferenceService
metadata:
  name: smol
spec:
  model:
    uri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
    name: HuggingFaceTB/SmolLM2-135M-Instruct
  template:
    containers:
      - name: main
        args: [--max-model-len=2048]
        # For vLLM, add: resources: {limits: {nvidia.com/gpu: 1}}
