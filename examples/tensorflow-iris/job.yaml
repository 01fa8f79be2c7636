# Each worker finds the other in TF_CONFIG.
#
#   slipway run job.yaml --workdir .
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: iris
spec:
  successPolicy: AllWorkers
  tfReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: tensorflow
              image: tensorflow/tensorflow:2.22.0
              command: [python, -u, train.py]
