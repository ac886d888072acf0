"""Where the demand of a gated group goes, and where it went."""

from collections.abc import Iterable, Iterator

from scalegate.contract import names
from scalegate.contract.times import format_duration
from scalegate.explain.status.report import GroupStatus, Status
from scalegate.explain.wording import counted, listed, sentence
from scalegate.model.problem import Blocks, Problem
from scalegate.model.ray_resources import demand_of, worth


def where_demand_goes(whole: Status, status: GroupStatus, problems: Iterable[Problem]) -> str:
    if whole.subject.cluster.ignored:
        return f"Its work cannot fall back, since {names.IGNORE} is set."
    if problem := next((each for each in problems if each.blocks is Blocks.FALLBACK), None):
        return f"Its work cannot fall back. {sentence(problem)}"
    demand = demand_of(dict(status.group.offers))
    others = [each for each in whole.groups if each is not status and worth(dict(each.group.offers), demand)]
    if not others:
        return f"Work that does not fit has to wait: no other group has {listed(demand) or 'what it needs'}."
    # Ray does not record for which group a replica stands in. One that is preferred was chosen first.
    grown = [
        f"{each.group.name} ({counted(each.group.replicas)})"
        for each in others
        if each.group.replicas > each.group.min_replicas and each.group.priority <= status.group.priority
    ]
    free = [each.group.name for each in others if _can_grow(each)]
    if grown:
        return f"Work that does not fit falls back to {listed(grown)}" + (
            "." if free else ", and no group can take more."
        )
    if free:
        return f"No work has fallen back. Work that can run in another group would go to {listed(free)}."
    return "Work that does not fit has to wait: every group that could take it is gated or at maxReplicas."


def _can_grow(status: GroupStatus) -> bool:
    gated = status.gate or status.limits or status.other_gates
    return not gated and status.group.replicas < status.group.max_replicas


def last_fallbacks(whole: Status, status: GroupStatus, now: float) -> Iterator[str]:
    """For groups whose gate has gone, since the work stays where it fell back to."""
    for source in whole.groups:
        if (last := source.last_fallback) is None or (source.gate and source.gate.since <= last.at):
            continue
        ago, held = format_duration(now - last.at), f"was held at {counted(last.allow)} ({last.reason})"
        if source is status:
            yield f"It last fell back {ago} ago. It {held}, so workers started in {listed(last.to)}."
        elif status.group.name in last.to and status.group.replicas > status.group.min_replicas:
            yield f"Workers started here {ago} ago, while group {source.group.name} {held}."
