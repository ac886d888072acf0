"""The result as one HTML page."""

from collections.abc import Callable, Sequence

from scalegate.charts.page import Cell, Panels, Table, render_page
from scalegate.charts.svg import Chart, Series, colour, time_marks
from scalegate.contract.times import format_duration
from scalegate.experiment import summary
from scalegate.experiment.measures import telling_slots
from scalegate.experiment.result import ClusterState, Outcome, Result, Slot, VariantRecord


def render(result: Result) -> str:
    return render_page(
        "experiment/report.jinja",
        title=result.title,
        result=result,
        duration=format_duration(result.seconds),
        comparison=_comparison(result),
        excesses=summary.excesses(result),
        replicas=[_replicas(result, name) for name in result.priorities],
        quota=[_quota(result, slot) for slot in telling_slots(result)],
        waiting=_waiting(result),
        steps=_steps(result),
        versions=", ".join(f"{name} {version}" for name, version in result.versions.items()),
        timers=", ".join(f"{name} {seconds:g}s" for name, seconds in result.timers.items()),
    )


def _heading(result: Result, first: str) -> list[Cell]:
    return [Cell(first), *(Cell(each.name, each.changes) for each in result.variants)]


def _comparison(result: Result) -> Table:
    rows = (
        [Cell(text, style="bad" if text == summary.seconds(None) else "") for text in row]
        for row in summary.comparison(result)[1:]
    )
    return [_heading(result, "Measure"), *rows]


def _steps(result: Result) -> Table:
    def cell(outcome: Outcome) -> Cell:
        text = "\n".join(f"{name}: {summary.ending(outcome, name)}" for name in result.priorities)
        if (seconds := outcome.time_to_capacity) is None:
            return Cell(text, ["capacity not reached"], "bad")
        return Cell(text, [f"capacity after {summary.seconds(seconds)}"] if seconds else [])

    rows = (
        [Cell(f"{n + 1}. {step.name}", step.changes), *(cell(each.outcomes[n]) for each in result.variants)]
        for n, step in enumerate(result.steps)
    )
    return [_heading(result, "Step"), *rows]


def _panels(
    result: Result, heading: str, legend: Sequence[tuple[str, str]], draw: Callable[[VariantRecord], str]
) -> Panels:
    return Panels(heading, legend, [(each.name, draw(each)) for each in result.variants])


def _chart(result: Result, variant: VariantRecord, most: float, height: int) -> Chart:
    end = result.steps[-1].end or 1
    bands = ((step.start, step.end, step.name) for step in result.steps)
    return Chart([*(sample.at for sample in variant.samples), end], most, height, time_marks(end), bands)


def _replicas(result: Result, name: str) -> Panels:
    ranks = result.priorities[name]
    styles = {group: colour(n) for n, group in enumerate(sorted(ranks, key=lambda each: -ranks[each]))}

    def states(variant: VariantRecord) -> list[ClusterState]:
        return [sample.clusters[name] for sample in variant.samples]

    every = [state for variant in result.variants for state in states(variant)]
    most = max(
        sum(each.running + each.queued + each.unschedulable for each in state.groups.values())
        for state in every
    )
    gated = [group for group in styles if any(state.groups[group].allow is not None for state in every)]
    stock_out = any(each.unschedulable for state in every for each in state.groups.values())

    def draw(variant: VariantRecord) -> str:
        chart, own = _chart(result, variant, most, 140), states(variant)
        for group, style in styles.items():
            chart.area(Series(group, style, [state.groups[group].running for state in own]))
        queued = [sum(each.queued for each in state.groups.values()) for state in own]
        chart.area(Series("held back by Kueue", "queued", queued))
        if stock_out:
            stuck = [sum(each.unschedulable for each in state.groups.values()) for state in own]
            chart.area(Series("admitted, with no node", "waiting", stuck))
        for group in gated:
            style, allowances = styles[group], [state.groups[group].allow for state in own]
            chart.lane(f"gate {style}", ["" if n is None else f"{group} \u2264 {n}" for n in allowances])
        if any(state.state != "running" for state in every):
            chart.lane("state", ["" if state.state == "running" else state.state for state in own])
        return chart.svg(f"Replicas of {name} in variant {variant.name}")

    entries = [(f"{group}, priority {ranks[group]}", style) for group, style in styles.items()]
    entries.append(("held back by Kueue", "queued"))
    entries += [("admitted, with no node", "waiting")] if stock_out else []
    entries += [("a gate and what it allows", f"gate {styles[each]}") for each in gated[:1]]
    return _panels(result, name if len(result.priorities) > 1 else "", entries, draw)


def _quota(result: Result, slot: Slot) -> Panels:
    every = [q for v in result.variants for sample in v.samples for q in sample.quota if q.key == slot.key]
    most = max(max(each.nominal, each.used) for each in every)
    unit, suffix = (2**30, "Gi") if most >= 2**24 else (1, "")

    def draw(variant: VariantRecord) -> str:
        chart = _chart(result, variant, most / unit, 80)
        own = [next((q for q in sample.quota if q.key == slot.key), None) for sample in variant.samples]
        chart.area(Series("in use", "used", [each.used / unit if each else 0 for each in own]))
        chart.line(Series("nominal quota", "limit", [each.nominal / unit if each else 0 for each in own]))
        if any(each.key == slot.key for each in variant.measures.excess):
            chart.lane("gate waiting", ["more than allowed" if q and q.excess else "" for q in own])
        return chart.svg(f"{summary.slot_name(slot)} in variant {variant.name}", lambda n: f"{n:g}{suffix}")

    borrows = any(each.used > each.nominal for each in every)
    used = "in use; borrowed above the line" if borrows else "in use"
    return _panels(result, summary.slot_name(slot), [(used, "used"), ("nominal quota", "limit")], draw)


def _waiting(result: Result) -> Panels:
    def demand(variant: VariantRecord) -> list[int]:
        return [sum(each.demand for each in sample.clusters.values()) for sample in variant.samples]

    most = max(max(demand(variant)) for variant in result.variants)

    def draw(variant: VariantRecord) -> str:
        chart = _chart(result, variant, most, 80)
        chart.area(Series("waiting", "waiting", [sample.waiting for sample in variant.samples]))
        chart.line(Series("demand", "limit", demand(variant)))
        return chart.svg(f"Waiting work in variant {variant.name}")

    return _panels(result, "", [("actors and bundles that wait", "waiting"), ("demand", "limit")], draw)
