# A TrainJob: an initializer fetches a small language model, and two nodes then fine-tune it together.
#
#   slipway run runtime.yaml job.yaml --workdir .
#
# On a cluster, first build and name its images, as ../README.md says.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: finetune
spec:
  runtimeRef: {name: torch-with-model, kind: TrainingRuntime}
  initializer:
    model:
      storageUri: hf://HuggingFaceTB/SmolLM2-135M-Instruct
  trainer:
    numNodes: 2
    command: [torchrun, finetune.py]
    args: [/workspace/model, /workspace/output]
