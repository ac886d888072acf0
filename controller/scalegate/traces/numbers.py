"""Numbers as spreadsheets write them, with either decimal mark and with or without thousands separators."""

import re
from collections.abc import Iterable

from scalegate.contract.fields import Unreadable, shown

_SPACES = " \u00a0\u202f\u2009'\u2019"
_FORMS = {
    mark: re.compile(
        rf"[+-]?(?:[0-9]+|[1-9][0-9]{{0,2}}(?:[{other}{_SPACES}][0-9]{{3}})+|(?=[{mark}][0-9]))"
        rf"(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]{{1,2}})?"
    )
    for mark, other in (".,", ",.")
}
_LONGEST = 40


def readings(text: str) -> dict[str, float]:
    """The value under each decimal mark that the text allows. `1,200` has two, and `1,25` has one."""
    return {
        mark: float(re.sub(rf"[^0-9eE+{mark}-]", "", text).replace(",", "."))
        for mark, form in _FORMS.items()
        if len(text) <= _LONGEST and form.fullmatch(text)
    }


def decimal_mark(cells: Iterable[str], separator: str) -> str | None:
    """The mark that the numbers of a file agree on. None if they disagree, or if none of them tells."""
    marked = {cell for cell in cells if "," in cell or "." in cell}
    if separator == "," and not any("," in cell for cell in marked):
        return "."  # plain CSV
    marks = {mark for found in map(readings, marked) if len(found) == 1 for mark in found}
    return marks.pop() if len(marks) == 1 else None


def parse_number(text: str, mark: str | None) -> float | None:
    """None if the text is no number."""
    if text.isascii() and text.isdigit():
        return float(text)
    found = readings(text)
    if len(set(found.values())) < 2:
        return next(iter(found.values()), None)
    if mark:
        return found[mark]
    low, high = sorted(found.values())
    raise Unreadable(f"{shown(text)} may mean {high:g} or {low:g}", f"write {high:g} or {low:.4f}")


def format_number(value: float) -> str:
    """With no separator and no exponent."""
    return f"{value:.4f}".rstrip("0").removesuffix(".")
