"""Replays a load in simulated time: our real rules, on a model of Kueue, KubeRay and Ray."""
