apiVersion: v2
name: scalegate
description: Quota-aware fallback and idle termination for Ray clusters on Kueue
type: application
version: 0.1.0
appVersion: 0.1.0
keywords: [ray, kuberay, kueue, autoscaling, quota]
