# Lets the controller delete or suspend the idle clusters that have a threshold, and grants it the rights.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - generated.yaml
patches:
  # Of two flags the later wins.
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/name=scalegate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --idle-actions}
