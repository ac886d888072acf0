"""The `-f` option, and the output of the commands that print manifests."""

import sys
from collections.abc import Iterable
from typing import Annotated

import typer

FILES = typer.Option(
    "--filename", "-f", metavar="FILE", help="A file, a folder, or - for standard input. Repeatable."
)
Files = Annotated[list[str], FILES]


def print_manifests(text: str, warnings: Iterable[str]) -> None:
    for warning in warnings:
        print(f"warning: {warning}", file=sys.stderr)
    typer.echo(text.encode(), nl=False)  # UTF-8, whatever the terminal's encoding
