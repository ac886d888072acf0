apiVersion: scalegate.dev/v1
kind: Scenario
title: A RayJob
manifests: [manifests]
timers: {autoscalerInterval: 1s}
steps:
- name: Five shards
  demand: {count: 5, resources: {CPU: 4}}
- name: The quota doubles
  quota: {queue: batch, flavor: reserved, resource: cpu, nominalQuota: 24}
  hold: 10s
- name: Eight shards
  demand: {count: 8, resources: {CPU: 4}}
