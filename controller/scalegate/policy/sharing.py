"""Handing a cohort's room out, once, to the Workloads that wait for it."""

from scalegate.policy.claims import Claim
from scalegate.policy.memory import Stopwatch, Timers
from scalegate.policy.verdict import Verdict
from scalegate.quota.assign import Assignment, Counts, Request


def hand_out(claims: list[Claim], stopwatch: Stopwatch, timers: Timers) -> None:
    """First to the claims that fit whole, since Kueue admits those whatever we do. Then to trimmed ones."""
    blocked: set[str] = set()
    rest: list[tuple[Claim, Request]] = []
    for claim in claims:
        request = claim.request
        if request and (request.queue.name in blocked or not _grant_whole(claim, request, stopwatch, timers)):
            rest.append((claim, request))
            if request.queue.policies.strategy == "StrictFIFO":
                blocked.add(request.queue.name)
    for claim, request in rest:
        behind_head = request.queue.name in blocked
        if not (behind_head and _grant_whole(claim, request, stopwatch, timers)) and claim.member:
            _grant_part(claim, request)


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


def _grant_part(claim: Claim, request: Request) -> None:
    member = claim.member
    is_slice = member is not None and member.pending is claim.workload
    steps = {name: group.hosts for name, group in claim.groups.items()} if is_slice else {}
    claim.granted = request.trim(claim.wanted, steps) if steps else None
    least: Counts = claim.granted or claim.wanted | {name: request.asks[name].held for name in steps}
    for name in claim.groups:
        if claim.granted is None or claim.granted[name] < claim.wanted[name]:
            claim.shortages[name] = request.assign(least | {name: claim.wanted[name]})
    # A suspended cluster has no autoscaler to trim it, so it takes nothing until all of it fits.
    if claim.granted is not None and member and not member.cluster.suspended:
        _charge(claim, request, request.assign(claim.granted))


def _charge(claim: Claim, request: Request, assignment: Assignment) -> None:
    claim.assignment = assignment
    request.charge(assignment)
