"""Reads a trace. What could mean two things is refused, with its row and column."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

from scalegate.contract.fields import Unreadable
from scalegate.traces import cells
from scalegate.traces.columns import name_columns
from scalegate.traces.numbers import decimal_mark
from scalegate.traces.rows import (
    COLUMNS,
    FIRST_DATE,
    MAX_DAYS,
    MAX_SECONDS,
    TEXT_COLUMNS,
    Row,
    Trace,
    cell_error,
)
from scalegate.traces.table import Table, read_table

_PARSERS: dict[str, Callable[[str, str | None], Any]] = {
    "submitted": cells.parse_submitted,
    "duration": cells.parse_seconds,
    "count": cells.parse_count,
    "kind": cells.parse_kind,
    "labels": cells.parse_labels,
    "priority": cells.parse_priority,
    "after": lambda text, mark: cells.parse_seconds(text or "0", mark),
    "memory": cells.parse_memory,
    **dict.fromkeys(TEXT_COLUMNS, lambda text, _: cells.unguarded(text)),
}
# Spreadsheets count days from 1900. These are the years 2009 to 2064.
_SPREADSHEET_DAYS = (40_000, 60_000)


def read_trace(path: str | Path, resources: Collection[str] | None = None) -> Trace:
    """`resources` are those that the manifests have. Without them, every unknown column is a resource."""
    table = read_table(path)
    columns, notes = name_columns(table, resources)
    numeric = [index for name, index in columns.items() if name not in (*TEXT_COLUMNS, "kind", "labels")]
    mark = decimal_mark((row[index] for _, row in table.rows for index in numeric), table.separator)

    @functools.lru_cache(maxsize=4096)  # most cells repeat
    def parse(column: str, text: str) -> Any:
        return _PARSERS.get(column, cells.parse_amount)(text, mark)

    rows = [_row(table.file, number, row, columns, parse) for number, row in table.rows]
    if rows:
        _check_period(table.file, rows)
        notes += _check_zones(table, columns["submitted"])
    return Trace(table.file, rows, notes)


def _row(
    file: str, number: int, row: Sequence[str], columns: Mapping[str, int], parse: Callable[[str, str], Any]
) -> Row:
    fields, resources = {}, {}
    for column, index in columns.items():
        try:
            value = parse(column, row[index])
        except Unreadable as error:
            raise cell_error(file, number, column, error) from None
        if column in COLUMNS:
            fields[column] = value
        elif value:
            resources[column] = value
    return Row(**fields, resources=resources, number=number)


def _check_period(file: str, rows: Sequence[Row]) -> None:
    first, last = (pick(rows, key=lambda row: row.submitted) for pick in (min, max))
    dated = first.submitted >= FIRST_DATE
    if not dated and last.submitted >= FIRST_DATE:
        problem = f"counts seconds from the start, but row {last.number} has a date; use one form throughout"
        raise cell_error(file, first.number, "submitted", problem)
    if last.submitted - (first.submitted if dated else 0) > MAX_SECONDS:
        start = f"row {first.number}" if dated else "the start"
        problem = f"is more than {MAX_DAYS} days after {start}; correct the time, or split the trace"
        raise cell_error(file, last.number, "submitted", problem)
    low, high = _SPREADSHEET_DAYS
    like_days = low < first.submitted <= last.submitted < min(high, first.submitted + MAX_DAYS)
    if like_days and (fraction := next((row for row in rows if row.submitted % 1), None)):
        mend = "format the column as yyyy-mm-dd hh:mm:ss, or count seconds from 0"
        raise cell_error(
            file, fraction.number, "submitted", f"looks like a spreadsheet's count of days; {mend}"
        )


def _check_zones(table: Table, index: int) -> list[str]:
    bare = [number for number, row in table.rows if cells.lacks_zone(row[index])]
    if 0 < len(bare) < len(table.rows):
        problem = "has no time zone, though other rows have one; add Z or an offset like +01:00"
        raise cell_error(table.file, bare[0], "submitted", problem)
    return [f"{table.file}: its times have no zone, and are read as UTC"] if bare else []
