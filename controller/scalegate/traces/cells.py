"""The values in a trace's cells. Each parser raises Unreadable, and its caller adds the row and column."""

import re
from datetime import UTC, datetime

from scalegate.contract.fields import MAX_INT32, Unreadable, shown
from scalegate.contract.times import LATEST, parse_duration
from scalegate.model.field_errors import closest
from scalegate.model.quantity import NANO, parse_quantity
from scalegate.traces.numbers import parse_number
from scalegate.traces.rows import FIRST_DATE, MAX_COUNT, MAX_DAYS, MAX_SECONDS, Kind

_FORMULA = re.compile(r"'*\s*[=+\-@]")
_DATE = re.compile(r"(\d{4})[-/](\d\d?)[-/](\d\d?)(?:[T ]+(\d\d?)(:\d\d\S*?) ?(Z|UTC|[+-][\d:]+)?)?", re.I)
_CLOCK = re.compile(r"(?:(\d{1,3})-)?(\d{1,5}):([0-5]\d):([0-5]\d(?:\.\d+)?)")
_KINDS = {"": Kind.TASK, "gang": Kind.PACK} | {kind.value: kind for kind in Kind}
_SMALLEST_AMOUNT = 0.0001  # Ray's resolution
_LARGEST_AMOUNT = 1e15


def guarded(text: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{text}" if _FORMULA.match(text) else text


def unguarded(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text


def lacks_zone(text: str) -> bool:
    match = _DATE.fullmatch(text)
    return bool(match and not match[6])


def parse_submitted(text: str, mark: str | None) -> float:
    """A date without a zone is in UTC."""
    mend = "write it like 2026-03-02T09:00:00Z, or as seconds from the start"
    if match := _DATE.fullmatch(text):
        year, month, day, hour, rest, zone = match.groups("")
        clock = f"{hour:0>2}{rest or ':00'}{zone.upper().replace('UTC', 'Z')}"
        try:
            moment = datetime.fromisoformat(f"{year}-{month:0>2}-{day:0>2}T{clock}")
            seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            raise Unreadable(f"{shown(text)} is no date and time", mend) from None
        least = FIRST_DATE
    elif (number := parse_number(text, mark)) is not None:
        seconds, least = number, 0
    elif re.match(r"\d\d?[./-]\d\d?[./-]\d\d", text):
        raise Unreadable(f"in {shown(text)} either the day or the month may come first", mend)
    else:
        raise _not_a("time", text, f"{mend}, or delete the row if it is no work")
    if seconds >= LATEST and not match:
        raise Unreadable(
            f"{shown(text)} is too large for seconds", "if these are milliseconds, divide them by 1000"
        )
    if not least <= seconds < LATEST:
        raise Unreadable(f"{shown(text)} is out of range", mend)
    return seconds


def parse_seconds(text: str, mark: str | None) -> float:
    """Also `1h30m`, and `1:30:00` or `2-01:30:00` as spreadsheets and Slurm write a duration."""
    if match := _CLOCK.fullmatch(text):
        seconds = sum(float(n) * unit for n, unit in zip(match.groups(0), (86400, 3600, 60, 1), strict=True))
    elif (number := parse_number(text, mark)) is not None:
        seconds = number
    else:
        try:
            seconds = parse_duration(text.replace(" ", ""))
        except Unreadable:
            raise _not_a("duration", text, "write seconds, like 5400, or 1h30m") from None
    if not 0 <= seconds <= MAX_SECONDS:
        raise Unreadable(f"{shown(text)} is out of range", f"write from 0 seconds to {MAX_DAYS} days")
    return seconds


def parse_count(text: str, mark: str | None) -> int:
    return _whole(text, mark, 0, MAX_COUNT) if text else 1


def parse_priority(text: str, mark: str | None) -> int:
    return _whole(text, mark, -MAX_INT32 - 1, MAX_INT32) if text else 0


def _whole(text: str, mark: str | None, least: int, most: int) -> int:
    number = parse_number(text, mark)
    if number is None or number % 1:
        raise _not_a("whole number", text, "write it like 4")
    if not least <= number <= most:
        raise Unreadable(f"{shown(text)} is out of range", f"write from {least:,} to {most:,}")
    return int(number)


def parse_amount(text: str, mark: str | None) -> float:
    """Of a resource. It may also be one of Kubernetes' quantities."""
    amount = parse_number(text or "0", mark)
    if amount is None:
        try:
            amount = parse_quantity(text.replace(" ", "").removesuffix("B") or text) / NANO
        except Unreadable:
            raise _not_a("number", text, "write it like 2, 0.5 or 16Gi, or leave it empty") from None
    if amount and not _SMALLEST_AMOUNT <= amount <= _LARGEST_AMOUNT:
        raise Unreadable(f"{shown(text)} is out of range", "write 0, or from 0.0001 to 1e15")
    return amount


def parse_memory(text: str, mark: str | None) -> float:
    amount = parse_amount(text, mark)
    if 0 < amount < 2**16:
        raise Unreadable(f"{shown(text)} would be {amount:g} bytes", "write it with a unit, like 16Gi")
    return amount


def parse_kind(text: str, _mark: str | None) -> Kind:
    name = re.sub("[ _]", "-", text.lower())
    if kind := _KINDS.get(name) or _KINDS.get(name.removesuffix("s")):
        return kind
    known = [each for each in _KINDS if each]
    raise Unreadable(f"{shown(text)} is no kind", f"write {closest(name, known) or ', '.join(known)}")


def parse_labels(text: str, _mark: str | None) -> dict[str, str]:
    pairs = [each.partition("=") for each in unguarded(text).split()]
    if not all(key and equals and "=" not in value for key, equals, value in pairs):
        raise _not_a("list of labels", text, "write it like market=spot zone=a")
    return {key: value for key, _, value in pairs}


def _not_a(what: str, text: str, mend: str) -> Unreadable:
    return Unreadable(f"{shown(text)} is no {what}" if text else "is empty", mend)
