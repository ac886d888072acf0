"""The report's charts over time. Each draws means over a fixed number of columns, however long the trace."""

import math
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime

from scalegate.charts.page import Panels
from scalegate.charts.svg import Chart, Series, colour, time_marks, time_step
from scalegate.contract.times import format_duration, parse_time
from scalegate.model.queues import Slot
from scalegate.simulation.answer.answering import Answer
from scalegate.simulation.answer.ranking import ranked_flavors
from scalegate.simulation.answer.resources import short_name, unit
from scalegate.simulation.answer.series import combined, means
from scalegate.simulation.history import Account, History
from scalegate.simulation.history import Series as Changes

_COLUMNS = 200
_DAY = 86400
_MOST_HEADROOM = 8  # the line of a larger quota would flatten the plot


class Plots:
    def __init__(self, answer: Answer) -> None:
        self._result, self._histories = answer.result, answer.histories
        end = self._result.seconds
        self.step = time_step(end, _COLUMNS)
        # A short last column would be a spike, so it joins the one before.
        self._edges = [*(n * self.step for n in range(max(1, math.floor(end / self.step)))), end]
        self._marks = time_marks(end, self._moment)
        self._styles = {flavor: colour(rank) for rank, flavor in enumerate(ranked_flavors(self._result))}
        self._gaps = [
            "gap" if any(gap.start < right and left < gap.end for gap in self._result.gaps) else ""
            for left, right in zip(self._edges, self._edges[1:], strict=False)
        ]

    def use(self, slots: Sequence[Slot], queue: str | None = None) -> Panels:
        """Flavors of one resource, stacked, with the quota of the first as a line."""
        first, resource = slots[0]

        def drawn(history: History) -> list[Series]:
            areas = [Series(s[0], self._styles[s[0]], self._amounts(history.usage, s, queue)) for s in slots]
            quota = self._amounts(history.nominal, slots[0], queue)
            return [*areas, Series(f"nominal quota of {first}", "limit", quota)]

        heading = f"{short_name(resource)} quota in use" + ("" if queue else f" on {first}")
        variants = [drawn(each) for each in self._histories]
        areas = [each[:-1] for each in variants]
        quota = max(max(each[-1].values) for each in variants)
        if 0 < max(map(_highest, areas)) * _MOST_HEADROOM < quota:
            variants, heading = areas, f"{heading}, far below the quota of {quota:,.0f}"
        return self._panels(heading, variants, 90 if queue else 120)

    def waiting(self, queue: str | None = None) -> Panels:
        def drawn(history: History) -> list[Series]:
            own = combined(series for name, series in history.waiting.items() if queue in (None, name))
            return [Series("items that wait", "waiting", means(own, self._edges))]

        return self._panels("Waiting work", [drawn(each) for each in self._histories], 60 if queue else 90)

    def _amounts(self, accounts: Mapping[Account, Changes], slot: Slot, queue: str | None) -> list[float]:
        own = (series for key, series in accounts.items() if key[1:] == slot and queue in (None, key[0]))
        return [each / unit(slot[1]) for each in means(combined(own), self._edges)]

    def _panels(self, heading: str, variants: Sequence[Sequence[Series]], height: int) -> Panels:
        """All variants get the same scale."""
        most = max(map(_highest, variants))
        charts = []
        for history, drawn in zip(self._histories, variants, strict=True):
            bands = [(step.start, step.end, step.name) for step in history.steps]
            chart = Chart(self._edges, most, height, self._marks, bands)
            for series in drawn:
                (chart.line if series.style == "limit" else chart.area)(series)
            if any(self._gaps):
                chart.lane("state", self._gaps)
            charts.append((history.variant, chart.svg(f"{heading} in variant {history.variant}")))
        legend = [(each.name, each.style) for each in variants[0]]
        return Panels(heading, legend + [("a gap in the recording", "state")] * any(self._gaps), charts)

    def _moment(self, seconds: float) -> str:
        if not (start := self._result.started_at):
            return format_duration(seconds)
        moment, whole = datetime.fromtimestamp(parse_time(start) + seconds, UTC), self._result.seconds
        if whole > 3.5 * _DAY:
            return f"{moment:%b} {moment.day}"
        return f"{moment:%a %H:%M}" if whole > _DAY else f"{moment:%H:%M}" if whole > 600 else f"{moment:%X}"


def _highest(drawn: Sequence[Series]) -> float:
    stacked = zip(*(each.values for each in drawn if each.style != "limit"), strict=True)
    lines = (value for each in drawn if each.style == "limit" for value in each.values)
    return round(max([*map(sum, stacked), *lines]), 6)
