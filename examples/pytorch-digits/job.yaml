# The same training as a PyTorchJob, whose replicas need no torchrun.
#
#   slipway run job.yaml --workdir .
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: digits
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
              command: [python, -u, train.py]
    Worker:
      replicas: 1
      restartPolicy: Never
      template: *pod
