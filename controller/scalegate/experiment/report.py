"""The result as one HTML page, with no script and nothing to fetch."""

from collections.abc import Callable, Iterable, Sequence
from html import escape
from importlib import resources

from scalegate.charts.svg import Chart, Series, colour, stylesheet
from scalegate.contract.times import format_duration
from scalegate.experiment import summary
from scalegate.experiment.measures import telling_slots
from scalegate.experiment.result import ClusterState, Result, Slot, VariantRecord

_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400)
_TERMS = {
    "Time to capacity": "From the start of a step until none of its work waits; the longest of any step. "
    "Pods start at once here, so add the time that yours take.",
    "Work-seconds spent waiting": "One for each second that an actor or a bundle has no node.",
    "Replica-seconds on fallback": "Running replicas of the groups below a cluster's highest priority.",
    "Unused": "The share of a queue's nominal quota, over the whole run, that it did not reserve itself. "
    "What it lends to its cohort counts as unused.",
}


def render(result: Result) -> str:
    style = resources.files(__package__).joinpath("report.css").read_text(encoding="utf-8")
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    timers = ", ".join(f"{name} {seconds:g}s" for name, seconds in result.timers.items())
    quota = "".join(_quota(result, slot) for slot in telling_slots(result))
    notes = "".join(f"<li>{escape(note)}</li>" for note in result.notes)
    terms = "".join(f"<dt>{term}</dt><dd>{escape(text)}</dd>" for term, text in _TERMS.items())
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{escape(result.title)}</title>
<style>{style}{stylesheet()}</style>
<h1>{escape(result.title)}</h1>
<p class="muted">{format_duration(result.seconds)} on real Kueue, with Ray's own scheduler.</p>
{f"<ul>{notes}</ul>" if notes else ""}
{_comparison(result)}
<h2>Replicas and gates</h2>
{"".join(_replicas(result, name) for name in result.priorities)}
<h2>Quota</h2>
{quota or "<p>No quota was used.</p>"}
<h2>Work without a node</h2>
{_waiting(result)}
<h2>Where each step ended</h2>
{_steps(result)}
<h2>About the figures</h2>
<dl>{terms}<dt>This run</dt><dd>{escape(f"Started {result.started_at}; {versions}; {timers}.")}</dd></dl>
</html>
"""


def _small(lines: Iterable[str], style: str = "") -> str:
    return "".join(f'<small class="{style}">{escape(line)}</small>' for line in lines)


def _table(result: Result, first: str, rows: Iterable[Sequence[str]]) -> str:
    """A column for each variant. The cells are HTML."""
    heads = [first, *(f"{escape(each.name)}{_small(each.changes)}" for each in result.variants)]
    head = "".join(f'<th scope="col">{each}</th>' for each in heads)
    body = "".join(
        f'<tr><th scope="row">{name}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for name, *cells in rows
    )
    return f'<div class="scroll"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'


def _comparison(result: Result) -> str:
    def cell(text: str) -> str:
        return f'<span class="bad">{text}</span>' if text == summary.seconds(None) else escape(text)

    return _table(result, "Measure", ([*map(cell, row)] for row in summary.comparison(result)[1:]))


def _steps(result: Result) -> str:
    rows = []
    for index, step in enumerate(result.steps):
        row = [f"{index + 1}. {escape(step.name)}{_small(step.changes)}"]
        for outcome in (variant.outcomes[index] for variant in result.variants):
            lines = "<br>".join(
                escape(f"{name}: {summary.ending(outcome, name)}") for name in result.priorities
            )
            if outcome.time_to_capacity is None:
                lines += _small(["capacity not reached"], "bad")
            elif outcome.time_to_capacity:
                lines += _small([f"capacity after {summary.seconds(outcome.time_to_capacity)}"])
            row.append(lines)
        rows.append(row)
    return _table(result, "Step", rows)


def _legend(entries: Iterable[tuple[str, str]]) -> str:
    def swatch(style: str) -> str:
        shape = 'line x2="16" y1="5" y2="5"' if style == "limit" else 'rect width="16" height="10"'
        return f'<svg aria-hidden="true"><{shape} class="{style}"/></svg>'

    items = "".join(f"<li>{swatch(style)}{escape(name)}</li>" for name, style in entries)
    return f'<ul class="legend">{items}</ul>'


def _panels(result: Result, draw: Callable[[VariantRecord], str]) -> str:
    figures = (
        f"<figure><figcaption>{escape(v.name)}</figcaption>{draw(v)}</figure>" for v in result.variants
    )
    return f'<div class="panels">{"".join(figures)}</div>'


def _chart(result: Result, variant: VariantRecord, most: float, height: int) -> Chart:
    end = result.steps[-1].end or 1
    gap = next((each for each in _TIME_STEPS if end / each <= 7), end)
    marks = ((n * gap, format_duration(n * gap)) for n in range(int(end / gap) + 1))
    bands = ((step.start, step.end, step.name) for step in result.steps)
    return Chart([*(sample.at for sample in variant.samples), end], most, height, marks, bands)


def _replicas(result: Result, name: str) -> str:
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
    legend = _legend(
        [*entries, *(("a gate and what it allows", f"gate {styles[each]}") for each in gated[:1])]
    )
    heading = f"<h3>{escape(name)}</h3>" if len(result.priorities) > 1 else ""
    return f"{heading}{legend}{_panels(result, draw)}"


def _quota(result: Result, slot: Slot) -> str:
    every = [q for v in result.variants for sample in v.samples for q in sample.quota if q.key == slot.key]
    most = max(max(each.nominal, each.used) for each in every)
    unit, suffix = (2**30, "Gi") if most >= 2**24 else (1, "")

    def draw(variant: VariantRecord) -> str:
        chart = _chart(result, variant, most / unit, 80)
        own = [next((q for q in sample.quota if q.key == slot.key), None) for sample in variant.samples]
        chart.area(Series("in use", "used", [each.used / unit if each else 0 for each in own]))
        chart.line(Series("nominal quota", "limit", [each.nominal / unit if each else 0 for each in own]))
        return chart.svg(f"{summary.slot_name(slot)} in variant {variant.name}", lambda n: f"{n:g}{suffix}")

    borrows = any(each.used > each.nominal for each in every)
    used = "in use; borrowed above the line" if borrows else "in use"
    legend = _legend([(used, "used"), ("nominal quota", "limit")])
    return f"<h3>{escape(summary.slot_name(slot))}</h3>{legend}{_panels(result, draw)}"


def _waiting(result: Result) -> str:
    def demand(variant: VariantRecord) -> list[int]:
        return [sum(each.demand for each in sample.clusters.values()) for sample in variant.samples]

    most = max(max(demand(variant)) for variant in result.variants)

    def draw(variant: VariantRecord) -> str:
        chart = _chart(result, variant, most, 80)
        chart.area(Series("waiting", "waiting", [sample.waiting for sample in variant.samples]))
        chart.line(Series("demand", "limit", demand(variant)))
        return chart.svg(f"Waiting work in variant {variant.name}")

    return _legend([("actors and bundles that wait", "waiting"), ("demand", "limit")]) + _panels(result, draw)
