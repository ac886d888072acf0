"""Quota-aware fallback and idle termination for Ray clusters on Kueue. `scalegate.api` is the Python API."""

import contextlib

__version__ = "0.2.0"

with contextlib.suppress(ModuleNotFoundError):  # The extension's zip goes without the old names.
    import scalegate._released  # noqa: F401
