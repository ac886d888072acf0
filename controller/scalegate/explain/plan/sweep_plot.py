"""A sweep as one SVG file: stacked replicas for each value of the quota."""

from collections.abc import Sequence

from scalegate.charts.svg import (
    LEFT,
    WIDTH,
    Chart,
    Series,
    colour,
    fitted,
    rect,
    stylesheet,
    text,
    tip,
)
from scalegate.explain.plan.outcome import Plan

_HEADING, _LEGEND, _ROW = 22, 150, 17
_ZOOM = 1.4


def plot(figure: str, points: Sequence[tuple[str, Plan]]) -> str:
    values, first = [value for value, _ in points], points[0][1]
    order = sorted(range(len(first.groups)), key=lambda index: -first.groups[index].group.priority)
    series = [
        Series(first.groups[index].group.name, colour(rank), [plan.groups[index].final for _, plan in points])
        for rank, index in enumerate(order)
    ]
    if any(waiting := [sum(each.waiting for each in plan.groups) for _, plan in points]):
        series.append(Series("waiting for quota", "queued", waiting))
    return stacked(f"{first.subject.entry.title}: replicas after fallback", figure, values, series)


def stacked(title: str, figure: str, values: Sequence[str], series: Sequence[Series]) -> str:
    most = max(sum(each.values[index] for each in series) for index in range(len(values)))
    chart = Chart(range(len(values) + 1), most, 240, ((n + 0.5, value) for n, value in enumerate(values)))
    for each in series:
        chart.bars(each, values)
    legend = (
        rect(WIDTH + 4, _ROW * row, 16, 10, each.style)
        + text(WIDTH + 25, _ROW * row + 9, fitted(each.name, _LEGEND - 25))
        for row, each in enumerate(reversed(series), 1)
    )
    width, height = WIDTH + _LEGEND, _HEADING + max(chart.height + 22, _ROW * (len(series) + 1))
    return f"""<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox="0 0 {width} {height}"
 width="{width * _ZOOM:.0f}" height="{height * _ZOOM:.0f}" color="#1c2330">
{tip(title)}
<style>{stylesheet()}</style>
<rect width="100%" height="100%" fill="#fff"/>
{text(LEFT, _HEADING, fitted(title, WIDTH), "heading")}
<g transform="translate(0 {_HEADING})">
{chart.shapes()}
{text((LEFT + WIDTH) / 2, chart.height + 10, fitted(figure, WIDTH), "middle")}
{"".join(legend)}
</g>
</svg>
"""
