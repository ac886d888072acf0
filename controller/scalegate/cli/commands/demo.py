"""`scalegate demo`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from scalegate.cli.signals import interrupt_on_signals
from scalegate.errors import UserError


def command(
    sandbox: Annotated[
        Path | None,
        typer.Option(metavar="DIRECTORY", help="Play in a running sandbox: the folder of its kubeconfig."),
    ] = None,
) -> None:
    """Show scalegate at work, on a local cluster.

    It shows fallback, moving back and idle termination on real Ray, and needs the extra scalegate[demo].
    """
    interrupt_on_signals()
    try:
        from scalegate.demo.show import show

        show(sandbox)
    except KeyboardInterrupt:
        print("\nThe demo was interrupted.", file=sys.stderr)
        raise typer.Exit(130) from None
    except UserError as error:
        for note in getattr(error, "__notes__", ()):  # the state of the namespace, after a wait in vain
            print(f"\n{note}\n", file=sys.stderr)
        raise
