"""Idle termination in the head pod: find out whether the cluster is idle, and say so on the RayCluster.

The controller may delete a cluster on this package's word, so whatever is unknown counts as busy.
"""
