"""Which resources, flavors and queues an answer shows first."""

import math
from collections.abc import Sequence

from scalegate.model.queues import Slot
from scalegate.simulation.answer.resources import leading
from scalegate.simulation.answer.result import Figures, Hours, Result

_MOST_HEADLINES = 6


def total(hours: Hours, resource: str) -> float:
    return sum(each.get(resource, 0) for each in hours.values())


def leading_slots(every: Sequence[Figures]) -> list[Slot]:
    """The scarcest resource in each flavor that has it. If that lies idle, then also the scarcest in use."""
    slots = [(flavor, resource) for flavor, hours in every[0].resource_hours.items() for resource in hours]
    used = [slot for slot in slots if _use(every, slot)]
    held = [
        slot for slot in slots if slot in used or any(each.quota_hours[slot[0]][slot[1]] for each in every)
    ]
    return list(dict.fromkeys([*_scarcest(held), *_scarcest(used)]))


def headline_slots(result: Result) -> list[Slot]:
    """Of many, those that are used most."""
    slots = leading_slots(result.variants)
    kept = sorted(slots, key=lambda slot: -_use(result.variants, slot))[:_MOST_HEADLINES]
    return [slot for slot in slots if slot in kept]


def ranked_flavors(result: Result) -> list[str]:
    slots = [*headline_slots(result), *leading_slots(result.variants)]
    return list(dict.fromkeys([*(flavor for flavor, _ in slots), *result.variants[0].flavors]))


def changed_queues(result: Result) -> set[str]:
    first = result.variants[0].queues
    return {
        name
        for variant in result.variants
        for name, own in variant.queues.items()
        if own.quota_hours != first[name].quota_hours
    }


def ranked_queues(result: Result) -> list[str]:
    """First those whose quota a variant changes, then those that use most of the scarce resource."""
    changed, resources = changed_queues(result), {each for _, each in leading_slots(result.variants)}

    def rank(name: str) -> tuple[bool, float, int]:
        own = [each.queues[name] for each in result.variants]
        use = math.fsum(total(each.resource_hours, resource) for each in own for resource in resources)
        return name in changed, use, own[0].items

    return sorted(result.variants[0].queues, key=rank, reverse=True)


def _use(every: Sequence[Figures], slot: Slot) -> float:
    return max(each.resource_hours[slot[0]][slot[1]] for each in every)


def _scarcest(slots: Sequence[Slot]) -> list[Slot]:
    return [slot for resource in leading(each for _, each in slots) for slot in slots if slot[1] == resource]
