apiVersion: scalegate.dev/v1
kind: Scenario
title: Reserved to spot
manifests: [manifests]
timers: {autoscalerInterval: 1s, idleTimeout: 3s}
variants:
- name: scalegate
- name: stock Ray
  scalegate: false
steps:
- name: A neighbour takes half
  neighbour: {queue: research, flavor: reserved, requests: {cpu: 8}}
- name: Work arrives
  demand: {count: 6, resources: {CPU: 4}}
- name: Both finish
  demand: {count: 0}
  neighbour: {pods: 0}
- name: Work returns
  demand: {count: 6, resources: {CPU: 4}}
