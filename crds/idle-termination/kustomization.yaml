# Adds autoscalerOptions.idleTerminationSeconds to the RayCluster CRD of KubeRay 1.7 or 1.8. See docs/crds.md.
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
      - op: add
        path: /spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/autoscalerOptions/properties/idleTerminationSeconds
        value:
          description: Seconds that the cluster may be idle before it is ended. Added by scalegate.
          type: integer
          format: int32
          minimum: 0
