"""Options that several commands share, spelled as kubectl spells them."""

from pathlib import Path
from typing import Annotated

import typer

from scalegate.contract.times import parse_duration

Kubeconfig = Annotated[
    Path | None, typer.Option("--kubeconfig", envvar="SCALEGATE_KUBECONFIG", help="The kubeconfig file.")
]
Context = Annotated[
    str | None, typer.Option("--context", envvar="SCALEGATE_CONTEXT", help="The kubeconfig context.")
]
As = Annotated[
    str | None,
    typer.Option("--as", envvar="SCALEGATE_AS", metavar="USER", help="Act as this user or service account."),
]
AsGroup = Annotated[
    list[str] | None,
    typer.Option(
        "--as-group", envvar="SCALEGATE_AS_GROUP", metavar="GROUP", help="Act as this group too. Repeatable."
    ),
]
Namespace = Annotated[
    str | None, typer.Option("--namespace", "-n", help="The namespace. Default: the context's.")
]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look in every namespace.")]


def duration(text: str | float) -> float:
    """The `parser` of an option that takes `30s` or `5m`."""
    try:
        return parse_duration(str(text))
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None
