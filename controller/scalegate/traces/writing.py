"""Writes a trace, in the plain form that reads back the same."""

import csv
import io
import os
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

from scalegate.traces.cells import guarded
from scalegate.traces.numbers import format_number
from scalegate.traces.reading import read_trace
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
    cells = [_cells(row) for row in rows]
    return _lines(_header(cells), cells, with_header=True)


def append_rows(path: Path, rows: Sequence[Row]) -> None:
    """They are on the disk when this returns. A file that lacks one of their columns is replaced whole."""
    cells = [_cells(row) for row in rows]
    header = _present_header(path)
    if header and all(name in header for each in cells for name in each):
        _write(path, "a", _lines(header, cells, with_header=False))
        return
    earlier = read_trace(path).rows if path.exists() and path.stat().st_size else ()
    draft = path.with_name(f".{path.name}.new")
    _write(draft, "w", format_trace([*earlier, *rows]))
    draft.replace(path)


def _present_header(path: Path) -> list[str]:
    """Empty unless the file is as we write it, with a whole last line."""
    if not path.exists():
        return []
    with path.open("rb") as stream:
        first = stream.readline().decode(errors="replace")
        if not first.startswith(",".join(REQUIRED_COLUMNS)):
            return []
        stream.seek(-1, os.SEEK_END)
        return next(csv.reader([first])) if stream.read() == b"\n" else []


def _write(path: Path, mode: str, text: str) -> None:
    with path.open(mode, encoding="utf-8", newline="") as stream:
        stream.write(text)
        stream.flush()
        os.fsync(stream.fileno())


def _header(rows: Iterable[dict[str, str]]) -> list[str]:
    used = {name for row in rows for name in row}
    resources = sorted(used.difference(COLUMNS))
    return [*REQUIRED_COLUMNS, *resources, *(name for name in OPTIONAL_COLUMNS if name in used)]


def _lines(header: Sequence[str], rows: Iterable[dict[str, str]], *, with_header: bool) -> str:
    text = io.StringIO()
    writer = csv.DictWriter(text, header, lineterminator="\n")
    if with_header:
        writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def _cells(row: Row) -> dict[str, str]:
    """Those that are not empty."""
    labels = " ".join(f"{key}={value}" for key, value in row.labels.items())
    texts = {name: getattr(row, name) for name in TEXT_COLUMNS} | {"labels": labels}
    cells = {
        **{guarded(name): format_number(amount) for name, amount in row.resources.items()},
        "submitted": _moment(row.submitted),
        "duration": format_number(row.duration),
        "count": str(row.count),
        "kind": "" if row.kind is Kind.TASK else row.kind.value,
        "after": format_number(row.after) if row.after else "",
        "open": "true" if row.open else "",
        "priority": str(row.priority or ""),
        **{name: guarded(" ".join(text.split())) for name, text in texts.items()},
    }
    return {name: cell for name, cell in cells.items() if cell}


def _moment(seconds: float) -> str:
    if seconds < FIRST_DATE:
        return format_number(seconds)
    text = datetime.fromtimestamp(round(seconds, 3), UTC).isoformat(timespec="milliseconds")
    return f"{text.removesuffix('+00:00').removesuffix('.000')}Z"
