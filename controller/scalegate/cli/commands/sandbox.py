"""`scalegate sandbox`: a local cluster for people who have none."""

import contextlib
import shlex
import sys
import time
from pathlib import Path
from typing import Annotated

import typer

from scalegate.cli.signals import interrupt_on_signals
from scalegate.sandbox import programs
from scalegate.sandbox.cache import cache_dir
from scalegate.sandbox.cluster import Sandbox, prepare
from scalegate.sandbox.settings import Settings, parse_feature_gates

command = typer.Typer(no_args_is_help=True, help="Run Kubernetes, Kueue and KubeRay as local processes.")

Kueue = Annotated[str, typer.Option(metavar="VERSION", help="The version of Kueue.")]
KubeRay = Annotated[str, typer.Option(metavar="VERSION", help="The version of KubeRay.")]


@command.command()
def up(
    kueue: Kueue = programs.KUEUE,
    kuberay: KubeRay = programs.KUBERAY,
    kueue_gates: Annotated[str, typer.Option(metavar="A=true,...", help="Kueue's feature gates.")] = "",
    ray_python: Annotated[
        Path | None, typer.Option(help="The Python whose Ray the pods run. Default: this one.")
    ] = None,
) -> None:
    """Hold a sandbox in the foreground, until Ctrl-C."""
    python = str(ray_python.absolute()) if ray_python else sys.executable
    settings = Settings(kueue, kuberay, parse_feature_gates(kueue_gates), ray_python=python)
    interrupt_on_signals()
    print("Starting the sandbox", file=sys.stderr)
    with Sandbox.up(settings) as sandbox, contextlib.suppress(KeyboardInterrupt):
        print(f"export KUBECONFIG={shlex.quote(str(sandbox.kubeconfig))}")
        tools = ":".join(str(programs.tool(name).parent) for name in ("kubectl", "helm"))
        print(f'export PATH={shlex.quote(tools)}:"$PATH"')
        print(f"export SCALEGATE_TEST_SANDBOX={shlex.quote(str(sandbox.directory))}", flush=True)
        print("The sandbox is up. Paste those lines into another shell; Ctrl-C ends it.", file=sys.stderr)
        while True:
            time.sleep(5)
            Sandbox(sandbox.directory)  # says so if it has died


@command.command("prepare")
def fill_cache(kueue: Kueue = programs.KUEUE, kuberay: KubeRay = programs.KUBERAY) -> None:
    """Fetch and build the sandbox's programs, and start nothing."""
    prepare(Settings(kueue, kuberay))
    print(f"The sandbox's programs are in {cache_dir()}")
