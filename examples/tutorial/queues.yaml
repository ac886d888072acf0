# A namespace, and Kueue quota for one head, 2 reserved workers and 8 spot workers.
apiVersion: v1
kind: Namespace
metadata:
  name: tutorial
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: tutorial-head
spec:
  nodeLabels:
    tutorial-pool: head
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: tutorial-reserved
spec:
  nodeLabels:
    tutorial-pool: reserved
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: tutorial-spot
spec:
  nodeLabels:
    tutorial-pool: spot
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: tutorial
spec:
  namespaceSelector:
    matchLabels:
      kubernetes.io/metadata.name: tutorial
  resourceGroups:
  - coveredResources: [cpu, memory]
    flavors:
    - name: tutorial-reserved
      resources:
      - {name: cpu, nominalQuota: 2}
      - {name: memory, nominalQuota: 64Gi}
    - name: tutorial-spot
      resources:
      - {name: cpu, nominalQuota: 8}
      - {name: memory, nominalQuota: 64Gi}
    - name: tutorial-head
      resources:
      - {name: cpu, nominalQuota: 2}
      - {name: memory, nominalQuota: 8Gi}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: main
  namespace: tutorial
spec:
  clusterQueue: tutorial
