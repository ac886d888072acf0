"""`scalegate enable`."""

from enum import StrEnum
from typing import Annotated

import typer

from scalegate.cli.files import Files, print_manifests
from scalegate.cli.options import duration
from scalegate.contract import idle


class IdleAction(StrEnum):
    DELETE = idle.DELETE
    SUSPEND = idle.SUSPEND


def command(
    files: Files,
    idle_termination: Annotated[
        float | None,
        typer.Option(
            parser=duration, metavar="DURATION", help="End a cluster that is idle this long, like 30m."
        ),
    ] = None,
    idle_action: Annotated[
        IdleAction | None, typer.Option(help="How an idle cluster is ended. Default: delete.")
    ] = None,
) -> None:
    """Print manifests with the autoscaler extension turned on, for `kubectl apply -f -`."""
    from scalegate.manifests.enabling.documents import enable_documents
    from scalegate.manifests.reading import read_documents

    warnings: list[str] = []
    action = idle_action.value if idle_action else None
    text = enable_documents(
        read_documents(files), warnings.append, idle_seconds=idle_termination, idle_action=action
    )
    print_manifests(text, warnings)
