"""Finds the table in a CSV file: its separator, its header below any title, and its rows."""

import csv
import io
import itertools
import sys
from dataclasses import dataclass
from pathlib import Path

from scalegate.errors import UserError
from scalegate.model.wording import plain
from scalegate.traces.rows import MAX_BYTES, MAX_COLUMNS, MAX_ROWS, REQUIRED_COLUMNS

_SEPARATORS = ",;\t"
_MOST_TITLE_ROWS = 50
_SHORTEN = "split it into shorter periods, or merge equal rows with `count`"


@dataclass(frozen=True, slots=True)
class Table:
    file: str
    separator: str
    header_row: int
    header: list[str]
    rows: list[tuple[int, list[str]]]  # each with its number, and as many cells as the header


def read_table(path: str | Path) -> Table:
    """`-` is standard input."""
    file = "standard input" if path == "-" else plain(path)
    text = _read(path, file)
    separator, header_row = _find_header(text, file)
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    number, rows = header_row, []
    try:
        header = [cell.strip() for cell in next(itertools.islice(reader, header_row - 1, None))]
        if len(header) > MAX_COLUMNS:
            raise UserError(f"{file}: more than {MAX_COLUMNS} columns; delete those that are not needed")
        for number, row in enumerate(reader, header_row + 1):
            cells = [cell.strip() for cell in row]
            if any(cells) and cells != header:  # files joined by `cat` repeat the header
                _check_shape(file, number, cells, len(header), separator)
                rows.append((number, cells + [""] * (len(header) - len(cells))))
    except csv.Error as error:
        raise UserError(f"{file}: row {number + 1}: {error}; check its quotes") from None
    return Table(file, separator, header_row, header, rows)


def _read(path: str | Path, file: str) -> str:
    try:
        with sys.stdin.buffer if path == "-" else Path(path).open("rb") as stream:
            data = stream.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise UserError(f"{file}: larger than {MAX_BYTES >> 20} MiB; {_SHORTEN}")
        text = data.decode("utf-8-sig").replace("\r\n", "\n").replace("\r", "\n")
    except OSError as error:
        raise UserError(f"cannot read {file}: {error.strerror}; check the path") from None
    except UnicodeDecodeError as error:
        row = data.count(b"\n", 0, error.start) + 1
        raise UserError(f'{file}: row {row}: not UTF-8 text; save the file as "CSV UTF-8"') from None
    if text.rstrip(f"{_SEPARATORS} \n").count("\n") > MAX_ROWS:
        raise UserError(f"{file}: more than {MAX_ROWS:,} rows; {_SHORTEN}")
    return text


def _find_header(text: str, file: str) -> tuple[str, int]:
    """The separator and the number of the first row that has two of the required columns."""
    for separator in _SEPARATORS:
        reader = csv.reader(io.StringIO(text[:100_000]), delimiter=separator, skipinitialspace=True)
        for number, row in enumerate(itertools.islice(reader, _MOST_TITLE_ROWS + 1), 1):
            if len({cell.strip().lower() for cell in row}.intersection(REQUIRED_COLUMNS)) >= 2:
                return separator, number
    problem = "has no header" if text.strip() else "is empty"
    raise UserError(f"{file}: {problem}; a trace starts with a row like {','.join(REQUIRED_COLUMNS)},CPU,GPU")


def _check_shape(file: str, number: int, cells: list[str], columns: int, separator: str) -> None:
    if len(cells) > columns:
        raise UserError(
            f"{file}: row {number}, column {columns + 1}: the header has only {columns} columns; "
            f"delete the extra {separator!r}, or put quotes around a value that holds one"
        )
    for index, cell in enumerate(cells, 1):
        # A quote that is never closed takes the following rows into its cell.
        if any(line.count(separator) >= len(REQUIRED_COLUMNS) for line in cell.split("\n")[1:]):
            raise UserError(
                f"{file}: row {number}, column {index}: it runs into the next row; close its quote"
            )
