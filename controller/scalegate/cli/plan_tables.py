"""A plan for one cluster, and its sweep, as tables."""

from collections.abc import Sequence
from enum import StrEnum
from typing import TYPE_CHECKING

from scalegate.cli import output as out
from scalegate.explain.wording import listed, plain

if TYPE_CHECKING:
    from scalegate.explain.plan.outcome import GroupPlan, Plan
    from scalegate.explain.plan.quota_patches import QuotaChanges

Points = list[tuple[str, "Plan"]]


class Format(StrEnum):
    TABLE = "table"
    WIDE = "wide"
    JSON = "json"
    YAML = "yaml"
    CSV = "csv"


def print_plan(plan: "Plan", output: Format) -> None:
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
    out.print_paragraph([*(line for each in plan.groups for line in each.sentences()), *plan.notes])


def print_sweep(figure: str, points: Points, output: Format) -> None:
    first = points[0][1]
    results = [{"value": value, **plan.to_json()} for value, plan in points]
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
    print_swept_notes([(value, plan.notes) for value, plan in points])


def print_swept_notes(notes: Sequence[tuple[str, Sequence[str]]]) -> None:
    """By value of the sweep. A note that holds at some values only says which."""
    found: dict[str, list[str]] = {}
    for value, each in notes:
        for note in dict.fromkeys(each):
            found.setdefault(note, []).append(value)
    out.print_paragraph(n if len(at) == len(notes) else f"At {listed(at)}: {n}" for n, at in found.items())


def print_changes(changes: "QuotaChanges") -> None:
    out.print_paragraph(changes.notes)
    if changes.rows:
        out.say()
        out.print_table([("QUOTA", "BEFORE", "AFTER"), *changes.rows])
    if changes.commands:
        out.print_paragraph(["To make these changes, edit the manifests, or run:"])
        out.say("\n".join(map(plain, changes.commands)))
