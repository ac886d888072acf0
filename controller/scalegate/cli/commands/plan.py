"""`scalegate plan`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli import output as out
from scalegate.cli import plan_tables
from scalegate.cli.files import FILES
from scalegate.cli.options import AllNamespaces, As, AsGroup, Context, Kubeconfig, Namespace
from scalegate.cli.plan_tables import Format
from scalegate.cli.sources import KueueConfigFile, Source, kueue_config_in, warn_of
from scalegate.errors import UserError
from scalegate.explain.wording import listed

if TYPE_CHECKING:
    from scalegate.explain.inputs.snapshot import Snapshot
    from scalegate.explain.plan.question import Reply, Sweep


def command(
    name: Annotated[
        str | None,
        typer.Argument(metavar="NAME", help="A RayCluster, RayJob or RayService. Leave it out to plan all."),
    ] = None,
    files: Annotated[list[str] | None, FILES] = None,
    replicas: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GROUP=N",
            help="The replicas that Ray wants in all, or with +N so many more. CLUSTER/GROUP=N is for a "
            "neighbour that grows first, and for a plan of all. Repeatable.",
        ),
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option(
            "--set",
            metavar="QUOTA=AMOUNT",
            help="Change a quota first, as in reserved/cpu=8, or =+8 for 8 more. QUOTA is "
            "[QUEUE/]FLAVOR/RESOURCE or cohort/NAME/FLAVOR/RESOURCE; add .borrowingLimit or .lendingLimit "
            "for a limit. Repeatable.",
        ),
    ] = None,
    sweep: Annotated[
        list[str] | None,
        typer.Option(
            metavar="QUOTA=RANGE",
            help="Plan for each value of a quota: 0..8, 0..64:8 or 2,4,16. Or of a move: FROM:TO=0..8.",
        ),
    ] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE.svg", help="Draw the sweep.")] = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="The form of the answer.")] = Format.TABLE,
    kueue_config: KueueConfigFile = None,
    namespace: Namespace = None,
    all_namespaces: AllNamespaces = False,
    kubeconfig: Kubeconfig = None,
    context: Context = None,
    as_user: As = None,
    as_groups: AsGroup = None,
    move: Annotated[
        list[str] | None,
        typer.Option(
            metavar="FROM:TO=N",
            help="Move N GPUs from one ClusterQueue to another first, with their CPU and memory. Write "
            "FROM:TO/FLAVOR=N if several flavors have GPUs. A range like 0..8 sweeps it. Repeatable.",
        ),
    ] = None,
) -> None:
    """Calculate what another quota or request would do now.

    It shows what Kueue would admit, what would be gated and where the rest would go. It changes nothing.
    """
    from scalegate.explain.plan.moves import is_swept
    from scalegate.explain.plan.question import Question

    moves = [text for text in move or () if not is_swept(text)]
    swept = [(text, "--sweep") for text in sweep or ()]
    swept += [(text, "--move") for text in move or () if is_swept(text)]
    _check_sweep(len(swept), plot)
    source = Source(files, namespace, all_namespaces, kubeconfig, context, as_user, as_groups, name)
    snapshot = source.read(neighbours=True, config=kueue_config_in(kueue_config))
    _check_rights(snapshot)
    question = Question(snapshot, name, source.namespace, replicas or [], changes or [], moves)
    warn_of(snapshot.bad)
    for entry, doubt in snapshot.doubtful:
        out.tell(f"warning: {entry}: {doubt}")
    for warning in question.warnings():
        out.tell(f"warning: {warning}")
    if swept:
        _print_sweep(question.sweep(*swept[0]), output, plot)
    else:
        _print_reply(question.reply(), output, moved=bool(moves))


def _check_sweep(sweeps: int, plot: Path | None) -> None:
    if sweeps > 1:
        raise UserError("--sweep takes one quota or move; fix the others with --set or --move")
    if plot and not sweeps:
        raise UserError("--plot draws a sweep; add one, as in --sweep reserved/cpu=0..8")
    if plot and plot.suffix.lower() != ".svg":
        raise UserError(f"--plot writes SVG; name the file {plot.stem}.svg")


def _check_rights(snapshot: "Snapshot") -> None:
    needed = snapshot.hidden & {"ClusterQueue", "Cohort", "ResourceFlavor", "LocalQueue", "Workload"}
    if needed:
        kinds = listed(f"{kind}s" for kind in sorted(needed))
        raise UserError(f"you may not list {kinds}; ask for that right, or pass a copy of them with -f")
    if "ResourceQuota" in snapshot.hidden:
        out.tell("warning: you may not list ResourceQuotas, so the plan leaves them out")
    if "Workload" in snapshot.partial:
        out.tell("warning: you may not list other namespaces' Workloads, so those that wait are not counted")


def _print_reply(reply: "Reply", output: Format, moved: bool) -> None:
    from scalegate.cli.fleet_tables import print_fleet
    from scalegate.explain.plan.outcome import Plan

    if out.print_data(output, reply.to_json()):
        return
    if isinstance(reply.plan, Plan):
        plan_tables.print_plan(reply.plan, output)
    else:
        print_fleet(reply.plan, output)
    if output is not Format.CSV and (moved or not isinstance(reply.plan, Plan)):
        plan_tables.print_changes(reply.changes)


def _print_sweep(sweep: "Sweep", output: Format, plot: Path | None) -> None:
    from scalegate.cli.fleet_tables import print_fleet_sweep
    from scalegate.explain.plan import sweep_plot
    from scalegate.explain.plan.fleet_outcome import FleetPlan
    from scalegate.explain.plan.fleet_sweep import FleetSweep
    from scalegate.explain.plan.outcome import Plan

    values = [value for value, _ in sweep.points]
    points = [(value, each.plan) for value, each in sweep.points if isinstance(each.plan, Plan)]
    fleet = FleetSweep(
        sweep.figures, [each.plan for _, each in sweep.points if isinstance(each.plan, FleetPlan)]
    )
    if plot and points:
        _write_plot(plot, sweep_plot.plot(sweep.title, points))
    elif plot:
        _write_plot(plot, sweep_plot.stacked("Replicas after fallback", sweep.title, values, fleet.series()))
    if out.print_data(output, sweep.to_json()):
        return
    if points:
        plan_tables.print_sweep(sweep.title, points, output)
    else:
        print_fleet_sweep(sweep.title, values, fleet, output)
    if output is not Format.CSV:
        value, last = sweep.points[-1]
        out.print_paragraph([f"At {value}: {' '.join(last.changes.notes)}"] if last.changes.notes else [])


def _write_plot(path: Path, svg: str) -> None:
    try:
        path.write_text(svg, "utf-8")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; check the path") from None
    out.tell(f"wrote {path}")
