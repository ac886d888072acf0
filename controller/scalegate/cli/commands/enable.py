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


class OnRefusal(StrEnum):
    WAIT = "wait"
    FALL_BACK = "fall-back"


class Borrowing(StrEnum):
    ALLOW = "allow"
    LAST = "last"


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
    on_refusal: Annotated[
        OnRefusal | None,
        typer.Option(help="When Kueue refuses the whole cluster: wait (default), or start in other groups."),
    ] = None,
    no_config_map: Annotated[
        bool,
        typer.Option("--no-config-map", help="Leave out the ConfigMap, which the namespace has already."),
    ] = False,
    return_after: Annotated[
        float | None,
        typer.Option(
            parser=duration,
            metavar="DURATION",
            help="Move a worker back to a higher group with room once it has run this long, like 10m.",
        ),
    ] = None,
    borrowing: Annotated[
        Borrowing | None,
        typer.Option(help="With last, borrow quota only when no group has room of its own. Default: allow."),
    ] = None,
) -> None:
    """Add the autoscaler extension to manifests.

    It prints them, and changes no file. Pipe the result to `kubectl apply -f -`.
    """
    from scalegate.manifests.enabling.documents import enable_documents
    from scalegate.manifests.reading import read_documents

    warnings: list[str] = []
    text = enable_documents(
        read_documents(files),
        warnings.append,
        idle_seconds=idle_termination,
        idle_action=idle_action.value if idle_action else None,
        on_refusal=on_refusal.value if on_refusal else None,
        return_after=return_after,
        borrowing=borrowing.value if borrowing else None,
        config_map=not no_config_map,
    )
    print_manifests(text, warnings)
