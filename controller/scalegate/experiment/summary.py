"""The result as two tables of text, for the terminal and the report."""

from scalegate.experiment.measures import telling_slots
from scalegate.experiment.result import ClusterState, Excess, Measures, Outcome, Result, Slot
from scalegate.model.quantity import NANO, format_amount, to_units

Table = list[list[str]]  # the first row is the heading


def workers(cluster: ClusterState) -> str:
    if cluster.state != "running":
        return cluster.state
    return " ".join(f"{name}={group.running}" for name, group in cluster.groups.items()) or "running"


def ending(outcome: Outcome, name: str) -> str:
    cluster = outcome.clusters[name]
    waiting = f", {cluster.waiting} waiting" if cluster.waiting else ""
    preempted = ", preempted" if name in (outcome.preemptions or {}) else ""
    return f"{workers(cluster)}{waiting}{preempted}{'' if outcome.settled else ', unsettled'}"


def endings(result: Result) -> Table:
    """Where each step ended."""
    rows = [["Step", "Cluster", *(variant.name for variant in result.variants)]]
    for index, step in enumerate(result.steps):
        for name in result.priorities:
            rows.append([step.name, name, *(ending(each.outcomes[index], name) for each in result.variants)])
    return rows


def slot_name(slot: Slot) -> str:
    return f"{slot.resource} of {slot.queue}/{slot.flavor}"


def seconds(value: float | None) -> str:
    return "not reached" if value is None else f"{value:.1f} s"


def _unused(measures: Measures, slot: Slot) -> str:
    found = next((each for each in measures.unused_quota if each.key == slot.key), None)
    return f"{found.unused_seconds / found.nominal_seconds:.0%}" if found and found.nominal_seconds else "-"


def comparison(result: Result) -> Table:
    every = [variant.measures for variant in result.variants]
    return [
        ["Measure", *(variant.name for variant in result.variants)],
        ["Time to capacity", *(seconds(each.time_to_capacity) for each in every)],
        ["Work-seconds spent waiting", *(f"{each.waiting_seconds:,.0f}" for each in every)],
        ["Replica-seconds in all", *(f"{each.replica_seconds:,.0f}" for each in every)],
        ["Replica-seconds on fallback", *(f"{each.fallback_replica_seconds:,.0f}" for each in every)],
        ["Preemptions", *("-" if each.preemptions is None else str(each.preemptions) for each in every)],
        *(
            [f"Unused {slot_name(slot)}", *(_unused(each, slot) for each in every)]
            for slot in telling_slots(result)
        ),
    ]


def excesses(result: Result) -> list[str]:
    """A sentence for each quota that was exceeded, and then how that can be."""
    lines = [
        f"In variant {variant.name}, usage exceeds the quota for {seconds(each.seconds)}: {_excess(each)}."
        for variant in result.variants
        for each in variant.measures.excess
    ]
    causes = (
        "Kueue stops nothing when a quota is lowered, and it can admit too much when elastic clusters "
        "of one cohort grow at the same moment."
    )
    return [*lines, causes] if lines else []


def _excess(excess: Excess) -> str:
    amount = format_amount(excess.resource, round(excess.most * to_units(excess.resource, NANO)))
    return (
        f"{excess.queue} holds up to {amount} more {excess.resource} of flavor {excess.flavor} "
        "than it may own or borrow"
    )
