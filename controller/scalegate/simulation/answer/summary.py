"""The result as tables of text, for the terminal and the report. A cell may have several lines."""

from collections.abc import Callable, Iterator, Sequence

from scalegate.contract.times import format_duration
from scalegate.experiment.summary import Table, workers
from scalegate.model.queues import Slot
from scalegate.simulation.answer.ranking import headline_slots, leading_slots, total
from scalegate.simulation.answer.resources import short_name
from scalegate.simulation.answer.result import Figures, Result

_WAITS = {"mean": "Wait, mean", "p50": "Wait, median", "p95": "Wait, 95th percentile", "max": "Wait, longest"}


def period(result: Result) -> str:
    start = f" from {result.started_at}" if result.started_at else ""
    return (
        f"{format_duration(result.seconds)}{start} in simulated time. "
        f"A pod takes {format_duration(result.pod_start_seconds)} to start."
    )


def comparison(result: Result) -> Table:
    return [["Measure", *(each.name for each in result.variants)], *_measures(result)]


def _measures(result: Result) -> Iterator[list[str]]:
    every, slots = result.variants, headline_slots(result)
    for flavor, resource in slots:
        hours = (amount(each.resource_hours[flavor][resource]) for each in every)
        yield [f"{short_name(resource)}-hours on {flavor}", *hours]
    for slot in slots:
        yield [f"Unused {short_name(slot[1])} quota of {slot[0]}", *(_unused(each, slot) for each in every)]
    if all(resource != "cpu" for _, resource in slots):
        yield ["CPU-hours in all", *(amount(total(each.resource_hours, "cpu")) for each in every)]
    for field, label in _WAITS.items():
        yield [label, *(_wait(each, field) for each in every)]
    if any(each.never_ran for each in every):
        yield ["Items that never ran", *(f"{each.never_ran:,} of {each.items:,}" for each in every)]
    yield ["Preemptions", *(f"{each.preemptions:,}" for each in every)]
    if any(each.returns for each in every):
        yield ["Workers moved back", *(f"{each.returns:,}" for each in every)]
    if any(each.idle_endings for each in every):
        yield ["Idle clusters ended", *(f"{each.idle_endings:,}" for each in every)]
    if (base := every[0].cost) is not None:
        yield [_cost_label(result), *(_cost(each.cost, base) for each in every)]
    if any(each.unused_cost for each in every):
        yield ["Of that, for unused quota", *(_cost(each.unused_cost) for each in every)]


def by_queue(result: Result, names: Sequence[str]) -> Table:
    return _breakdown(
        result, "Queue", {name: [each.queues[name] for each in result.variants] for name in names}
    )


def by_flavor(result: Result, names: Sequence[str]) -> Table:
    return _breakdown(
        result, "Flavor", {name: [each.flavors[name] for each in result.variants] for name in names}
    )


def _breakdown(result: Result, kind: str, parts: dict[str, list[Figures]]) -> Table:
    heading = [kind, "Variant", "Used", "Unused quota", "Mean wait", "95% wait", "Preemptions"]
    starved, priced = any(each.never_ran for each in result.variants), result.variants[0].cost is not None
    rows = [heading + ["Never ran"] * starved + [_cost_label(result)] * priced]
    for name, every in parts.items():
        slots = leading_slots(every)
        if not slots and not any(each.items for each in every):
            continue
        for variant, own in zip(result.variants, every, strict=True):
            used, unused = (_lines(own, slots, text, kind == "Queue") for text in (_used, _unused))
            row = [
                name,
                variant.name,
                used,
                unused,
                _wait(own, "mean"),
                _wait(own, "p95"),
                f"{own.preemptions:,}",
            ]
            rows.append(row + [f"{own.never_ran:,}"] * starved + [_cost(own.cost, every[0].cost)] * priced)
    return rows


def _lines(own: Figures, slots: Sequence[Slot], text: Callable[[Figures, Slot], str], named: bool) -> str:
    return "\n".join(f"{slot[0]}: " * named + text(own, slot) for slot in slots)


def endings(result: Result) -> Table:
    """Where each step of a scenario ended."""
    rows = [["Step", "Cluster", *(each.name for each in result.variants)]]
    for outcomes in zip(*(each.outcomes for each in result.variants), strict=True):
        for name in outcomes[0].clusters:
            states = (each.clusters[name] for each in outcomes)
            cells = (workers(each) + f", {each.waiting} waiting" * bool(each.waiting) for each in states)
            rows.append([outcomes[0].name, name, *cells])
    return rows


def amount(value: float) -> str:
    """Small amounts keep two decimals, so that a short trace does not read as nothing."""
    return f"{value:,.0f}" if value >= 100 or not value else f"{value:.2f}" if value >= 0.01 else "<0.01"


def _used(figures: Figures, slot: Slot) -> str:
    return f"{amount(figures.resource_hours[slot[0]][slot[1]])} {short_name(slot[1])}-hours"


def _unused(figures: Figures, slot: Slot) -> str:
    unused, quota = (hours[slot[0]][slot[1]] for hours in (figures.unused_hours, figures.quota_hours))
    if not quota:
        return "no quota"
    return ">99%" if 0.99 < unused / quota < 1 else f"{unused / quota:.0%}"


def _wait(figures: Figures, field: str) -> str:
    if not figures.items:
        return "-"
    return "\u2265 " * bool(figures.never_ran) + format_duration(getattr(figures.wait_seconds, field))


def _cost_label(result: Result) -> str:
    return f"Cost in {result.currency}" if result.currency else "Cost"


def _cost(cost: float | None, base: float | None = None) -> str:
    if cost is None:
        return "no price"
    return amount(cost) + (f" ({cost / base - 1:+.1%})" if base and cost != base else "")
