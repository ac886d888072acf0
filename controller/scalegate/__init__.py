"""Quota-aware fallback and idle termination for Ray clusters on Kueue."""

__version__ = "0.1.0"
