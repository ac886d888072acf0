"""Kueue's first look at the head of a queue: the flavors that it would take, and whom it would preempt.

`quota.assign` answers the controller's question, whether a Workload can get in somehow. A replay needs each
single attempt as Kueue makes it, since a failed one also holds quota back from the other queues.
"""

from dataclasses import dataclass
from enum import IntEnum

from scalegate.model.quantity import format_amount
from scalegate.model.queues import NEVER, Slot, Usage
from scalegate.model.workloads import Workload
from scalegate.quota.ledger import Ledger, Rank
from scalegate.quota.victims import victims
from scalegate.simulation.kueue.claims import Claim, Option, Resume
from scalegate.simulation.kueue.lines import Line


class Fit(IntEnum):
    """The worst first."""

    NONE = 0
    NO_VICTIMS = 1  # it could preempt, if there were anybody to preempt
    PREEMPTS = 2
    RECLAIMS = 3  # every victim is in another queue
    FITS = 4


Grade = tuple[Fit, int]  # with the height of the cohort that it borrows from, or 0
_HOPELESS: Grade = Fit.NONE, 0
_BEST: Grade = Fit.FITS, 0


@dataclass(slots=True)
class Nomination:
    claim: Claim
    line: Line
    fit: Fit
    borrowing: int
    usage: Usage  # on top of the slice that it replaces
    chosen: list[tuple[int, Option]]  # with the position of the pod set
    resume: Resume
    victims: list[Workload]
    short: list[tuple[int, Slot, int]]  # by how much a slot is short for a pod set that does not fit
    unplaced: int = 0  # the pod set that found no flavor

    def complaint(self) -> str:
        """About the first pod set that does not fit, in Kueue's words, which the controller reads."""
        position = self.short[0][0] if self.short else self.unplaced
        start = f"couldn't assign flavors to pod set {self.claim.job.pod_sets[position].name}: "
        if self.short:
            return start + ", ".join(
                f"insufficient unused quota for {resource} in flavor {flavor}, "
                f"{format_amount(resource, missing)} more needed"
                for pod_set, (flavor, resource), missing in self.short
                if pod_set == position
            )
        if (uncovered := self.claim.terms[position].uncovered) and self.claim.counts[position]:
            return f"{start}resource {uncovered} unavailable in ClusterQueue"
        return f"{start}no flavor that is left matches its node affinity and tolerations"


def nominate(ledger: Ledger, line: Line, claim: Claim) -> Nomination:
    found = Nomination(claim, line, Fit.FITS, 0, {}, [], {}, [], [])
    for position in range(len(claim.counts)):
        if not _place(ledger, found, position):
            found.fit, found.unplaced = Fit.NONE, position
            return found
    if found.fit is not Fit.FITS:
        found.victims = _victims(ledger, found, _to_make_room_for(found))
        found.fit = Fit.PREEMPTS if found.victims else Fit.NO_VICTIMS
    return found


def _place(ledger: Ledger, found: Nomination, position: int) -> bool:
    """Gives one pod set a flavor in each resource group that it draws on."""
    claim, usage = found.claim, found.usage
    terms, count, old = claim.terms[position], claim.counts[position], claim.old
    if terms.uncovered and count:
        return False
    growth = count - old.counts[position] if old else count
    kept = old.flavors[claim.job.pod_sets[position].name] if old else None
    choices = []
    for part, options in enumerate(terms.parts):
        start = claim.resume.get((position, part), 0) if claim.resume else 0
        best, best_grade, resume, shortages = None, _HOPELESS, 0, len(found.short)
        for option in options:
            # A slice keeps the flavors of the one before it, even for a pod set that had no pods.
            if option.position < start or (kept and kept.get(option.costs[0][0][1]) != option.flavor):
                continue
            grade = _grade(ledger, found, position, option, growth)
            if _ends_search(found.line, grade):
                best, best_grade, resume = option, grade, 0 if option.is_last else option.position + 1
                break
            if _merit(found.line, grade) > _merit(found.line, best_grade):
                best, best_grade = option, grade
        if best is None:
            return False
        if best_grade[0] is Fit.FITS:
            del found.short[shortages:]
        choices.append((part, best, best_grade, resume))
    for part, option, (fit, borrowing), resume in choices:
        found.chosen.append((position, option))
        found.fit, found.borrowing = min(found.fit, fit), max(found.borrowing, borrowing)
        if resume:
            found.resume[position, part] = resume
        for slot, cost in option.costs:
            usage[slot] = usage.get(slot, 0) + cost * growth
    return True


def _grade(ledger: Ledger, found: Nomination, position: int, option: Option, growth: int) -> Grade:
    """A flavor is as good as it is for its worst resource."""
    line, queue, worst = found.line, found.line.queue, _BEST
    for slot, cost in option.costs:
        need = found.usage.get(slot, 0) + cost * growth
        if need <= 0 or need <= (available := ledger.available(queue, slot)):
            grade = Fit.FITS, line.heights[ledger.borrowing_level(queue, slot, need)] if queue.parent else 0
        else:
            found.short.append((position, slot, need - available))
            grade = _grade_by_preempting(ledger, found, slot, need)
            if grade[0] is Fit.NONE:
                return _HOPELESS
        if grade != worst and _merit(line, grade) < _merit(line, worst):
            worst = grade
    return worst


def _grade_by_preempting(ledger: Ledger, found: Nomination, slot: Slot, need: int) -> Grade:
    line, queue = found.line, found.line.queue
    if not ledger.seeks_victims(queue, slot, need):
        return _HOPELESS
    chosen = _victims(ledger, found, {slot: need})
    if not chosen:
        return Fit.NO_VICTIMS, line.heights[ledger.borrowing_level(queue, slot, need)]
    with ledger.trying():
        for victim in chosen:
            if its_queue := ledger.view.queue_named.one(victim.reserved_in):
                ledger.charge(its_queue, {slot: -victim.usage().get(slot, 0)})
        height = line.heights[ledger.borrowing_level(queue, slot, need)]
    return Fit.PREEMPTS if any(each.reserved_in == queue.name for each in chosen) else Fit.RECLAIMS, height


def _ends_search(line: Line, grade: Grade) -> bool:
    (fit, borrowing), policies = grade, line.queue.policies
    if borrowing and policies.when_can_borrow == "TryNextFlavor":
        return False
    return fit is Fit.FITS or (fit > Fit.NO_VICTIMS and policies.when_can_preempt != "TryNextFlavor")


def _merit(line: Line, grade: Grade) -> tuple[int, int, int]:
    fit, borrowing = grade
    prospect = min(fit, Fit.PREEMPTS)
    if line.queue.policies.preference == "PreemptionOverBorrowing":
        return prospect, -borrowing, fit
    return prospect, fit, -borrowing


def _to_make_room_for(found: Nomination) -> Usage:
    """Here Kueue gives no credit for a pod set that shrinks to nothing."""
    claim, usage = found.claim, dict[Slot, int]()
    for position, option in found.chosen:
        count = claim.counts[position]
        growth = count - claim.old.counts[position] if claim.old else count
        for slot, cost in option.costs:
            if count and growth and cost:
                usage[slot] = usage.get(slot, 0) + cost * growth
    return usage


def _victims(ledger: Ledger, found: Nomination, usage: Usage) -> list[Workload]:
    line, claim = found.line, found.claim
    if not _may_find_victims(ledger, line, claim, usage):
        return []
    return victims(ledger, line.queue, Rank(claim.job.priority, claim.created), usage) or []


def _may_find_victims(ledger: Ledger, line: Line, claim: Claim, usage: Usage) -> bool:
    """Spares the search through every Workload of the cohort, which mostly ends with nothing."""
    queue, policies = line.queue, line.queue.policies
    if policies.within_queue != NEVER:
        safe = claim.job.priority + (policies.within_queue == "LowerOrNewerEqualPriority")
        if any(holders and priority < safe for priority, holders in line.priorities.items()):
            return True
    if policies.reclaim == NEVER or not queue.parent:
        return False
    root = len(line.heights) - 1
    return policies.preempt_to_borrow != NEVER or all(
        ledger.borrowing_level(queue, slot, amount) < root for slot, amount in usage.items()
    )
