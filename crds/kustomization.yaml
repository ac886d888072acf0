# Both patches, for KubeRay 1.7. On KubeRay 1.8 use idle-termination alone. See docs/crds.md.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
components:
  - scale-gate
  - idle-termination
