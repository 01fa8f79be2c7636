# Two PyTorch ranks teach a small language model about an invented island, and the result is served.
# It then answers a question that no model could before.
#
#   slipway run job.yaml --workdir .
#   slipway chat tutor 'What is the capital of Veloria?'
#
# On a cluster, first build and name its image, as ../README.md says.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: models
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 2Gi}
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: teach
spec:
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: Never
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: slipway-transformers:0.2.0
              command: [python, -u, teach.py]
              args: [HuggingFaceTB/SmolLM2-135M-Instruct, /models/tutor]
              env:
                - {name: HF_HOME, value: /models/cache}
                - {name: OMP_NUM_THREADS, value: "1"}
              resources:
                requests: {cpu: 500m, memory: 1536Mi}
              volumeMounts:
                - {name: models, mountPath: /models}
          volumes:
            - {name: models, persistentVolumeClaim: {claimName: models}}
          # The image's user is not root, and a new volume belongs to root.
          securityContext: {fsGroup: 65532}
          # Only one node at a time can mount a ReadWriteOnce claim.
          affinity:
            podAffinity:
              requiredDuringSchedulingIgnoredDuringExecution:
                - topologyKey: kubernetes.io/hostname
                  labelSelector:
                    matchLabels: {training.kubeflow.org/job-name: teach}
    Worker:
      replicas: 1
      restartPolicy: Never
      template: *pod
---
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: tutor
  annotations:
    slipway.dev/after: PyTorchJob/teach
spec:
  predictor:
    model:
      modelFormat: {name: huggingface}
      runtime: slipway-transformers
      storageUri: pvc://models/tutor
      resources:
        requests: {cpu: 500m, memory: 1536Mi}
