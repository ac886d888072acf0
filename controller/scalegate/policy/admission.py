"""What Kueue will admit of the waiting Workloads. A cohort's room is handed out once, in Kueue's order."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from scalegate.model.workloads import Workload
from scalegate.policy.faults import Faults
from scalegate.policy.memory import Stopwatch, Timers
from scalegate.policy.verdict import Verdict, is_for_topology
from scalegate.policy.waiting import WaitingWorkload
from scalegate.quota.assign import Assignment, Counts, Request


def predict_admission(
    workloads: list[WaitingWorkload], stopwatch: Stopwatch, timers: Timers, faults: Faults | None = None
) -> None:
    """Fills in what each is granted, and charges that to its ledger."""
    for each in workloads:
        if each.member and each.request and each.verdict is Verdict.UNDECIDED:
            each.unanswered = _lasted(stopwatch, each.workload, "undecided", timers.verdict_grace)
    turn = _Turn(stopwatch, timers, faults or Faults(raising=True))
    # Kueue admits those that fit whole whatever we do, so they come before those that must be trimmed.
    turn.serve(workloads, lambda each, _: each.wanted, turn.whole)
    turn.serve([each for each in workloads if not each.fits], _trimmed, turn.trimmed)


@dataclass(frozen=True, slots=True)
class _Turn:
    stopwatch: Stopwatch
    timers: Timers
    faults: Faults
    blocked: set[str] = field(default_factory=set)  # StrictFIFO queues whose first Workload does not fit

    def serve(
        self,
        workloads: list[WaitingWorkload],
        would_take: Callable[[WaitingWorkload, Request], Counts | None],
        grant: Callable[[WaitingWorkload, Request], None],
    ) -> None:
        """Between queues Kueue serves first what needs no loan, whatever its priority."""
        borrowing: set[str] = set()
        later = []
        for each in workloads:
            if (request := each.request) is None:
                continue
            with self.faults.of(each.member.cluster if each.member else each.workload):
                queue = request.queue
                if queue.parent and queue.name not in borrowing:
                    counts = would_take(each, request)
                    if counts and request.borrows(counts):
                        borrowing.add(queue.name)
                if queue.name in borrowing:  # a queue keeps its own order, so all behind a borrower wait
                    later.append((each, request))
                else:
                    grant(each, request)
        for each, request in later:
            with self.faults.of(each.member.cluster if each.member else each.workload):
                grant(each, request)

    def whole(self, waiting: WaitingWorkload, request: Request) -> None:
        queue = request.queue
        if queue.name in self.blocked:
            return
        if self._is_passed_over(waiting, request):
            waiting.cause, waiting.request = waiting.suspicion, None
        elif not self._grant_whole(waiting, request) and queue.policies.strategy == "StrictFIFO":
            self.blocked.add(queue.name)

    def trimmed(self, waiting: WaitingWorkload, request: Request) -> None:
        behind_head = request.queue.name in self.blocked
        if not (behind_head and self._grant_whole(waiting, request)) and waiting.member:
            _grant_part(waiting, request)

    def _is_passed_over(self, waiting: WaitingWorkload, request: Request) -> bool:
        """With detailed reasons, Kueue 0.19 fails to write its verdict on a resource that the queue lacks."""
        return (
            waiting.suspicion is not None
            and request.assign(waiting.wanted).fits
            and _lasted(self.stopwatch, waiting.workload, "passed over", self.timers.disagree_after)
        )

    def _grant_whole(self, waiting: WaitingWorkload, request: Request) -> bool:
        workload, timers = waiting.workload, self.timers
        assignment = request.assign(waiting.wanted)
        if not assignment.fits and waiting.verdict is not Verdict.PREEMPTING:
            return False
        waiting.granted = waiting.wanted
        if waiting.verdict is Verdict.REFUSED:
            # A refusal for quota may be out of date. One for topology stands whatever the quota.
            wait = timers.disagree_after
            wait = min(wait, timers.verdict_grace) if is_for_topology(workload) else wait
            waiting.disagreed = _lasted(self.stopwatch, workload, ("fits", *waiting.wanted.items()), wait)
        if assignment.fits and not waiting.disagreed:  # what Kueue will not admit keeps no room from others
            _charge(waiting, request, assignment)
        return True


def _lasted(stopwatch: Stopwatch, workload: Workload, condition: Hashable, seconds: float) -> bool:
    """Nothing stops a Workload's clocks while it is admitted, so each eviction starts new ones."""
    return stopwatch.lasted(workload.uid, (condition, workload.eviction and workload.eviction.time), seconds)


def _steps(waiting: WaitingWorkload) -> dict[str, int]:
    """The pod sets that can be cut, with their pods per replica. Only a slice has any."""
    is_slice = waiting.member is not None and waiting.member.pending is waiting.workload
    return {name: group.hosts for name, group in waiting.groups.items()} if is_slice else {}


def _trimmed(waiting: WaitingWorkload, request: Request) -> Counts | None:
    steps = _steps(waiting)
    return request.trim(waiting.wanted, steps) if steps else None


def _grant_part(waiting: WaitingWorkload, request: Request) -> None:
    member, wanted = waiting.member, waiting.wanted
    granted = waiting.granted = _trimmed(waiting, request)
    least = granted or wanted | {name: request.asks[name].held for name in _steps(waiting)}
    for name in waiting.groups:
        if granted is None or granted[name] < wanted[name]:
            waiting.shortages[name] = request.assign(least | {name: wanted[name]})
    # A suspended cluster has no autoscaler to trim it, so it takes nothing until all of it fits.
    if granted is not None and member and not member.cluster.suspended:
        _charge(waiting, request, request.assign(granted))


def _charge(waiting: WaitingWorkload, request: Request, assignment: Assignment) -> None:
    waiting.assignment = assignment
    request.charge(assignment)
