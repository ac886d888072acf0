"""Where the commands that explain get their objects."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli.output import tell

if TYPE_CHECKING:
    from scalegate.explain.inputs.snapshot import Entry, Snapshot
    from scalegate.kube.client import Client
    from scalegate.model.cost_rules import KueueConfig

Name = Annotated[
    str | None,
    typer.Argument(
        metavar="NAME", help="A RayCluster, RayJob or RayService. Not needed if there is only one."
    ),
]
KueueConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--kueue-config",
        envvar="SCALEGATE_KUEUE_CONFIG",
        metavar="FILE",
        help="Kueue's Configuration, or its ConfigMap.",
    ),
]


class Source:
    """Files if any are given, or else the cluster. Files need no kubeconfig, nor the slow client library."""

    def __init__(
        self,
        files: list[str] | None,
        namespace: str | None,
        all_namespaces: bool,
        kubeconfig: Path | None,
        context: str | None,
        as_user: str | None = None,
        as_groups: list[str] | None = None,
        name: str | None = None,
    ) -> None:
        """`name` is the cluster that the user asks about, which may say its namespace."""
        self._files = files or []
        self.client: Client | None = None
        if not files:
            from scalegate.explain.inputs.names import namespace_in
            from scalegate.kube import client

            self.client = client.Client(kubeconfig, context, as_user=as_user, as_groups=as_groups)
            namespace = namespace or namespace_in(name) or self.client.login.namespace
        self.namespace = None if all_namespaces else namespace

    def __str__(self) -> str:
        if not self.client:
            return "the input"
        return f"namespace {self.namespace}" if self.namespace else "any namespace"

    def read(
        self, *, quota: bool = True, neighbours: bool = False, config: "KueueConfig | None" = None
    ) -> "Snapshot":
        from scalegate.explain.inputs.snapshot import from_files

        if not self.client:
            return from_files(self._files, self.namespace, config)
        from scalegate.explain.inputs.live import EVERYTHING, STANDING, from_cluster

        wanted = EVERYTHING if quota else STANDING
        return from_cluster(self.client, self.namespace, wanted, neighbours=neighbours, config=config)


def kueue_config_in(path: Path | None) -> "KueueConfig | None":
    from scalegate.manifests.kueue_config import read_kueue_config

    return read_kueue_config(path) if path else None


def warn_of(bad: Iterable[tuple["Entry", Exception]]) -> None:
    for entry, error in bad:
        tell(f"warning: left out {entry}: {error}")
