apiVersion: scalegate.dev/v1
kind: Scenario
title: Two teams in a cohort
manifests: [manifests]
timers: {autoscalerInterval: 1s}
variants:
- name: speech lends 2
- name: speech lends 4
  quota: {queue: speech, flavor: reserved, resource: nvidia.com/gpu, lendingLimit: 4}
steps:
- name: Vision needs 8
  demand: {cluster: detect, count: 8, resources: {GPU: 1}}
- name: Speech needs 2
  demand: {cluster: transcribe, count: 2, resources: {GPU: 1}}
