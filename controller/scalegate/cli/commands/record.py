"""`scalegate record`."""

from pathlib import Path
from typing import Annotated

import typer

from scalegate.cli.options import AllNamespaces, As, AsGroup, Context, Kubeconfig, Namespace, duration
from scalegate.cli.output import tell
from scalegate.cli.signals import stop_on_signals


def command(
    folder: Annotated[
        Path,
        typer.Argument(metavar="FOLDER", help="For the trace and the manifests. A recording in it goes on."),
    ],
    span: Annotated[
        float | None,
        typer.Option(
            "--for", parser=duration, metavar="DURATION", help="Stop after this long, like 8h or 30d."
        ),
    ] = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Record a cluster's load, for `simulate` to replay. It only reads."""
    from scalegate.kube.client import Client
    from scalegate.recording.recorder import Recorder

    if span == 0:
        raise typer.BadParameter("that records nothing; write it like 8h", param_hint="--for")
    client = Client(kubeconfig, context, as_user=as_user, as_groups=as_groups)
    scope = None if all_namespaces else namespace or client.login.namespace
    Recorder(client, scope, folder, tell).run(stop_on_signals(), span)
