apiVersion: scalegate.dev/v1
kind: Scenario
title: One GPU type to another
manifests: [manifests]
timers: {autoscalerInterval: 1s}
variants:
- name: 8 H100
- name: 16 H100
  quota: {queue: inference, flavor: h100, resource: nvidia.com/gpu, nominalQuota: 16}
steps:
- name: Morning
  demand: {count: 6, resources: {GPU: 1}}
- name: Peak
  demand: {count: 24, resources: {GPU: 1}}
