# Training for team A.
apiVersion: v1
kind: Namespace
metadata:
  name: team-a
---
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: train   # also the Service's prefix
  namespace: team-a
  labels: {kueue.x-k8s.io/queue-name: 'main'}
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: yes
  autoscalerOptions:
    version: v2
    env:
      - {name: OWNER, value: "Zoë 😀"}
    volumeMounts:
      - name: certs
        mountPath: /etc/certs
        # readOnly: true
  headGroupSpec:
    rayStartParams: {}
    template:
      spec:
        containers:
          - name: ray
            image: &image rayproject/ray:2.61.0
            resources: &small
              limits: {cpu: 1, memory: 2e9}
        volumes:
          - name: certs
            secret:
              secretName: certs
              defaultMode: 0440

  # Reserved capacity first.
  workerGroupSpecs:
    - &group
      groupName: reserved
      priority: 10
      minReplicas: 0
      maxReplicas: 1e1
      template:
        spec:
          containers:
            - name: ray
              image: *image
              resources: *small
    - <<: *group
      groupName: spot
      priority: 1
