# Each training run is a new job, whose workers start together.
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: train
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  entrypoint: python train.py
  shutdownAfterJobFinishes: true
  submissionMode: HTTPMode
  rayClusterSpec:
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
              limits: {cpu: 2, memory: 8Gi}
    workerGroupSpecs:
    - groupName: reserved
      priority: 10
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          nodeSelector:
            pool: reserved
          containers:
          - name: ray-worker
            image: rayproject/ray:2.61.0-gpu
            resources:
              limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
    - groupName: on-demand
      priority: 1
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          nodeSelector:
            pool: on-demand
          containers:
          - name: ray-worker
            image: rayproject/ray:2.61.0-gpu
            resources:
              limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
---
# A shared notebook, which is suspended after two idle hours.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: notebook
  namespace: research
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
    scalegate.dev/idle-termination-seconds: "7200"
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
            limits: {cpu: 2, memory: 8Gi}
  workerGroupSpecs:
  - groupName: reserved
    priority: 10
    replicas: 0
    minReplicas: 0
    maxReplicas: 8
    rayStartParams: {}
    template:
      spec:
        nodeSelector:
          pool: reserved
        containers:
        - name: ray-worker
          image: rayproject/ray:2.61.0-gpu
          resources:
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
---
# Batch inference, whose workers move back once reserved GPUs are free.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: embed
  namespace: product
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
    scalegate.dev/return-after-seconds: "600"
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
            limits: {cpu: 2, memory: 8Gi}
  workerGroupSpecs:
  - groupName: reserved
    priority: 10
    replicas: 0
    minReplicas: 0
    maxReplicas: 48
    rayStartParams: {}
    template:
      spec:
        nodeSelector:
          pool: reserved
        containers:
        - name: ray-worker
          image: rayproject/ray:2.61.0-gpu
          resources:
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
  - groupName: on-demand
    priority: 1
    replicas: 0
    minReplicas: 0
    maxReplicas: 48
    rayStartParams: {}
    template:
      spec:
        nodeSelector:
          pool: on-demand
        containers:
        - name: ray-worker
          image: rayproject/ray:2.61.0-gpu
          resources:
            limits: {cpu: 8, memory: 32Gi, nvidia.com/gpu: 1}
