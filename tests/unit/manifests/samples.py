JOB = """\
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: job
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template:
        spec:
          containers:
            - name: pytorch
              image: image:1
              command: [python, "train é 🚢.py"]
"""
CONTAINER = "spec.pytorchReplicaSpecs.Master.template.spec.containers[0]"


def with_container(*lines):
    return JOB + "".join(f"              {line}\n" for line in lines)
