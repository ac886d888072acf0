"""Writes a trace, in the plain form that reads back the same."""

import csv
import io
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime

from scalegate.traces.cells import guarded
from scalegate.traces.numbers import format_number
from scalegate.traces.rows import (
    COLUMNS,
    FIRST_DATE,
    OPTIONAL_COLUMNS,
    REQUIRED_COLUMNS,
    TEXT_COLUMNS,
    Kind,
    Row,
)


def format_trace(rows: Sequence[Row]) -> str:
    """With only the columns that these rows need."""
    cells = [cells_of(row) for row in rows]
    used = {name for each in cells for name in each}
    resources = sorted(used.difference(COLUMNS))
    header = [*REQUIRED_COLUMNS, *resources, *(name for name in OPTIONAL_COLUMNS if name in used)]
    return format_lines(header, cells, with_header=True)


def format_lines(header: Sequence[str], rows: Iterable[dict[str, str]], *, with_header: bool) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, header, lineterminator="\n")
    if with_header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def cells_of(row: Row) -> dict[str, str]:
    """Those that are not empty, by column."""
    labels = " ".join(f"{key}={value}" for key, value in row.labels.items())
    texts = {name: getattr(row, name) for name in TEXT_COLUMNS} | {"labels": labels}
    cells = {
        **{guarded(name): format_number(amount) for name, amount in row.resources.items()},
        "submitted": _moment(row.submitted),
        "duration": format_number(row.duration),
        "count": str(row.count),
        "kind": "" if row.kind is Kind.TASK else row.kind.value,
        "after": format_number(row.after) if row.after else "",
        "priority": str(row.priority or ""),
        **{name: guarded(" ".join(text.split())) for name, text in texts.items()},
    }
    return {name: cell for name, cell in cells.items() if cell}


def _moment(seconds: float) -> str:
    if seconds < FIRST_DATE:
        return format_number(seconds)
    text = datetime.fromtimestamp(round(seconds, 3), UTC).isoformat(timespec="milliseconds")
    return f"{text.removesuffix('+00:00').removesuffix('.000')}Z"
