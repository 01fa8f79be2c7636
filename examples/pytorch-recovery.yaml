# Three ranks fit a small network and checkpoint as they go. Kill any of them: all three restart, resume from
# the checkpoint, and end with the very weights that they would have had undisturbed.
#
#   slipway run examples/pytorch-recovery.yaml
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
              command: [python, /program/train.py, /checkpoints/recovery.pt]
              volumeMounts:
                - {name: program, mountPath: /program}
                - {name: checkpoints, mountPath: /checkpoints}
          volumes:
            - {name: program, configMap: {name: recovery-program}}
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
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: recovery-program
data:
  train.py: |
    import hashlib
    import os
    import sys
    import time

    import torch
    import torch.distributed as dist

    STEPS, checkpoint = 60, sys.argv[1]
    attempt = int(os.environ["SLIPWAY_ATTEMPT"])
    dist.init_process_group("gloo")
    rank, world = dist.get_rank(), dist.get_world_size()

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(1, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
    first = 0
    if attempt > 0 and os.path.exists(checkpoint):
        first, weights = torch.load(checkpoint)
        model.load_state_dict(weights)
    print(f"attempt {attempt}: process {os.getpid()} starts at step {first}")

    for step in range(first, STEPS):
        # Each batch depends only on the step and the rank, so a step that is repeated gives the same result.
        x = torch.rand(64, 1, generator=torch.Generator().manual_seed(step * world + rank)) * 4 - 2
        loss = torch.nn.functional.mse_loss(model(x), x.sin())
        for weight, gradient in zip(model.parameters(), torch.autograd.grad(loss, list(model.parameters()))):
            dist.all_reduce(gradient)
            weight.data -= 0.05 * gradient / world
        if rank == 0 and (step + 1) % 10 == 0:
            torch.save((step + 1, model.state_dict()), f"{checkpoint}.new")
            os.replace(f"{checkpoint}.new", checkpoint)
            print(f"checkpoint at step {step + 1}, loss {loss.item():.4f}")
        time.sleep(0.05)  # Leaves you time to kill a rank.

    if rank == 0:
        weights = repr([weight.tolist() for weight in model.parameters()])
        print("weights:", hashlib.sha256(weights.encode()).hexdigest()[:16])
    dist.barrier()
    dist.destroy_process_group()
