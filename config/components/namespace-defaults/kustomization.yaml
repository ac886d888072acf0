# Grants the right to watch Namespaces, so that the settings on them reach their clusters.
# The injection component has it already; use only one of the two.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - generated.yaml
