"""The figures that variants are compared by. Pure."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from scalegate.experiment.result import Excess, Measures, Outcome, Result, Sample, Slot, Unused
from scalegate.explain.plan.moves import is_accelerator

Key = tuple[str, str, str]

# A look reads one namespace after another, so quota that changes hands can show twice for a moment.
_SHORTEST_EXCESS = 2.0


def spans(samples: Sequence[Sample], end: float) -> Iterator[tuple[Sample, float]]:
    """Each sample with the time until which it holds."""
    yield from zip(samples, [*(each.at for each in samples[1:]), end], strict=True)


def time_to_capacity(samples: Sequence[Sample], start: float, end: float) -> float | None:
    """From `start` until the last work that waited has its place."""
    seen = [each for each in samples if each.at <= end]
    if seen[-1].waiting:
        return None
    placed = max((until for sample, until in spans(seen, end) if sample.waiting), default=start)
    return round(max(0, placed - start), 1)


def measure(
    samples: Sequence[Sample],
    outcomes: Sequence[Outcome],
    priorities: Mapping[str, Mapping[str, int]],
    end: float,
) -> Measures:
    """A fallback group is one with a lower priority than another of its cluster."""
    waiting = replicas = fallback = 0.0
    sums: dict[Key, list[float]] = defaultdict(lambda: [0.0, 0.0, 0.0])
    for sample, until in spans(samples, end):
        seconds = until - sample.at
        waiting += seconds * sample.waiting
        for name, cluster in sample.clusters.items():
            for group, state in cluster.groups.items():
                replicas += seconds * state.running
                if priorities[name][group] < max(priorities[name].values()):
                    fallback += seconds * state.running
        for quota in sample.quota:
            unused = max(0, quota.nominal - quota.used)
            for index, amount in enumerate((quota.nominal, unused, unused if sample.waiting else 0)):
                sums[quota.key][index] += seconds * amount
    times = [each.time_to_capacity for each in outcomes]
    counted = [each.preemptions for each in outcomes if each.preemptions is not None]
    return Measures(
        preemptions=sum(sum(each.values()) for each in counted) if counted else None,
        excess=list(_excesses(samples, end)),
        time_to_capacity=None if None in times else max(each or 0 for each in times),
        waiting_seconds=round(waiting, 1),
        replica_seconds=round(replicas, 1),
        fallback_replica_seconds=round(fallback, 1),
        unused_quota=[
            Unused(
                queue=queue,
                flavor=flavor,
                resource=resource,
                nominal_seconds=round(nominal, 1),
                unused_seconds=round(unused, 1),
                unused_while_waiting_seconds=round(needed, 1),
            )
            for (queue, flavor, resource), (nominal, unused, needed) in sums.items()
        ],
    )


def _excesses(samples: Sequence[Sample], end: float) -> Iterator[Excess]:
    amounts = [
        ({q.key: q.excess for q in each.quota}, until - each.at) for each, until in spans(samples, end)
    ]
    for key in dict.fromkeys(key for excess, _ in amounts for key in excess if excess[key]):
        own = ((excess.get(key, 0), seconds) for excess, seconds in amounts)
        stretches = [list(each) for over, each in itertools.groupby(own, lambda pair: pair[0] > 0) if over]
        lasting = [pair for each in stretches if sum(s for _, s in each) >= _SHORTEST_EXCESS for pair in each]
        if lasting:
            most, seconds = max(amount for amount, _ in lasting), round(sum(s for _, s in lasting), 1)
            yield Excess(queue=key[0], flavor=key[1], resource=key[2], most=most, seconds=seconds)


def telling_slots(result: Result) -> list[Slot]:
    """Of each queue's flavors the resource that came closest to its quota, unless nothing happened to it."""
    fullest: dict[Key, float] = defaultdict(float)
    moved: set[Key] = set()
    for variant in result.variants:
        first = {quota.key: quota for quota in variant.samples[0].quota}
        for quota in (quota for sample in variant.samples for quota in sample.quota):
            share = quota.used / quota.nominal if quota.nominal else float(quota.used > 0)
            fullest[quota.key] = max(fullest[quota.key], share)
            if quota != first.get(quota.key):
                moved.add(quota.key)
    keys = [key for key in fullest if key in moved] or [key for key in fullest if fullest[key]]
    flavors = dict.fromkeys(key[:2] for key in keys)
    chosen = [max((key for key in keys if key[:2] == each), key=fullest.__getitem__) for each in flavors]
    chosen.sort(key=lambda key: not is_accelerator(key[2]))
    return [Slot(queue=queue, flavor=flavor, resource=resource) for queue, flavor, resource in chosen]
