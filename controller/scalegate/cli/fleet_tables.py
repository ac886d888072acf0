"""A plan for the fleet, and its sweep, as tables."""

from collections import Counter
from collections.abc import Iterator, Sequence

from scalegate.cli import output as out
from scalegate.cli.plan_tables import Format, print_swept_notes
from scalegate.explain.plan.fleet_outcome import (
    FALLBACK,
    PREFERRED,
    WAITING,
    ClusterPlan,
    FleetPlan,
    Preemption,
    QueuePlan,
)
from scalegate.explain.plan.fleet_sweep import FleetSweep
from scalegate.explain.plan.moves import is_accelerator
from scalegate.explain.plan.outcome import GroupPlan
from scalegate.explain.wording import counted, listed
from scalegate.model.quantity import format_amount
from scalegate.model.queues import Slot

_GROUP_COLUMNS = ["CLUSTER", "GROUP", "CLUSTERQUEUE", "BEFORE", "WANTED", "AFTER", "WAITING", "STATE"]
_STATES = PREFERRED, FALLBACK, WAITING


def print_fleet(plan: FleetPlan, output: Format) -> None:
    everything, preemptions = output is not Format.TABLE, plan.preemptions()
    preempted = {each.first.owner for each in preemptions}
    groups = [row for c in plan.clusters for row in _group_rows(c, c.title in preempted, everything)]
    if output is Format.CSV:
        out.print_csv([[each.lower() for each in _GROUP_COLUMNS], *groups])
        return
    short = {
        (g.queue, s.flavor, s.resource) for c in plan.clusters for g in c.plan.groups for s in g.shortages
    }
    if queues := [row for each in plan.queues for row in _queue_rows(each, short, everything)]:
        out.print_table([["CLUSTERQUEUE", "FLAVOR", "RESOURCE", "QUOTA", "USED", "ABOVE QUOTA"], *queues])
        out.say()
    out.print_table([_GROUP_COLUMNS, *groups])
    out.say()
    if preemptions:
        out.print_table(
            [["PREEMPTED", "LOSES", "CLUSTERQUEUE", "BY", "FREES"], *map(_preemption_row, preemptions)]
        )
    else:
        out.say("Nobody is preempted.")
    about: dict[str, list[str]] = {}
    for cluster in plan.clusters:
        if everything or cluster.needs_a_word:
            for sentence in dict.fromkeys(cluster.sentences()):
                about.setdefault(sentence, []).append(cluster.title)
    out.print_paragraph([*(f"{listed(titles)}: {each}" for each, titles in about.items()), *plan.notes()])


def _queue_rows(queue: QueuePlan, short: set[tuple[str, str, str]], everything: bool) -> Iterator[out.Row]:
    """Of each flavor its GPUs, or else its CPU, and whatever else falls short or is overdrawn."""
    present = [slot for slot, sides in queue.accounts.items() if any(a.nominal or a.used for a in sides)]
    leading = _leading(present) or list(queue.accounts)[:1]
    for slot, (before, after) in queue.accounts.items():
        if everything or slot in leading or (queue.name, *slot) in short or after.overdrawn:
            pairs = (before.nominal, after.nominal), (before.used, after.used), (before.above, after.above)
            yield queue.name, *slot, *(_change(slot[1], *pair) for pair in pairs)


def _leading(slots: Sequence[Slot]) -> list[Slot]:
    with_gpus = {flavor for flavor, resource in slots if is_accelerator(resource)}
    scarce = [slot for slot in slots if is_accelerator(slot[1])]
    return scarce + [slot for slot in slots if slot[1] == "cpu" and slot[0] not in with_gpus]


def _change(resource: str, before: int, after: int) -> str:
    return " -> ".join(format_amount(resource, each) for each in dict.fromkeys((before, after)))


def _group_rows(cluster: ClusterPlan, preempted: bool, everything: bool) -> Iterator[out.Row]:
    plan = cluster.plan

    def row(each: GroupPlan) -> out.Row:
        states = {"preempted": preempted, "not running": not plan.starts, "gated": each.gated and plan.starts}
        state = ", ".join(name for name, holds in states.items() if holds)
        counts = cluster.before[each.group.name], each.wanted, each.final, each.waiting
        return cluster.title, each.group.name, each.queue, *counts, state

    in_use = [g for g in plan.groups if everything or g.wanted or g.final or cluster.before[g.group.name]]
    yield from map(row, in_use or plan.groups[:1])
    if not plan.groups:
        yield cluster.title, "", "", 0, 0, 0, 0, "preempted" * preempted or "not running" * (not plan.starts)


def _preemption_row(each: Preemption) -> out.Row:
    first, frees = each.first, each.frees
    pods = first.cluster_uid and not first.whole_cluster
    amounts = (f"{format_amount(r, frees[f, r])} {r} of {f}" for f, r in _leading(list(frees)) or frees)
    return (
        first.owner,
        counted(len(each.victims), "pod") if pods else "all",
        first.queue,
        first.by,
        listed(amounts),
    )


def print_fleet_sweep(title: str, values: Sequence[str], sweep: FleetSweep, output: Format) -> None:
    figure, plans = sweep.figures[0], sweep.plans
    accounts = {queue: sweep.accounts(queue) for queue in sweep.queues}
    totals = [Counter[str]() for _ in plans]
    for total, plan in zip(totals, plans, strict=True):
        for (_, state), count in plan.replicas().items():
            total[state] += count
    preempted = [list(dict.fromkeys(each.owner for each in plan.victims)) for plan in plans]
    columns: dict[str, Sequence[object]] = {title: values}
    if output is Format.CSV:
        for queue, each in accounts.items():
            columns[f"{queue}.nominalQuota"] = [figure.text(account.nominal) for account in each]
            columns[f"{queue}.used"] = [figure.text(account.used) for account in each]
        columns |= {state: [total[state] for total in totals] for state in _STATES}
        columns["preempted"] = ["; ".join(each) for each in preempted]
        columns |= _group_columns(plans)
        out.print_csv([list(columns), *zip(*columns.values(), strict=True)])
        return
    for queue, each in accounts.items():
        columns[queue] = [
            f"{figure.text(account.used)} of {figure.text(account.nominal)}" for account in each
        ]
    columns |= {state.upper(): [total[state] for total in totals] for state in _STATES}
    columns["PREEMPTED"] = [listed(each, len(each) if output is Format.WIDE else 3) for each in preempted]
    out.print_text(f"Each queue's use of {figure.flavor}/{figure.resource}, and the replicas of all clusters")
    out.print_table([list(columns), *zip(*columns.values(), strict=True)])
    print_swept_notes([(value, plan.notes()) for value, plan in zip(values, plans, strict=True)])


def _group_columns(plans: Sequence[FleetPlan]) -> dict[str, list[int | None]]:
    """A cluster of another namespace is in a plan only at the values at which it changes."""
    columns: dict[str, list[int | None]] = {}
    for index, plan in enumerate(plans):
        for cluster in plan.clusters:
            for each in cluster.plan.groups:
                for key, count in ("afterFallback", each.final), ("waiting", each.waiting):
                    name = f"{cluster.title}/{each.group.name}.{key}"
                    columns.setdefault(name, [None] * len(plans))[index] = count
    return columns
