# Adds workerGroupSpecs[].scaleStrategy.scaleGate, as a list of strings, to KubeRay 1.7's RayCluster CRD.
# Run `scalegate crds remove scale-gate` before upgrading KubeRay. See docs/crds.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
patches:
  - target:
      kind: CustomResourceDefinition
      name: rayclusters.ray.io
    patch: |
      - op: test
        path: /spec/versions/0/name
        value: v1
      # Fails on KubeRay 1.8, which has its own scaleGate: one string there stops the operator for every cluster.
      - op: test
        path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/workerGroupSpecs/items/properties/scaleStrategy/properties
        value:
          workersToDelete: {type: array, items: {type: string}}
      - op: add
        path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/workerGroupSpecs/items/properties/scaleStrategy/properties/scaleGate
        value:
          description: Reasons why this group cannot grow now. Added by scalegate.
          type: array
          items: {type: string}
