"""`scalegate experiment`."""

import contextlib
import importlib.util
import os
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli.files import FILES
from scalegate.cli.options import As, AsGroup
from scalegate.cli.output import print_table, print_text, say, tell
from scalegate.cli.signals import interrupt_on_signals
from scalegate.errors import UserError
from scalegate.explain.wording import plain

if TYPE_CHECKING:
    from scalegate.experiment.result import Result
    from scalegate.experiment.timeline import Experiment


def command(
    scenario: Annotated[str, typer.Argument(metavar="SCENARIO", help="The file, or - for standard input.")],
    files: Annotated[list[str] | None, FILES] = None,
    sandbox: Annotated[
        Path | None, typer.Option(metavar="FOLDER", help="Play in the running sandbox with this folder.")
    ] = None,
    # No twin in the environment: a real cluster must be asked for by name.
    context: Annotated[
        str | None, typer.Option(metavar="NAME", help="Play in scratch namespaces of this context.")
    ] = None,
    kubeconfig: Annotated[Path | None, typer.Option(help="The kubeconfig file that has --context.")] = None,
    out: Annotated[Path, typer.Option(metavar="FOLDER", help="Where result.json and report.html go.")] = Path(
        "experiment"
    ),
    check: Annotated[bool, typer.Option("--check", help="Only check the files, and list the steps.")] = False,
    as_user: As = None,
    as_groups: AsGroup = None,
) -> None:
    """Play a scenario against a real Kueue.

    By default it starts a sandbox for that. -f takes the place of the scenario's own manifests.
    """
    from scalegate.experiment import describing, summary, timeline
    from scalegate.experiment.report import render

    if sandbox and context:
        raise UserError("--sandbox and --context both say where to play; pass one of them")
    if (kubeconfig or context is not None) and not context:
        raise UserError("name the cluster with --context NAME; the current context is never assumed")
    experiment = timeline.load(scenario, files or ())
    for note in experiment.inputs.notes:
        tell(f"note: {note}")
    if check:
        say("\n".join(map(plain, describing.outline(experiment))))
        return
    if importlib.util.find_spec("ray") is None:
        raise UserError(
            "an experiment runs Ray's own scheduler; install it with: pip install 'scalegate[demo]'"
        )
    _check_writable(out)
    try:
        result = _play(experiment, sandbox, kubeconfig, context, as_user, as_groups)
    except KeyboardInterrupt:
        tell("Interrupted. Everything that the experiment created is deleted.")
        raise typer.Exit(130) from None
    print_table(summary.endings(result))
    say()
    print_table(summary.comparison(result))
    for line in summary.excesses(result):
        say()
        print_text(line)
    try:
        (out / "result.json").write_text(result.to_json(), encoding="utf-8")
        (out / "report.html").write_text(render(result), encoding="utf-8")
    except OSError as error:
        raise UserError(f"cannot write {error.filename}: {error.strerror}; choose another --out") from None
    tell(f"Wrote {out / 'report.html'} and {out / 'result.json'}")


def _check_writable(folder: Path) -> None:
    """Before the run, whose result would be lost."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise UserError(f"cannot write in {folder}: {error.strerror}; choose another --out") from None


def _play(
    experiment: "Experiment",
    sandbox: Path | None,
    kubeconfig: Path | None,
    context: str | None,
    as_user: str | None,
    as_groups: list[str] | None,
) -> "Result":
    from scalegate.experiment.progress import TerminalProgress
    from scalegate.experiment.runner import play
    from scalegate.sandbox.cluster import Sandbox

    interrupt_on_signals()
    with TerminalProgress() as progress, contextlib.ExitStack() as stack:
        if context:
            kubeconfig = kubeconfig or Path(os.environ.get("KUBECONFIG") or Path.home() / ".kube/config")
        elif sandbox:
            kubeconfig = Sandbox(sandbox).kubeconfig
        else:
            progress.say("Starting a sandbox")
            kubeconfig = stack.enter_context(Sandbox.up()).kubeconfig
        return play(experiment, kubeconfig, context, progress, as_user, as_groups)
