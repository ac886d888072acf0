# Written by `make manifests` from config/chart. Do not edit.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: scalegate
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/instance: scalegate
    app.kubernetes.io/name: scalegate
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: scalegate
      app.kubernetes.io/instance: "scalegate"
      app.kubernetes.io/component: controller
---
apiVersion: v1
kind: Service
metadata:
  name: scalegate
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/instance: scalegate
    app.kubernetes.io/name: scalegate
spec:
  clusterIP: None
  # A replica that is not ready is the one whose metrics are needed.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: scalegate
    app.kubernetes.io/instance: "scalegate"
    app.kubernetes.io/component: controller
  ports:
    - name: metrics
      port: 8080
      targetPort: metrics
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: scalegate
  namespace: "scalegate-system"
  labels:
    app.kubernetes.io/instance: scalegate
    app.kubernetes.io/name: scalegate
spec:
  replicas: 2
  strategy:
    type: RollingUpdate
    # Spelled out so that Helm owns the field, and removes it on a change to Recreate.
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      app.kubernetes.io/name: scalegate
      app.kubernetes.io/instance: "scalegate"
      app.kubernetes.io/component: controller
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: scalegate
        app.kubernetes.io/name: scalegate
    spec:
      serviceAccountName: "scalegate"
      # Service links would set SCALEGATE_* variables, which are also how flags are read.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: scalegate
                    app.kubernetes.io/instance: "scalegate"
                    app.kubernetes.io/component: controller
      containers:
        - name: controller
          image: "scalegate:0.2.0"
          imagePullPolicy: IfNotPresent
          command: [scalegate]
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 100m
              memory: 256Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
          args:
            - run
            - --health-probe-bind-address=:8081
            - --metrics-bind-address=:8080
            - --log-level=info
            - --log-format=json
            - --leader-elect
            - --leader-elect-name=scalegate
            - --leader-elect-lease-duration=15s
            - --no-idle-actions
            - --admission-check-after=10m
            - --node-wait=15m
            - --unschedulable-after=2m
          ports:
            - name: metrics
              containerPort: 8080
            - name: health
              containerPort: 8081
          # A first sync keeps the event loop busy, hence the long timeouts.
          startupProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: health}
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            httpGet: {path: /readyz, port: health}
            periodSeconds: 5
            timeoutSeconds: 5
