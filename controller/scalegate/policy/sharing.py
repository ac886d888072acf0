"""Handing a cohort's room out, once, to the Workloads that wait for it."""

from collections.abc import Callable, Iterator

from scalegate.policy.claims import Claim
from scalegate.policy.memory import Stopwatch, Timers
from scalegate.policy.verdict import Verdict
from scalegate.quota.assign import Assignment, Counts, Request


def hand_out(claims: list[Claim], stopwatch: Stopwatch, timers: Timers) -> None:
    """First to the claims that fit whole, since Kueue admits those whatever we do. Then to trimmed ones."""
    for claim in claims:
        if claim.member and claim.request and claim.verdict is Verdict.UNDECIDED:
            claim.unanswered = stopwatch.lasted(claim.workload.uid, "undecided", timers.verdict_grace)

    blocked: set[str] = set()
    for claim, request in _borrowers_last(claims, lambda claim, _: claim.wanted):
        queue = request.queue
        if queue.name in blocked:
            continue
        if _is_passed_over(claim, request, stopwatch, timers):
            claim.cause, claim.request = claim.suspicion, None
        elif not _grant_whole(claim, request, stopwatch, timers) and queue.policies.strategy == "StrictFIFO":
            blocked.add(queue.name)

    for claim, request in _borrowers_last([each for each in claims if not each.fits], _trimmed):
        behind_head = request.queue.name in blocked
        if not (behind_head and _grant_whole(claim, request, stopwatch, timers)) and claim.member:
            _grant_part(claim, request)


def _borrowers_last(
    claims: list[Claim], would_take: Callable[[Claim, Request], Counts | None]
) -> Iterator[tuple[Claim, Request]]:
    """Between queues Kueue serves first what needs no loan, whatever its priority. Each keeps its order.

    Charge each claim before taking the next.
    """
    borrowing: set[str] = set()
    later = []
    for claim in claims:
        if (request := claim.request) is None:
            continue
        queue = request.queue
        if queue.parent and queue.name not in borrowing:
            counts = would_take(claim, request)
            if counts and request.borrows(counts):
                borrowing.add(queue.name)
        if queue.name in borrowing:
            later.append((claim, request))
        else:
            yield claim, request
    yield from later


def _is_passed_over(claim: Claim, request: Request, stopwatch: Stopwatch, timers: Timers) -> bool:
    """With detailed reasons, Kueue 0.19 fails to write its verdict on a resource that the queue lacks."""
    return (
        claim.suspicion is not None
        and request.assign(claim.wanted).fits
        and stopwatch.lasted(claim.workload.uid, "passed over", timers.disagree_after)
    )


def _grant_whole(claim: Claim, request: Request, stopwatch: Stopwatch, timers: Timers) -> bool:
    assignment = request.assign(claim.wanted)
    if not assignment.fits and claim.verdict is not Verdict.PREEMPTING:
        return False
    claim.granted = claim.wanted
    if claim.verdict is Verdict.REFUSED:
        counts = tuple(claim.wanted.items())
        claim.disagreed = stopwatch.lasted(claim.workload.uid, ("fits", counts), timers.disagree_after)
    if assignment.fits and not claim.disagreed:  # what Kueue will not admit must not keep room from others
        _charge(claim, request, assignment)
    return True


def _steps(claim: Claim) -> dict[str, int]:
    """The pod sets that can be cut, with their pods per replica. Only a slice has any."""
    is_slice = claim.member is not None and claim.member.pending is claim.workload
    return {name: group.hosts for name, group in claim.groups.items()} if is_slice else {}


def _trimmed(claim: Claim, request: Request) -> Counts | None:
    steps = _steps(claim)
    return request.trim(claim.wanted, steps) if steps else None


def _grant_part(claim: Claim, request: Request) -> None:
    member = claim.member
    claim.granted = _trimmed(claim, request)
    least = claim.granted or claim.wanted | {name: request.asks[name].held for name in _steps(claim)}
    for name in claim.groups:
        if claim.granted is None or claim.granted[name] < claim.wanted[name]:
            claim.shortages[name] = request.assign(least | {name: claim.wanted[name]})
    # A suspended cluster has no autoscaler to trim it, so it takes nothing until all of it fits.
    if claim.granted is not None and member and not member.cluster.suspended:
        _charge(claim, request, request.assign(claim.granted))


def _charge(claim: Claim, request: Request, assignment: Assignment) -> None:
    claim.assignment = assignment
    request.charge(assignment)
