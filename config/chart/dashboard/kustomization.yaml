# For config/components/monitoring: kustomize reads a file only from a kustomization beside it.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: scalegate-system
configMapGenerator:
  - name: scalegate-dashboard
    files: [scalegate.json]
    options:
      disableNameSuffixHash: true
      labels:
        app.kubernetes.io/name: scalegate
        app.kubernetes.io/instance: scalegate
        grafana_dashboard: "1"
