"""A seeded load with the rhythm of people: busy days, quiet nights and weekends, and bursts.

`python -m benchmarks.generated_load` prints the trace of examples/month.
"""

import itertools
import math
import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from scalegate.contract.times import parse_time
from scalegate.traces.rows import Kind, Row
from scalegate.traces.writing import format_trace

START = parse_time("2026-06-01T00:00:00Z")  # a Monday
HOUR = 3600

_BURSTS = 0.05  # the share of arrivals that bring several rows, as a parameter sweep does
_LONGEST = 48 * HOUR


@dataclass(frozen=True)
class Source:
    """One kind of work, for one RayCluster or RayJob."""

    cluster: str
    share: float  # of the rows, relative to the others
    counts: Sequence[int]
    median_seconds: float
    resources: Mapping[str, float] = field(default_factory=lambda: {"CPU": 8, "GPU": 1})
    kind: Kind = Kind.TASK
    peak_hour: int = 14


def generate(sources: Sequence[Source], rows: int, days: int = 30, seed: int = 1) -> list[Row]:
    """Exactly `rows` rows, in the order of their time."""
    rng = random.Random(seed)
    hours = range(days * 24)
    rates = {
        peak: list(itertools.accumulate(_rate(hour, peak) for hour in hours))
        for peak in {each.peak_hour for each in sources}
    }
    shares = list(itertools.accumulate(each.share for each in sources))
    made: list[Row] = []
    while len(made) < rows:
        [source] = rng.choices(sources, cum_weights=shares)
        [hour] = rng.choices(hours, cum_weights=rates[source.peak_hour])
        at = hour * HOUR + rng.randrange(HOUR)
        for _ in range(rng.randint(2, 5) if rng.random() < _BURSTS else 1):
            seconds = min(_LONGEST, max(60, rng.lognormvariate(math.log(source.median_seconds), 0.9)))
            row = Row(
                submitted=START + at,
                duration=round(seconds),
                cluster=source.cluster,
                count=rng.choice(source.counts),
                resources=source.resources,
                kind=source.kind,
            )
            made.append(row)
            at += rng.randint(10, 300)
    return sorted(made[:rows], key=lambda row: row.submitted)


def _rate(hour: int, peak_hour: int) -> float:
    daylight = (1 + math.cos((hour - peak_hour) * math.tau / 24)) / 2
    return (0.08 + daylight**2) * (0.25 if hour // 24 % 7 >= 5 else 1)


def example_trace() -> str:
    sources = (
        Source("train", 1, (4, 4, 8), 5 * HOUR, kind=Kind.PACK, peak_hour=16),
        Source("embed", 7, (4, 4, 8), 3 * HOUR, peak_hour=11),
        Source("notebook", 1.5, (1, 1, 2), HOUR, kind=Kind.ACTOR),
    )
    return format_trace(generate(sources, 500))


if __name__ == "__main__":
    print(example_trace(), end="")
