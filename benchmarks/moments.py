"""Tests for the versions that a `History` holds. Both ends of every time come from such a watch."""

from benchmarks.floor import MARK
from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.sandbox.reader import condition


def refused(version):
    return condition(version.obj, "QuotaReserved").get("status") == "False"


def admitted(version):
    return condition(version.obj, "QuotaReserved").get("status") == "True"


def gated(version):
    """By the controller or by the floor."""
    return bool(annotations(version.obj).keys() & {names.GATES, MARK})
