apiVersion: scalegate.dev/v1
kind: Scenario
title: An idle notebook cluster
manifests: [manifests]
timers: {autoscalerInterval: 1s, idleTimeout: 3s, idleTermination: 8s, idleGrace: 2s}
variants:
- name: scalegate
- name: stock Ray
  scalegate: false
steps:
- name: A cell runs
  driver: {connected: true}
  demand: {count: 3, resources: {GPU: 1}}
- name: The notebook stays open
  demand: {count: 0}
  hold: 15s
- name: The notebook closes
  driver: {connected: false}
