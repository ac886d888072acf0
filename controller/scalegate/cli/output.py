"""Tables, JSON, YAML and CSV for the commands that explain. Users' text stays text in all of them."""

import csv
import io
import json
import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from enum import StrEnum
from typing import Annotated

import typer

from scalegate.explain.wording import plain

Row = Sequence[object]


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"


Output = Annotated[Format, typer.Option("--output", "-o", help="The form of the answer.")]


def say(text: str = "") -> None:
    typer.echo(text.encode())  # UTF-8, whatever the terminal's encoding


def tell(text: object) -> None:
    """For what is not the answer."""
    print(plain(text), file=sys.stderr)


def print_data(output: str, value: object) -> bool:
    """False, with nothing printed, unless JSON or YAML was asked for."""
    from scalegate.manifests.text.syntax import dump_yaml

    if output == Format.JSON:
        say(json.dumps(value, indent=2))
    elif output == Format.YAML:
        say(dump_yaml(value).removesuffix("\n"))
    return output in (Format.JSON, Format.YAML)


def table(rows: Iterable[Row]) -> list[str]:
    """Lines as kubectl aligns them. An empty cell is a dash."""
    from rich.cells import cell_len

    cells = [["-" if cell in (None, "") else plain(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) + 3 for column in zip(*cells, strict=True)]
    return [
        "".join(
            cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)
        ).rstrip()
        for row in cells
    ]


def print_table(rows: Iterable[Row]) -> None:
    say("\n".join(table(rows)))


def print_text(text: str, indent: int = 0, hang: int = 2) -> None:
    """Wrapped for a terminal, and one line for a pipe."""
    width = min(110, shutil.get_terminal_size().columns) if sys.stdout.isatty() else sys.maxsize
    lines = textwrap.wrap(
        plain(text),
        max(40, width),
        initial_indent=" " * indent,
        subsequent_indent=" " * (indent + hang),
        break_long_words=False,
        break_on_hyphens=False,
    )
    say("\n".join(lines))


def print_paragraph(sentences: Iterable[str]) -> None:
    """After an empty line, each on a line of its own. Nothing if there are none."""
    for index, each in enumerate(sentences):
        if not index:
            say()
        print_text(each)


def print_csv(rows: Iterable[Row]) -> None:
    buffer = io.StringIO()
    csv.writer(buffer, lineterminator="\n").writerows([_inert(cell) for cell in row] for row in rows)
    say(buffer.getvalue().removesuffix("\n"))


def _inert(cell: object) -> object:
    """A spreadsheet runs a cell that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    text = plain(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
