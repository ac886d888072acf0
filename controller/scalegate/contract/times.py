"""Timestamps and durations as text. In the code both are seconds, timestamps since the epoch."""

import math
import re
from datetime import datetime, timezone

from scalegate.contract.fields import Unreadable, shown

# Early in the year 9998. A later moment may not be writable as a timestamp, and is as good as never.
LATEST = 253_340_000_000.0

_UNITS = {"d": 86400.0, "h": 3600.0, "m": 60.0, "s": 1.0, "ms": 0.001}
_NUMBER = r"[0-9]{1,12}(?:\.[0-9]{1,9})?"
_PART = re.compile(rf"({_NUMBER})(ms|[dhms])")
_YEAR_9999 = datetime(9999, 1, 1, tzinfo=timezone.utc).timestamp()
_TIMESTAMP = re.compile(r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d:\d\d)(\.\d+)?([Zz]|[+-]\d\d:\d\d)")


def format_time(seconds: float) -> str:
    """RFC 3339 in whole seconds, like Kubernetes' own timestamps."""
    return datetime.fromtimestamp(math.floor(seconds), timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")


def parse_time(text: object) -> float:
    # Python 3.10's fromisoformat takes neither "Z" nor every length of fraction.
    match = _TIMESTAMP.fullmatch(text) if isinstance(text, str) else None
    if not match:
        raise ValueError(f"{shown(text)} is not an RFC 3339 time")
    day, clock, fraction, zone = match.groups()
    whole = datetime.fromisoformat(f"{day}T{clock}{'+00:00' if zone in 'Zz' else zone}")
    if not 0 <= whole.timestamp() < _YEAR_9999:  # in UTC, as it is written back
        raise ValueError(f"{shown(text)} is out of range")
    return whole.timestamp() + float(fraction or 0)


def parse_duration(text: str) -> float:
    """`90`, `90s`, `1h30m` or `250ms`, as seconds."""
    text = text.strip()
    if re.fullmatch(_NUMBER, text):
        return float(text)
    if not re.fullmatch(f"(?:{_PART.pattern}){{1,5}}", text):
        raise Unreadable(f"{shown(text)} is not a duration", "write it like 90s, 30m or 1h30m")
    return sum(float(amount) * _UNITS[unit] for amount, unit in _PART.findall(text))


def format_duration(seconds: float) -> str:
    """The two largest units, as kubectl prints ages: `45s`, `2m5s`, `3h`."""
    left = max(0, round(seconds))
    parts: list[str] = []
    for unit in "dhms":
        amount, left = divmod(left, int(_UNITS[unit]))
        if amount or parts:
            parts.append(f"{amount}{unit}" if amount else "")
    return "".join(parts[:2]) or "0s"
