# The admission webhook, which gives the extension to the Ray clusters of namespaces that are labelled
# scalegate.dev/enabled=true. It makes its own certificates.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - generated.yaml
patches:
  - target: {kind: Deployment, labelSelector: app.kubernetes.io/name=scalegate}
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --webhook-name=scalegate}
      - {op: add, path: /spec/template/spec/containers/0/ports/-, value: {name: webhook, containerPort: 9443}}
      - {op: add, path: /spec/template/spec/containers/0/lifecycle, value: {preStop: {exec: {command: [sleep, "5"]}}}}
