"""Where the commands that explain get their objects."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli.output import tell

if TYPE_CHECKING:
    from scalegate.explain.snapshot import Entry
    from scalegate.model.defaults import KueueConfig

KueueConfigFile = Annotated[
    Path | None,
    typer.Option(
        "--kueue-config",
        envvar="SCALEGATE_KUEUE_CONFIG",
        metavar="FILE",
        help="Kueue's Configuration, or its ConfigMap.",
    ),
]


def kueue_config_in(path: Path | None) -> "KueueConfig | None":
    from scalegate.manifests.kueue_config import read_kueue_config

    return read_kueue_config(path) if path else None


def warn_of(bad: Iterable[tuple["Entry", Exception]]) -> None:
    for entry, error in bad:
        tell(f"warning: left out {entry}: {error}")
