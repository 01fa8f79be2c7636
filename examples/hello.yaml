# The smallest job: each of two replicas says which rank it was given. It needs only Python.
#
#   slipway run examples/hello.yaml
#   kubectl apply -f examples/hello.yaml
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: hello
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: python:3.11-slim
              command: [python, -u, /program/hello.py]
              volumeMounts:
                - {name: program, mountPath: /program}
          volumes:
            - {name: program, configMap: {name: hello-program}}
    Worker:
      replicas: 1
      restartPolicy: Never
      template: *pod
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: hello-program
data:
  hello.py: |
    import os
    import socket
    import time

    rank, world = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    address, port = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
    print(f"hello from rank {rank} of {world}")

    # The job succeeds when its master does, so the master waits to hear from every worker.
    if rank == 0:
        with socket.create_server((address, port)) as server:
            for _ in range(world - 1):
                server.accept()[0].close()
    else:
        while True:
            try:
                socket.create_connection((address, port)).close()
                break
            except OSError:
                time.sleep(0.05)
