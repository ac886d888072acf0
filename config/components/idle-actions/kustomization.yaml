# Grants the rights to delete RayClusters and deactivate Workloads. Each cluster must still opt in.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - generated.yaml
