apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: etl
  namespace: batch
  labels:
    kueue.x-k8s.io/queue-name: main
  annotations:
    kueue.x-k8s.io/elastic-job: "true"
spec:
  entrypoint: >-
    python -c "import ray, time;
    shard = ray.remote(num_cpus=4)(lambda: time.sleep(300));
    ray.get([shard.remote() for _ in range(8)])"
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
            image: rayproject/ray:2.61.0
            resources:
              requests: {cpu: 2, memory: 8Gi}
              limits: {cpu: 2, memory: 8Gi}
    workerGroupSpecs:
    - groupName: reserved
      priority: 10
      replicas: 0
      minReplicas: 0
      maxReplicas: 20
      rayStartParams: {}
      template:
        spec:
          nodeSelector:
            pool: reserved
          containers:
          - name: ray-worker
            image: rayproject/ray:2.61.0
            resources:
              requests: {cpu: 4, memory: 16Gi}
              limits: {cpu: 4, memory: 16Gi}
    - groupName: spot
      priority: 1
      replicas: 0
      minReplicas: 0
      maxReplicas: 20
      rayStartParams: {}
      template:
        spec:
          nodeSelector:
            pool: spot
          containers:
          - name: ray-worker
            image: rayproject/ray:2.61.0
            resources:
              requests: {cpu: 4, memory: 16Gi}
              limits: {cpu: 4, memory: 16Gi}
