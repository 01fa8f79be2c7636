# What a platform team writes once, for any number of TrainJobs.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainingRuntime
metadata:
  name: torch-with-model
  labels: {trainer.kubeflow.org/framework: torch}
spec:
  mlPolicy:
    torch: {}
  template:
    spec:
      volumeClaimPolicies:
        - templates:
            - metadata: {name: initializer}
              spec:
                accessModes: [ReadWriteMany]
                resources:
                  requests: {storage: 2Gi}
      replicatedJobs:
        - name: model-initializer
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: model-initializer}
            spec:
              backoffLimit: 1
              template:
                spec:
                  # The images' user is not root, and a new volume belongs to root.
                  securityContext: &user {fsGroup: 65532}
                  containers:
                    - name: model-initializer
                      image: slipway:0.2.0
                      command: [python, -m, slipway.storage.initializer, model, /workspace/model]
                      volumeMounts: &workspace
                        - {name: initializer, mountPath: /workspace}
        - name: node
          dependsOn:
            - {name: model-initializer, status: Complete}
          template:
            metadata:
              labels: {trainer.kubeflow.org/trainjob-ancestor-step: trainer}
            spec:
              backoffLimit: 1
              template:
                spec:
                  securityContext: *user
                  containers:
                    - name: node
                      image: slipway-transformers:0.2.0
                      volumeMounts: *workspace
