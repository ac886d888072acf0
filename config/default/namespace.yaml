apiVersion: v1
kind: Namespace
metadata:
  name: scalegate-system
  labels:
    pod-security.kubernetes.io/enforce: restricted
