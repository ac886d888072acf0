"""Kueue's arithmetic: pod cost, flavors, cohorts and preemption. Pure."""
