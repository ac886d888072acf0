"""Sums over a value that changes in steps. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from scalegate.simulation.history import Series


def combined(added: Iterable[Series], taken: Iterable[Series] = ()) -> Series:
    """The sum of some, less the sum of others."""
    changes: dict[float, int] = defaultdict(int)
    for sign, several in ((1, added), (-1, taken)):
        for series in several:
            before = 0
            for at, value in series:
                changes[at] += sign * (value - before)
                before = value
    times = sorted(changes)
    return list(zip(times, itertools.accumulate(changes[at] for at in times), strict=True))


def area(series: Series, end: float) -> float:
    """Value times seconds until `end`. What is below zero counts for nothing."""
    return sum(value * (until - at) for at, until, value in _spans(series, end) if value > 0)


def means(series: Series, edges: Sequence[float]) -> list[float]:
    """One for the time between each edge and the next."""
    sums, column = [0.0] * (len(edges) - 1), 0
    for at, until, value in _spans(series, edges[-1]):
        while edges[column + 1] < until:
            sums[column] += value * max(0, edges[column + 1] - at)
            column += 1
            at = max(at, edges[column])
        sums[column] += value * (until - at)
    return [
        total / (right - left) for total, (left, right) in zip(sums, itertools.pairwise(edges), strict=True)
    ]


def _spans(series: Series, end: float) -> Iterator[tuple[float, float, int]]:
    for (at, value), (until, _) in itertools.pairwise(itertools.chain(series, [(end, 0)])):
        if at >= end:
            return
        yield at, min(until, end), value
