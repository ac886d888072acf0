"""`scalegate resume`."""

from typing import Annotated

import typer

from scalegate.cli.options import As, AsGroup, Context, Kubeconfig, Namespace


def command(
    name: Annotated[str, typer.Argument(help="The RayCluster.")],
    namespace: Namespace = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Bring back a cluster that was suspended for being idle."""
    from scalegate.kube.client import Client
    from scalegate.operator.waking import resume

    client = Client(kubeconfig, context, as_user=as_user, as_groups=as_groups)
    namespace = namespace or client.login.namespace
    outcome = "resumed" if resume(client, namespace, name) else "is not suspended"
    print(f"RayCluster {namespace}/{name} {outcome}")
