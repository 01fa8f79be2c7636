{{/* Written by `make deploy-files` from src/slipway/install. */}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slipway
  namespace: {{ .Release.Namespace | toJson }}
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
spec:
  replicas: {{ .Values.replicas | toJson }}
  selector:
    matchLabels:
      app.kubernetes.io/name: slipway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slipway
        slipway.dev/installation: slipway
        {{- with .Values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
      {{- with .Values.podAnnotations }}
      annotations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: slipway
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: {{ include "slipway.image" . | toJson }}
        imagePullPolicy: {{ .Values.image.pullPolicy | toJson }}
        command:
        - /manager
        - --pytorch-init-container-image=$(SLIPWAY_IMAGE)
        args:
        - --leader-elect
        - --storage-image=$(SLIPWAY_IMAGE)
        - {{ printf "--components=%s" (include "slipway.components" .) | toJson }}
        {{- if .Values.components.application }}
        - --application=slipway
        {{- end }}
        {{- if not .Values.jobSetDefinition }}
        - --disable-job-set-definition
        {{- end }}
        {{- if .Values.watchNamespace }}
        - {{ printf "--namespace=%s" .Values.watchNamespace | toJson }}
        {{- end }}
        {{- if .Values.mirror }}
        - {{ printf "--runtime-image=slipway-transformers-image=%s/slipway-transformers:0.2.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=llama-cpp-image=%s/ggml-org/llama.cpp:server-b9660" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=vllm-cuda-image=%s/vllm/vllm-openai:v0.33.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=vllm-rocm-image=%s/vllm/vllm-openai-rocm:v0.33.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=vllm-cpu-image=%s/vllm/vllm-openai-cpu:v0.33.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=llm-d-image=%s/llm-d/llm-d-cuda:v0.8.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=tgis-image=%s/opendatahub/text-generation-inference:stable-0e348ab" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=caikit-tgis-image=%s/opendatahub/caikit-tgis-serving:stable-a3246ec" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=ovms-image=%s/opendatahub/openvino_model_server:2025.1-release" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=mlserver-image=%s/opendatahub/mlserver:odh-v3.4" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-sklearnserver-image=%s/kserve/sklearnserver:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-xgbserver-image=%s/kserve/xgbserver:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-lgbserver-image=%s/kserve/lgbserver:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-pmmlserver-image=%s/kserve/pmmlserver:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-paddleserver-image=%s/kserve/paddleserver:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-autogluonserver-image=%s/kserve/autogluonserver:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-predictiveserver-image=%s/kserve/predictiveserver:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-huggingfaceserver-image=%s/kserve/huggingfaceserver:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-huggingfaceserver-gpu-image=%s/kserve/huggingfaceserver:v0.20.0-gpu" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-vllmserver-image=%s/vllm/vllm-openai:v0.33.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-art-explainer-image=%s/kserve/art-explainer:v0.20.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-mlserver-image=%s/seldonio/mlserver:1.7.1" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-tensorflow-serving-image=%s/tensorflow/serving:2.6.2" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-torchserve-image=%s/pytorch/torchserve-kfs:0.9.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=kserve-tritonserver-image=%s/nvidia/tritonserver:23.05-py3" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=trainer-torch-image=%s/pytorch/pytorch:2.13.0-cuda13.0-cudnn9-runtime" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=trainer-jax-image=%s/nvidia/jax:25.10-py3" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=trainer-xgboost-image=%s/kubeflow/trainer/xgboost-runtime:v2.3.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=trainer-deepspeed-image=%s/kubeflow/trainer/deepspeed-runtime:v2.3.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=trainer-mlx-image=%s/kubeflow/trainer/mlx-runtime:v2.3.0" .Values.mirror | toJson }}
        - {{ printf "--runtime-image=trainer-torchtune-image=%s/kubeflow/trainer/torchtune-trainer:v2.3.0" .Values.mirror | toJson }}
        {{- end }}
        {{- range $key, $image := .Values.runtimeImages }}
        - {{ printf "--runtime-image=%s=%s" $key $image | quote }}
        {{- end }}
        {{- range .Values.allowManifestsFrom }}
        - {{ printf "--allow-manifests-from=%s" . | quote }}
        {{- end }}
        {{- range .Values.extraArgs }}
        - {{ . | quote }}
        {{- end }}
        env:
        - name: SLIPWAY_IMAGE
          value: {{ include "slipway.image" . | toJson }}
        ports:
        - name: metrics
          containerPort: 8080
        - name: health
          containerPort: 8081
        readinessProbe:
          httpGet:
            path: /readyz
            port: health
          periodSeconds: 2
        livenessProbe:
          httpGet:
            path: /healthz
            port: health
          timeoutSeconds: 5
          failureThreshold: 6
        {{- with .Values.resources }}
        resources:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName:
        {{- toYaml . | nindent 8 }}
      {{- end }}
