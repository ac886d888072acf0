# For config/components/extension: kustomize reads a file only from a kustomization beside it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
configMapGenerator:
  - name: scalegate-autoscaler
    files: [scalegate.zip]
    options:
      # A new zip must not change any RayCluster's spec.
      disableNameSuffixHash: true
      labels:
        app.kubernetes.io/name: scalegate
        app.kubernetes.io/component: autoscaler
