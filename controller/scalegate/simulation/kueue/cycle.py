"""One cycle of Kueue's scheduler: the queues' heads are judged side by side, and then served in turn."""

from dataclasses import dataclass, field

from scalegate.model.queues import ClusterQueue, Usage
from scalegate.quota.ledger import Ledger
from scalegate.simulation.kueue.nomination import Fit, Nomination


@dataclass(slots=True)
class Outcome:
    admitted: list[Nomination] = field(default_factory=list)
    preempting: list[Nomination] = field(default_factory=list)
    skipped: list[Nomination] = field(default_factory=list)  # an earlier head took what they had counted on
    refused: list[Nomination] = field(default_factory=list)


def serve(ledger: Ledger, heads: list[Nomination]) -> Outcome:
    """Leaves the ledger as it was."""
    outcome = Outcome()
    hopeful = [each for each in heads if each.fit > Fit.NO_VICTIMS]
    outcome.refused = [each for each in heads if each.fit <= Fit.NO_VICTIMS]
    if len(heads) == 1 or not hopeful:
        for head in hopeful:
            (outcome.preempting if head.victims else outcome.admitted).append(head)
        return outcome
    heads = sorted(heads, key=lambda each: (each.borrowing, each.claim.order))
    leaving: dict[str, tuple[ClusterQueue, Usage]] = {}
    with ledger.trying():
        for head in heads:
            queue = head.line.queue
            if head.fit is Fit.NO_VICTIMS and queue.policies.reclaim != "Any":
                ledger.charge(queue, _held_back(ledger, head))
            elif head.fit > Fit.NO_VICTIMS:
                targets = _targets(ledger, head)
                if leaving.keys() & targets.keys() or not _still_fits(ledger, head, leaving | targets):
                    outcome.skipped.append(head)
                    continue
                leaving |= targets
                ledger.charge(queue, head.usage)
                (outcome.preempting if head.victims else outcome.admitted).append(head)
    return outcome


def _targets(ledger: Ledger, head: Nomination) -> dict[str, tuple[ClusterQueue, Usage]]:
    """Kueue counts the slice that is replaced among the victims."""
    targets = {
        victim.uid: (queue, victim.usage())
        for victim in head.victims
        if (queue := ledger.view.queue_named.one(victim.reserved_in))
    }
    if old := head.claim.old:
        targets[old.uid] = head.line.queue, old.usage
    return targets


def _still_fits(ledger: Ledger, head: Nomination, leaving: dict[str, tuple[ClusterQueue, Usage]]) -> bool:
    """This is where Kueue 0.19.2 admits too much.

    It takes each replaced slice off the books whole, and puts only the growth in its place. So heads that
    each fit alone all get in, as long as what they lack together is no more than their old slices hold.
    """
    with ledger.trying():
        for queue, usage in leaving.values():
            ledger.charge(queue, {slot: -amount for slot, amount in usage.items()})
        return all(amount <= ledger.available(head.line.queue, slot) for slot, amount in head.usage.items())


def _held_back(ledger: Ledger, head: Nomination) -> Usage:
    """What Kueue keeps from later heads for one that could not be sure to get it back from them."""
    queue, held = head.line.queue, {}
    for slot, amount in head.usage.items():
        quota = queue.quotas[slot]
        unused = quota.nominal - ledger.used(queue, slot)
        if not head.borrowing:
            held[slot] = max(0, min(amount, unused))
        else:
            limit = quota.borrowing_limit
            held[slot] = amount if limit is None else min(amount, unused + limit)
    return held
