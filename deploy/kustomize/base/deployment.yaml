# Written by `make deploy-files` from src/slipway/install.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slipway
  namespace: slipway-system
  labels:
    app.kubernetes.io/name: slipway
    slipway.dev/installation: slipway
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: slipway
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slipway
        slipway.dev/installation: slipway
    spec:
      serviceAccountName: slipway
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: operator
        image: slipway:0.2.0
        imagePullPolicy: IfNotPresent
        command:
        - /manager
        - --pytorch-init-container-image=$(SLIPWAY_IMAGE)
        args:
        - --leader-elect
        - --storage-image=$(SLIPWAY_IMAGE)
        - --components=application,datasciencecluster,kserve,trainer,trainingoperator
        - --application=slipway
        env:
        - name: SLIPWAY_IMAGE
          value: slipway:0.2.0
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
        resources:
          requests:
            cpu: 100m
            memory: 128Mi
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
