"""`scalegate simulate`."""

import itertools
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli import output as out
from scalegate.cli.files import FILES
from scalegate.cli.options import duration
from scalegate.cli.sources import KueueConfigFile, kueue_config_in

if TYPE_CHECKING:
    from scalegate.simulation.answer.result import Result

_MOST_NAMES = 10  # of flavors or queues in a table, unless it is wide


def command(
    scenario: Annotated[
        str | None,
        typer.Argument(metavar="[SCENARIO]", help="A scenario file, whose steps and variants are played."),
    ] = None,
    files: Annotated[list[str] | None, FILES] = None,
    trace: Annotated[
        str | None,
        typer.Option(
            metavar="FILE",
            help="The load: a CSV with the columns submitted, duration, cluster and count, and one for each "
            "resource, such as CPU and GPU.",
        ),
    ] = None,
    settings: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="QUOTA=AMOUNT",
            help="Add a variant with another quota, as in team-a/reserved/cpu=8, or =+8 for 8 more. "
            "Repeatable: all changes make one variant.",
        ),
    ] = None,
    moves: Annotated[
        list[str] | None,
        typer.Option(
            "--move",
            metavar="FROM:TO=N",
            help="Like --set, but moves N GPUs with their CPU and memory to another ClusterQueue. "
            "Write FROM:TO/FLAVOR=N where several flavors have GPUs.",
        ),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="QUOTA=RANGE", help="Add a variant for each value of a quota or move: 0..16:4 or 2,4,16."
        ),
    ] = None,
    compare_stock: Annotated[
        bool, typer.Option("--compare-stock", help="Add a variant without scalegate.")
    ] = False,
    prices: Annotated[
        str | None, typer.Option(metavar="FILE", help="YAML with the price of an hour of each flavor.")
    ] = None,
    pod_start: Annotated[
        float | None,
        typer.Option(
            parser=duration,
            metavar="DURATION",
            help="How long a pod takes to start. Default: 30s for a trace, 1s for steps.",
        ),
    ] = None,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Also write a report with plots over time.")
    ] = None,
    output: out.Output = out.Format.TABLE,
    kueue_config: KueueConfigFile = None,
    namespace: Annotated[
        str | None, typer.Option("--namespace", "-n", help="The namespace of objects that name none.")
    ] = None,
) -> None:
    """Replay a load under another quota, in simulated time.

    It plays a trace or a scenario, and shows the waits, resource-hours and cost. It needs no cluster or Ray.
    """
    from scalegate.cli.progress import ReplayProgress
    from scalegate.simulation.answer.answering import answer
    from scalegate.simulation.answer.report import check_writable, write_report
    from scalegate.simulation.question.asking import ask
    from scalegate.simulation.question.variants import Changes

    if report:
        check_writable(report)
    question = ask(
        files or (),
        trace=trace,
        scenario=scenario,
        changes=Changes(
            settings=settings or (), moves=moves or (), sweeps=sweep or (), compare_stock=compare_stock
        ),
        prices=prices,
        pod_start=pod_start,
        namespace=namespace,
        config=kueue_config_in(kueue_config),
    )
    for note in question.notes:
        out.tell(f"note: {note}")
    with ReplayProgress() as progress:
        found = answer(question, progress)
    for note in found.result.notes:
        if note not in question.notes:
            out.tell(f"note: {note}")
    if out.print_data(output, found.result.to_json()):
        for warning in found.result.warnings:
            out.tell(f"warning: {warning}")
    else:
        _print(found.result, wide=output is out.Format.WIDE)
    if report:
        write_report(found, report)
        out.tell(f"Wrote {report}")


def _print(result: "Result", wide: bool) -> None:
    from scalegate.simulation.answer import ranking, summary

    out.print_text(summary.period(result))
    for variant in result.variants:
        for change in variant.changes:
            out.print_text(f"Variant {variant.name}, {change}")
    _print_table(summary.endings(result))
    _print_table(summary.comparison(result))
    for nouns, names, table in (
        ("flavors", ranking.ranked_flavors(result), summary.by_flavor),
        ("queues", ranking.ranked_queues(result), summary.by_queue),
    ):
        shown = names if wide else names[:_MOST_NAMES]
        _print_table(table(result, shown))
        if len(shown) < len(names):
            out.say(f"These are {len(shown)} of {len(names)} {nouns}; -o wide shows all.")
    for warning in result.warnings:
        out.say()
        out.print_text(warning)


def _print_table(rows: list[list[str]]) -> None:
    """A cell with several lines continues below, with blanks beside it."""
    if rows[1:]:
        out.say()
        split = ([cell.split("\n") for cell in row] for row in rows)
        out.print_table(line for row in split for line in itertools.zip_longest(*row, fillvalue=" "))
