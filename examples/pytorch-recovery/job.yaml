# Three ranks fit a small network and checkpoint as they go. Kill any of them: all three restart, resume from
# the checkpoint, and end with the very weights that they would have had undisturbed.
#
#   slipway run job.yaml --workdir .
#
# On a cluster, the claim must be one that every replica can mount.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: recovery
  annotations:
    slipway.dev/restart: gang
    slipway.dev/start-timeout: 10m
    slipway.dev/stall-timeout: 5m
spec:
  runPolicy:
    backoffLimit: 3
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime
              command: [python, train.py, /checkpoints/recovery.pt]
              volumeMounts:
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - {name: checkpoints, persistentVolumeClaim: {claimName: checkpoints}}
    Worker:
      replicas: 2
      template: *pod
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: checkpoints
spec:
  accessModes: [ReadWriteMany]
  resources: {requests: {storage: 1Gi}}
