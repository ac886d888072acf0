# A ServiceMonitor, alert rules and a Grafana dashboard. Needs the Prometheus Operator's CRDs.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component
resources:
  - generated.yaml
  - ../../chart/dashboard
