apiVersion: v2
name: scalegate
description: Quota-aware fallback and idle termination for Ray clusters on Kueue
type: application
version: 0.2.0
appVersion: 0.2.0
keywords: [ray, kuberay, kueue, autoscaling, quota]
