"""Smaller CPU requests for kind, where a Node has only the host's CPUs and the scheduler counts them.

Quota shrinks with the requests, so Kueue admits the same pods. Limits stay, so Ray sees the same CPUs.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from kubernetes.utils.quantity import parse_quantity

KIND_CPU_SHARE = Decimal("0.1")
_QUOTAS = {"nominalQuota", "borrowingLimit", "lendingLimit"}


def shrunk_cpu(amount: object, share: Decimal) -> str:
    return str(amount) if share == 1 else f"{(parse_quantity(amount) * share).normalize():f}"


def shrunk(value: Any, share: Decimal) -> Any:
    """A copy of a manifest with that share of its CPU requests and quotas."""
    if isinstance(value, list):
        return [shrunk(each, share) for each in value]
    if share == 1 or not isinstance(value, Mapping):
        return value
    result = {key: shrunk(each, share) for key, each in value.items()}
    if "cpu" in (result.get("requests") or {}):
        result["requests"]["cpu"] = shrunk_cpu(result["requests"]["cpu"], share)
    if result.get("name") == "cpu":
        result |= {key: shrunk_cpu(result[key], share) for key in result.keys() & _QUOTAS}
    return result
