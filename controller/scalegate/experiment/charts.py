"""Step charts over an experiment's time, as inline SVG."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape

from scalegate.contract.times import format_duration
from scalegate.experiment.result import StepRecord

WIDTH = 520
_LEFT, _RIGHT, _TOP, _AXIS = 44, 12, 20, 22
_TIME_STEPS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21600, 86400)


@dataclass(frozen=True)
class Series:
    """Each value holds from its time until the next. `style` is a CSS class."""

    name: str
    style: str
    values: Sequence[float]


def ticks(most: float) -> list[float]:
    """Round values from 0 to at least `most`. Whole ones, unless `most` is below 1."""
    most = most or 1
    unit = 10.0 ** math.floor(math.log10(most / 4))
    least = 1 if most >= 1 else 0
    step = next(each for each in (max(least, unit * factor) for factor in (1, 2, 5, 10)) if most / each <= 4)
    return [step * index for index in range(math.ceil(most / step - 1e-9) + 1)]


class Chart:
    def __init__(self, times: Sequence[float], steps: Sequence[StepRecord], most: float, height: int) -> None:
        self._steps = steps
        self._end = steps[-1].end or 1
        self._edges = [*times, self._end]
        self._ticks = ticks(most)
        self._floor = _TOP + height
        self._bottom = self._floor  # of the last lane
        self._stacked = [0.0] * len(times)
        self._parts: list[str] = []

    def area(self, series: Series) -> None:
        """Stacked on the areas before it."""
        below = self._stacked
        self._stacked = [base + value for base, value in zip(below, series.values, strict=True)]
        if any(series.values):
            points = " ".join([*self._points(self._stacked), *reversed(self._points(below))])
            self._parts.append(
                f'<polygon class="{series.style}" points="{points}">{_tip(series.name)}</polygon>'
            )

    def line(self, series: Series) -> None:
        points = " ".join(self._points(series.values))
        self._parts.append(
            f'<polyline class="{series.style}" points="{points}">{_tip(series.name)}</polyline>'
        )

    def lane(self, style: str, labels: Sequence[str]) -> None:
        """A bar below the plot for each stretch of one label. An empty label draws nothing."""
        top, self._bottom = self._bottom + 5, self._bottom + 22
        starts = [index for index, label in enumerate(labels) if index == 0 or label != labels[index - 1]]
        for start, stop in zip(starts, [*starts[1:], len(labels)], strict=True):
            if label := labels[start]:
                left = self._x(self._edges[start])
                width = max(1.5, self._x(self._edges[stop]) - left - 1)
                box = f'x="{left:.1f}" y="{top}" width="{width:.1f}" height="17" rx="3"'
                self._parts.append(f'<rect class="{style}" {box}>{_tip(label)}</rect>')
                self._parts.append(_text(left + 5, top + 12.5, _fitted(label, width - 8), "lane"))

    def svg(self, title: str, amount: Callable[[float], str] = "{:g}".format) -> str:
        behind = []
        for number, step in enumerate(self._steps, 1):
            left, width = self._x(step.start), self._x(step.end) - self._x(step.start)
            box = f'x="{left:.1f}" y="0" width="{width:.1f}" height="{self._bottom}"'
            behind.append(f'<rect class="step{number % 2}" {box}>{_tip(f"{number}. {step.name}")}</rect>')
            label = _fitted(f"{number} {step.name}", width - 6) or (str(number) if width > 14 else "")
            behind.append(_text(left + 4, 13, label, "muted"))
        for tick in self._ticks:
            y = self._y(tick)
            behind.append(
                f'<line class="grid" x1="{_LEFT}" x2="{WIDTH - _RIGHT}" y1="{y:.1f}" y2="{y:.1f}"/>'
            )
            behind.append(_text(_LEFT - 6, y + 4, amount(tick), "muted end"))
        gap = next((each for each in _TIME_STEPS if self._end / each <= 7), self._end)
        for index in range(int(self._end / gap) + 1):
            label = format_duration(index * gap)
            behind.append(_text(self._x(index * gap), self._bottom + 15, label, "muted middle"))
        frame = f'viewBox="0 0 {WIDTH} {self._bottom + _AXIS}" role="img" aria-label="{escape(title)}"'
        return f"<svg {frame}>{''.join([*behind, *self._parts])}</svg>"

    def _x(self, seconds: float) -> float:
        return _LEFT + (WIDTH - _LEFT - _RIGHT) * seconds / self._end

    def _y(self, value: float) -> float:
        return self._floor - (self._floor - _TOP) * value / self._ticks[-1]

    def _points(self, values: Sequence[float]) -> list[str]:
        corners = ((edge, value) for at, value in enumerate(values) for edge in self._edges[at : at + 2])
        return [f"{self._x(edge):.1f},{self._y(value):.1f}" for edge, value in corners]


def _tip(text: str) -> str:
    return f"<title>{escape(text)}</title>"


def _text(x: float, y: float, text: str, style: str) -> str:
    return f'<text class="{style}" x="{x:.1f}" y="{y:.1f}">{escape(text)}</text>' if text else ""


def _fitted(text: str, width: float) -> str:
    room = int(width / 6.2)
    return text if len(text) <= room else f"{text[: room - 1]}\u2026" if room > 3 else ""
