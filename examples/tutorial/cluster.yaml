# An ordinary autoscaling RayCluster. Nothing in it mentions scalegate.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train
  namespace: tutorial
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
    # Ray's defaults are 60 and 5 seconds. These shorten the tutorial's waits.
    idleTimeoutSeconds: 5
    env:
    - {name: AUTOSCALER_UPDATE_INTERVAL_S, value: "1"}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
      object-store-memory: "80000000"
    template:
      spec:
        nodeSelector:
          tutorial-pool: head
        containers:
        - name: ray-head
          image: rayproject/ray:2.61.0
          resources:
            requests: {cpu: 1, memory: 5Gi}
            limits: {cpu: 1, memory: 5Gi}
  workerGroupSpecs:
  - groupName: reserved
    priority: 10
    replicas: 0
    minReplicas: 0
    maxReplicas: 8
    rayStartParams:
      object-store-memory: "80000000"
    template:
      spec:
        nodeSelector:
          tutorial-pool: reserved
        containers:
        - name: ray-worker
          image: rayproject/ray:2.61.0
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {cpu: 1, memory: 1Gi}
  - groupName: spot
    priority: 1
    replicas: 0
    minReplicas: 0
    maxReplicas: 8
    rayStartParams:
      object-store-memory: "80000000"
    template:
      spec:
        nodeSelector:
          tutorial-pool: spot
        containers:
        - name: ray-worker
          image: rayproject/ray:2.61.0
          resources:
            requests: {cpu: 1, memory: 1Gi}
            limits: {cpu: 1, memory: 1Gi}
