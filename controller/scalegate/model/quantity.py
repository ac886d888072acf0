"""Kubernetes quantities. Pod specs are summed in billionths, then rounded up to Kueue's units."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

from scalegate.contract.fields import Unreadable, shown

K = TypeVar("K")

NANO = 10**9

# Amounts in Kueue's units: thousandths for `cpu`, whole units for every other resource.
Resources = dict[str, int]

_QUANTITY = re.compile(r"([+-]?(?:[0-9]+\.?[0-9]*|\.[0-9]+))(?:[eE]([+-]?[0-9]+)|([KMGTPE]i|[numkMGTPE])?)")
_BINARY = {f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)}
_DECIMAL = {"n": -9, "u": -6, "m": -3, None: 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_LARGEST = (2**63 - 1) * NANO
_LONGEST = 64


def parse_quantity(value: object) -> int:
    """`500m`, `1.5Gi`, `1e3` or a number, in billionths."""
    nanos = _parse(str(value).strip()) if type(value) in (str, int, float) else None
    if nanos is None:
        raise Unreadable(f"{shown(value)} is not a quantity", "write it like 2, 500m or 4Gi")
    return nanos


@lru_cache(maxsize=4096)
def _parse(text: str) -> int | None:
    match = _QUANTITY.fullmatch(text) if len(text) <= _LONGEST else None
    if not match:
        return None
    number, exponent, suffix = match.groups()
    if suffix in _BINARY:
        scale = Fraction(_BINARY[suffix])
    else:
        # Past these exponents every value is at a limit anyway, and the power could take minutes.
        scale = Fraction(10) ** max(-99, min(99, int(exponent or _DECIMAL[suffix])))
    return max(-_LARGEST, min(_LARGEST, math.ceil(Fraction(number) * scale * NANO)))


def to_units(resource: str, nanos: int) -> int:
    return -(-nanos // (NANO // 1000 if resource == "cpu" else NANO))


def summed(parts: Iterable[Mapping[K, int]]) -> dict[K, int]:
    total: dict[K, int] = {}
    for part in parts:
        for key, amount in part.items():
            total[key] = total.get(key, 0) + amount
    return total


def format_amount(resource: str, amount: int) -> str:
    """An amount in Kueue's units, as a user would write it."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    if "memory" in resource or "storage" in resource or resource.startswith("hugepages-"):
        for suffix, size in reversed(_BINARY.items()):
            if amount and amount % size == 0:
                return f"{amount // size}{suffix}"
    return str(amount)
