"""The entry point of `scalegate` and `kubectl scalegate`."""

import importlib
import io
import pkgutil
import sys
from typing import Annotated

import typer

from scalegate import __version__
from scalegate.cli import commands
from scalegate.errors import UserError


def _print_version(asked: bool) -> None:
    if asked:
        print(f"scalegate {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Quota-aware fallback and idle termination for Ray clusters on Kueue."""


def build_app(wanted: str | None = None) -> typer.Typer:
    """With the name of a command, loads only that one, so that it starts quickly."""
    app = typer.Typer(
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    names = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    for name in [wanted] if wanted in names else names:
        command = importlib.import_module(f"{commands.__name__}.{name}").command
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=name)
        else:
            app.command(name)(command)
    return app


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # users' text must not crash an ASCII terminal
    try:
        build_app(sys.argv[1] if len(sys.argv) > 1 else None)()
    except UserError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
