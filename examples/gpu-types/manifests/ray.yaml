apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: embed
  namespace: inference
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true
  autoscalerOptions:
    version: v2
  headGroupSpec:
    rayStartParams:
      num-cpus: "0"
    template:
      spec:
        nodeSelector:
          pool: system
        containers:
        - name: ray-head
          image: rayproject/ray:2.61.0-gpu
          resources:
            requests: {cpu: 2, memory: 8Gi}
            limits: {cpu: 2, memory: 8Gi}
  workerGroupSpecs:
  - groupName: h100
    priority: 10
    replicas: 0
    minReplicas: 0
    maxReplicas: 32
    rayStartParams: {}
    template:
      spec:
        nodeSelector:
          pool: h100
        containers:
        - name: ray-worker
          image: rayproject/ray:2.61.0-gpu
          resources:
            requests: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
  - groupName: a100
    priority: 1
    replicas: 0
    minReplicas: 0
    maxReplicas: 32
    rayStartParams: {}
    template:
      spec:
        nodeSelector:
          pool: a100
        containers:
        - name: ray-worker
          image: rayproject/ray:2.61.0-gpu
          resources:
            requests: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
