"""`scalegate plan`."""

import time
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from scalegate.cli import output as out
from scalegate.cli.files import FILES
from scalegate.cli.options import AllNamespaces, As, AsGroup, Context, Kubeconfig, Namespace
from scalegate.cli.sources import KueueConfigFile, Name, Source, kueue_config_in, warn_of
from scalegate.errors import UserError
from scalegate.explain.wording import listed

if TYPE_CHECKING:
    from scalegate.explain.inputs.snapshot import Snapshot
    from scalegate.explain.plan.outcome import GroupPlan, Plan

Points = list[tuple[str, "Plan"]]


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"


def command(
    name: Name = None,
    files: Annotated[list[str] | None, FILES] = None,
    replicas: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GROUP=N",
            help="The replicas that Ray wants in all, or with +N so many more. CLUSTER/GROUP=N grows a "
            "neighbour first. Repeatable.",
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
        typer.Option(metavar="QUOTA=RANGE", help="Plan for each value of a quota: 0..8, 0..64:8 or 2,4,16."),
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
) -> None:
    """Show what Kueue would admit, what would be gated and where the rest would go. Changes nothing."""
    from scalegate.explain.inputs.subjects import pick, subjects_in
    from scalegate.explain.plan.planner import make_plan
    from scalegate.explain.plan.quota_changes import parse_setting, parse_sweep
    from scalegate.explain.plan.requests import parse_requests, queues_of, require_readable

    _check_sweep(sweep or [], plot)
    source = Source(files, namespace, all_namespaces, kubeconfig, context, as_user, as_groups, name)
    snapshot = source.read(neighbours=True, config=kueue_config_in(kueue_config))
    _check_rights(snapshot)
    subjects, view = subjects_in(snapshot), snapshot.view()
    target = pick(snapshot, subjects, name, source.namespace)
    require_readable(snapshot, view, target)
    warn_of(snapshot.bad)
    for entry, doubt in snapshot.doubtful:
        out.tell(f"warning: {entry}: {doubt}")
    for problem in target.cluster.problems:
        out.tell(f"warning: {target.entry}: {problem}")

    ours, now = queues_of(view, target), time.time()
    requests = parse_requests(replicas or [], subjects, target)
    settings = [parse_setting(view, ours, text) for text in changes or ()]
    if not sweep:
        _print_plan(make_plan(snapshot, subjects, target, requests, settings, now), output)
        return
    steps = parse_sweep(view, ours, sweep[0])
    points = [
        (
            figure.text(n),
            make_plan(snapshot, subjects, target, requests, [*settings, (figure, n)], now),
        )
        for figure, n in steps
    ]
    if plot:
        _write_plot(plot, str(steps[0][0]), points)
    _print_sweep(str(steps[0][0]), points, output)


def _check_sweep(sweep: list[str], plot: Path | None) -> None:
    if len(sweep) > 1:
        raise UserError("--sweep takes one quota; fix the others with --set")
    if plot and not sweep:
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


def _print_plan(plan: "Plan", output: Format) -> None:
    if out.print_data(output, plan.to_json()):
        return
    header = ["GROUP", "PRIORITY", "RUNNING", "WANTED", "ADMITTED", "GATED", "AFTER FALLBACK"]
    header += ["WAITING", "CLUSTERQUEUE", "FLAVORS"]
    rows = [
        (
            *(each.group.name, each.group.priority, each.running, each.wanted, each.admitted),
            *("yes" if each.gated else "no", each.final, each.waiting, each.queue, ",".join(each.flavors)),
        )
        for each in plan.groups
    ]
    if output is Format.CSV:
        out.print_csv([[each.lower().replace(" ", "_") for each in header], *rows])
        return
    out.print_text(plan.subject.entry.title)
    out.print_table(row[: None if output is Format.WIDE else 7] for row in [header, *rows])
    if lines := [*(line for each in plan.groups for line in each.sentences()), *plan.notes]:
        out.say()
    for line in lines:
        out.print_text(line)


def _print_sweep(figure: str, points: Points, output: Format) -> None:
    first = points[0][1]
    results = [{"value": value, **plan.to_json()} for value, plan in points]
    if out.print_data(output, {"quota": figure, "points": results}):
        return
    if output is Format.CSV:
        keys = ("wanted", "admitted", "afterFallback", "waiting")
        header = [figure, *(f"{each.group.name}.{key}" for each in first.groups for key in keys)]
        rows = (
            [each["value"], *(g[key] for g in each["groups"].values() for key in keys)] for each in results
        )
        out.print_csv([header, *rows])
        return

    def cell(group: "GroupPlan") -> object:
        return f"{group.final} ({group.admitted} admitted)" if output is Format.WIDE else group.final

    out.print_text(f"{first.subject.entry.title}: replicas after fallback")
    lines: list[out.Row] = [[figure, *(each.group.name for each in first.groups), "WAITING", "GATED"]]
    for value, plan in points:
        gated = ",".join(each.group.name for each in plan.groups if each.gated)
        waiting = sum(each.waiting for each in plan.groups)
        lines.append([value, *map(cell, plan.groups), waiting, gated if plan.starts else "the whole cluster"])
    out.print_table(lines)
    if notes := dict.fromkeys(note for _, plan in points for note in plan.notes):
        out.say()
    for note in notes:
        values = [value for value, plan in points if note in plan.notes]
        out.print_text(note if len(values) == len(points) else f"At {listed(values)}: {note}")


def _write_plot(path: Path, figure: str, points: Points) -> None:
    from scalegate.explain.plan.sweep_plot import plot

    try:
        path.write_text(plot(figure, points), "utf-8")
    except OSError as error:
        raise UserError(f"cannot write {path}: {error.strerror}; check the path") from None
    out.tell(f"wrote {path}")
