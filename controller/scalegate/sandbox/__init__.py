"""A local Kubernetes with real Kueue and KubeRay, made of plain processes. No part of the controller."""
