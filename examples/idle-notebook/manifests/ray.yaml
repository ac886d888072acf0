apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: notebook
  namespace: notebooks
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
    scalegate.dev/idle-termination-seconds: "1800"
    scalegate.dev/idle-action: suspend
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
  - groupName: gpu
    replicas: 1
    minReplicas: 1
    maxReplicas: 4
    rayStartParams: {}
    template:
      spec:
        nodeSelector:
          pool: gpu
        containers:
        - name: ray-worker
          image: rayproject/ray:2.61.0-gpu
          resources:
            requests: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
