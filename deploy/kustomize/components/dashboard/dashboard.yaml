# Written by `make deploy-files` from src/slipway/install.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slipway-dashboard
  namespace: slipway-system
  labels:
    app.kubernetes.io/name: slipway-dashboard
    slipway.dev/installation: slipway
automountServiceAccountToken: false
---
apiVersion: v1
kind: Service
metadata:
  name: slipway-dashboard
  namespace: slipway-system
  labels:
    app.kubernetes.io/name: slipway-dashboard
    slipway.dev/installation: slipway
spec:
  selector:
    app.kubernetes.io/name: slipway-dashboard
  ports:
  - name: http
    port: 80
    targetPort: http
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: slipway-dashboard
  namespace: slipway-system
  labels:
    app.kubernetes.io/name: slipway-dashboard
    slipway.dev/installation: slipway
spec:
  replicas: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: slipway-dashboard
  template:
    metadata:
      labels:
        app.kubernetes.io/name: slipway-dashboard
        slipway.dev/installation: slipway
    spec:
      serviceAccountName: slipway-dashboard
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
      - name: dashboard
        image: slipway:0.2.0
        imagePullPolicy: IfNotPresent
        args:
        - ui
        - --shared
        - --port=8080
        ports:
        - name: http
          containerPort: 8080
        readinessProbe:
          httpGet:
            path: /healthz
            port: http
          periodSeconds: 2
        livenessProbe:
          httpGet:
            path: /healthz
            port: http
          timeoutSeconds: 5
          failureThreshold: 6
        resources:
          requests:
            cpu: 50m
            memory: 128Mi
          limits:
            memory: 2Gi
        volumeMounts:
        - name: authority
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
        securityContext:
          allowPrivilegeEscalation: false
          capabilities:
            drop:
            - ALL
          readOnlyRootFilesystem: true
      automountServiceAccountToken: false
      volumes:
      - name: authority
        configMap:
          name: kube-root-ca.crt
