"""`scalegate crds apply` and `scalegate crds remove`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli.options import As, AsGroup, Context, Kubeconfig

if TYPE_CHECKING:
    from scalegate.kube.crd_patches import Patch

command = typer.Typer(help="Add optional fields to KubeRay's CRD, or remove them.", no_args_is_help=True)


class PatchName(StrEnum):
    SCALE_GATE = "scale-gate"
    IDLE_TERMINATION = "idle-termination"


Names = Annotated[
    list[PatchName] | None,
    typer.Argument(metavar="PATCH", help="scale-gate or idle-termination. Default: both."),
]


def _chosen(names: list[PatchName] | None) -> list["Patch"]:
    from scalegate.kube.crd_patches import PATCHES

    return [patch for patch in PATCHES if not names or patch.name in names]


@command.command()
def apply(
    names: Names = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Add scaleGate as strings (before KubeRay 1.8 only) and idleTerminationSeconds."""
    from scalegate.kube.client import Client
    from scalegate.kube.crd_patches import apply_patches

    apply_patches(Client(kubeconfig, context, as_user=as_user, as_groups=as_groups), _chosen(names), print)


@command.command()
def remove(
    names: Names = None,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Take the fields off the CRD and the stored clusters. Run it before upgrading to KubeRay 1.8."""
    from scalegate.kube.client import Client
    from scalegate.kube.crd_patches import remove_patches

    remove_patches(Client(kubeconfig, context, as_user=as_user, as_groups=as_groups), _chosen(names), print)
