"""Stacked charts as SVG, for a sweep's plot and the reports. A style is a class of charts.css."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from html import escape
from importlib import resources

from scalegate.contract.times import format_duration
from scalegate.model.wording import plain

WIDTH = 520
LEFT = 44
_RIGHT, _TOP, _AXIS = 12, 20, 22
_LETTER = 6.2  # its usual width
_COLOURS = 8
_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 240, 360, 720, 1440)
_TIME_STEPS = (1, 2, 5, 10, 15, 30, *(n * 60 for n in _MINUTES), *(n * 86400 for n in (2, 7, 14, 28, 91)))


@dataclass(frozen=True)
class Series:
    name: str
    style: str
    values: Sequence[float]  # one for each column


def stylesheet() -> str:
    return resources.files(__package__).joinpath("charts.css").read_text(encoding="utf-8")


def colour(rank: int) -> str:
    lap, index = divmod(rank, _COLOURS)
    return f"c{index} pale" if lap % 2 else f"c{index}"


def ticks(most: float, gaps: int = 4) -> list[float]:
    """Round values from 0 to at least `most`. Whole ones, unless `most` is below 1."""
    most = most or 1
    unit = 10.0 ** math.floor(math.log10(most / gaps))
    least = 1 if most >= 1 else 0
    step = next(each for each in (max(least, unit * n) for n in (1, 2, 5, 10)) if most / each <= gaps)
    return [step * index for index in range(math.ceil(most / step - 1e-9) + 1)]


def time_step(seconds: float, most: int) -> float:
    """A round length of time that goes into `seconds` at most so often."""
    return next((each for each in _TIME_STEPS if seconds / each <= most), seconds / most)


def time_marks(seconds: float, label: Callable[[float], str] = format_duration) -> list[tuple[float, str]]:
    gap = time_step(seconds, 7)
    return [(n * gap, label(n * gap)) for n in range(int(seconds / gap) + 1)]


class Chart:
    """Column n lies between `edges` n and n + 1, on an axis that starts at 0. Areas and bars stack."""

    def __init__(
        self,
        edges: Sequence[float],
        most: float,
        height: int,
        marks: Iterable[tuple[float, str]],
        bands: Iterable[tuple[float, float, str]] = (),
    ) -> None:
        """`marks` label places on that axis, and `bands` number and name stretches of it."""
        self._edges, self._marks, self._bands = edges, list(marks), list(bands)
        self._ticks = ticks(most, max(4, height // 30))
        self._floor = _TOP + height
        self._bottom = self._floor  # of the last lane
        self._stacked = [0.0] * (len(edges) - 1)
        self._parts: list[str] = []

    @property
    def height(self) -> int:
        return self._bottom + _AXIS

    def area(self, series: Series) -> None:
        below, above = self._stack(series)
        if any(series.values):
            back = self._stairs(self._edges[::-1], below[::-1])
            self._path(series, f"M{self._stairs(self._edges, above)}L{back}Z")

    def bars(self, series: Series, columns: Sequence[str]) -> None:
        for index, (low, high) in enumerate(zip(*self._stack(series), strict=True)):
            if high > low:
                left, right = map(self._x, self._edges[index : index + 2])
                width, top = min(48, (right - left) * 0.76), self._y(high)
                box = (left + right - width) / 2, top, width, self._y(low) - top
                says = f"{series.name}: {series.values[index]} at {columns[index]}"
                self._parts.append(rect(*box, series.style, says))

    def line(self, series: Series) -> None:
        self._path(series, f"M{self._stairs(self._edges, series.values)}")

    def lane(self, style: str, labels: Sequence[str]) -> None:
        """A bar below the plot for each stretch of one label. An empty label draws nothing."""
        top, self._bottom = self._bottom + 5, self._bottom + 22
        starts = [index for index, label in enumerate(labels) if index == 0 or label != labels[index - 1]]
        for start, stop in zip(starts, [*starts[1:], len(labels)], strict=True):
            if label := labels[start]:
                left = self._x(self._edges[start])
                width = max(1.5, self._x(self._edges[stop]) - left - 1)
                self._parts.append(rect(left, top, width, 17, style, label))
                self._parts.append(text(left + 5, top + 12.5, fitted(label, width - 8)))

    def svg(self, title: str, amount: Callable[[float], str] = "{:g}".format) -> str:
        frame = f'viewBox="0 0 {WIDTH} {self.height}" role="img" aria-label="{escape(plain(title))}"'
        return f"<svg {frame}>{self.shapes(amount)}</svg>"

    def shapes(self, amount: Callable[[float], str] = "{:g}".format) -> str:
        behind = []
        for number, (start, end, name) in enumerate(self._bands, 1):
            left, width = self._x(start), self._x(end) - self._x(start)
            behind.append(rect(left, 0, width, self._bottom, f"band{number % 2}", f"{number}. {name}"))
            label = fitted(f"{number} {name}", width - 6) or (str(number) if width > 14 else "")
            behind.append(text(left + 4, 13, label, "faint"))
        for tick in self._ticks:
            y = self._y(tick)
            behind.append(f'<line class="grid" x1="{LEFT}" x2="{WIDTH - _RIGHT}" y1="{y:.1f}" y2="{y:.1f}"/>')
            behind.append(text(LEFT - 6, y + 4, amount(tick), "faint end"))
        widest = _LETTER * max(len(label) + 2 for _, label in self._marks)
        for place, label in self._marks[:: math.ceil(widest * len(self._marks) / (WIDTH - LEFT - _RIGHT))]:
            behind.append(text(self._x(place), self._bottom + 15, label, "faint middle"))
        return "".join([*behind, *self._parts])

    def _stack(self, series: Series) -> tuple[list[float], list[float]]:
        below = self._stacked
        self._stacked = [base + value for base, value in zip(below, series.values, strict=True)]
        return below, self._stacked

    def _x(self, place: float) -> float:
        return LEFT + (WIDTH - LEFT - _RIGHT) * place / self._edges[-1]

    def _y(self, value: float) -> float:
        return self._floor - (self._floor - _TOP) * value / self._ticks[-1]

    def _path(self, series: Series, outline: str) -> None:
        self._parts.append(f'<path class="{series.style}" d="{outline}">{tip(series.name)}</path>')

    def _stairs(self, edges: Sequence[float], values: Sequence[float]) -> str:
        """A start and then only the corners, which keeps a page of many charts small."""
        xs = [round(self._x(edge), 1) for edge in edges]
        ys = [round(self._y(value), 1) for value in values]
        corners = (f"H{xs[at]:g}V{y:g}" for at, y in enumerate(ys) if at and y != ys[at - 1])
        return f"{xs[0]:g} {ys[0]:g}{''.join(corners)}H{xs[-1]:g}"


def tip(words: str) -> str:
    return f"<title>{escape(plain(words))}</title>"


def rect(x: float, y: float, width: float, height: float, style: str, says: str = "") -> str:
    box = f'x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}"'
    return f'<rect class="{style}" {box}>{says and tip(says)}</rect>'


def text(x: float, y: float, words: str, style: str = "") -> str:
    return words and f'<text class="{style}" x="{x:.1f}" y="{y:.1f}">{escape(plain(words))}</text>'


def fitted(words: str, width: float) -> str:
    room = int(width / _LETTER)
    return words if len(words) <= room else f"{words[: room - 1]}\u2026" if room > 3 else ""
