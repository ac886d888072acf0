"""`scalegate release`."""

from typing import Annotated

import typer

from scalegate.cli.options import As, AsGroup, Context, Kubeconfig


def command(
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    namespace: Annotated[
        list[str] | None,
        typer.Option("--namespace", "-n", help="Only this namespace. Repeatable. Default: all."),
    ] = None,
    selector: Annotated[
        str | None, typer.Option("--selector", "-l", help="Only RayClusters with these labels.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="List the clusters, and change none.")] = False,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Remove the controller's gates from every RayCluster.

    Stop the controller first, or it will put them back.
    """
    from scalegate.kube.client import Client
    from scalegate.operator.release import release

    count = 0
    for name in release(
        Client(kubeconfig, context, as_user=as_user, as_groups=as_groups), namespace or [], selector, dry_run
    ):
        print(f"RayCluster {name} released{' (dry run)' if dry_run else ''}")
        count += 1
    if not count:
        print("No RayCluster has a gate of scalegate's.")
