apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: scalegate-system
resources:
  - namespace.yaml
  - ../rbac
  - ../manager
