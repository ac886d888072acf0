"""A sweep as one SVG file: stacked replicas for each value of the quota."""

import math
from collections.abc import Iterator, Sequence
from html import escape

from scalegate.explain.plan import Plan
from scalegate.explain.wording import plain

_WIDTH, _LEFT, _RIGHT, _TOP, _BOTTOM = 860, 64, 660, 64, 360
# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#f0e442", "#555555")
_WAITING = 'fill="#f2f2f2" stroke="#888" stroke-dasharray="3 2"'


def plot(figure: str, points: Sequence[tuple[str, Plan]]) -> str:
    first = points[0][1]
    order = sorted(range(len(first.groups)), key=lambda index: -first.groups[index].group.priority)
    series = [
        (first.groups[index].group.name, _paint(rank), [plan.groups[index].final for _, plan in points])
        for rank, index in enumerate(order)
    ]
    if any(waiting := [sum(each.waiting for each in plan.groups) for _, plan in points]):
        series.append(("waiting for quota", _WAITING, waiting))
    highest = max([1, *map(sum, zip(*(counts for _, _, counts in series), strict=True))])
    step = next(n * 10**power for power in range(20) for n in (1, 2, 5) if n * 10**power * 8 >= highest)
    ceiling = math.ceil(highest / step) * step
    height = max(_BOTTOM + 64, _TOP + 22 * len(series) + 16)
    title = f"{first.subject.entry.title}: replicas after fallback"
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" width="{_WIDTH}" '
        f'height="{height}" '
        'role="img" font-family="system-ui, sans-serif" font-size="13" fill="#222">',
        f"<title>{_safe(title)}</title>",
        f'<rect width="{_WIDTH}" height="{height}" fill="#fff"/>',
        _text(_LEFT, 34, _cut(title, 84), 'font-size="16" font-weight="600"'),
        *_axes(figure, [label for label, _ in points], ceiling, step),
        *_bars(series, [label for label, _ in points], ceiling),
    ]
    for row, (name, paint, _) in enumerate(reversed(series)):
        parts.append(f'<rect x="{_RIGHT + 20}" y="{_TOP + 22 * row}" width="14" height="14" {paint}/>')
        parts.append(_text(_RIGHT + 42, _TOP + 22 * row + 12, _cut(name, 20)))
    return "\n".join([*parts, "</svg>\n"])


def _axes(figure: str, labels: list[str], ceiling: int, step: int) -> Iterator[str]:
    for count in range(0, ceiling + 1, step):
        y = _BOTTOM - (_BOTTOM - _TOP) * count / ceiling
        yield f'<path d="M{_LEFT} {y:.1f}H{_RIGHT}" stroke="{"#e2e2e2" if count else "#222"}"/>'
        yield _text(_LEFT - 8, y + 4, str(count), 'text-anchor="end"')
    slot = (_RIGHT - _LEFT) / len(labels)
    every = math.ceil((9 * max(map(len, labels)) + 10) / slot)
    for index in range(0, len(labels), every):
        yield _text(_LEFT + slot * (index + 0.5), _BOTTOM + 20, labels[index], 'text-anchor="middle"')
    yield _text((_LEFT + _RIGHT) / 2, _BOTTOM + 46, _cut(figure, 84), 'text-anchor="middle"')
    yield _text(-(_TOP + _BOTTOM) / 2, 18, "replicas", 'text-anchor="middle" transform="rotate(-90)"')


def _bars(series: list[tuple[str, str, list[int]]], labels: list[str], ceiling: int) -> Iterator[str]:
    slot = (_RIGHT - _LEFT) / len(labels)
    width = min(64, slot * 0.76)
    for index, label in enumerate(labels):
        x, y = _LEFT + slot * (index + 0.5) - width / 2, float(_BOTTOM)
        for name, paint, counts in series:
            if height := (_BOTTOM - _TOP) * counts[index] / ceiling:
                y -= height
                box = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
                tip = _safe(f"{name}: {counts[index]} at {label}")
                yield f"<rect {box} {paint}><title>{tip}</title></rect>"


def _paint(rank: int) -> str:
    lap, index = divmod(rank, len(_COLOURS))
    return f'fill="{_COLOURS[index]}" fill-opacity="{1 / (lap + 1):.2f}"'


def _text(x: float, y: float, text: str, more: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {more}>{_safe(text)}</text>'


def _cut(text: str, most: int) -> str:
    return text if len(text) <= most else f"{text[: most - 1]}…"


def _safe(text: str) -> str:
    return escape(plain(text))
