"""`scalegate keep`."""

import time
from datetime import datetime
from typing import Annotated

import typer

from scalegate.cli.options import As, AsGroup, Context, Kubeconfig, Namespace, duration
from scalegate.contract.times import LATEST


def _moment(text: str) -> float:
    try:
        return datetime.fromisoformat(text.strip().upper()).timestamp()
    except (ValueError, OverflowError):
        mend = "write it like 2026-01-05T18:00:00Z, or like '2026-01-05 18:00' for your local time"
        raise typer.BadParameter(f"{text!r} is not a time; {mend}") from None


def command(
    name: Annotated[str, typer.Argument(help="The RayCluster.")],
    span: Annotated[
        float | None,
        typer.Option(
            "--for", parser=duration, metavar="DURATION", help="How long to keep it, like 4h or 3d."
        ),
    ] = None,
    until: Annotated[
        float | None,
        typer.Option(
            "--until",
            parser=_moment,
            metavar="TIME",
            help="Until when, like '2026-01-05 18:00'. Without a zone it is local time.",
        ),
    ] = None,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop keeping it.")] = False,
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Keep a cluster from being ended for idleness, for a while."""
    from scalegate.kube.client import Client
    from scalegate.operator.keeping import keep

    if [span is not None, until is not None, cancel].count(True) != 1:
        raise typer.BadParameter("give exactly one of --for, --until and --cancel")
    now = time.time()
    until = until if span is None else now + span
    if until is not None and not now < until < LATEST:
        problem = "is not in the future" if until <= now else "is too far away"
        raise typer.BadParameter(f"that time {problem}", param_hint="--until" if span is None else "--for")
    client = Client(kubeconfig, context, as_user=as_user, as_groups=as_groups)
    print(keep(client, namespace or client.login.namespace, name, until, now))
