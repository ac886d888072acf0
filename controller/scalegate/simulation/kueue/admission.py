"""Kueue as the rest of a simulation sees it: jobs go in, and admissions and evictions come out."""

from collections import Counter
from collections.abc import Mapping
from itertools import count

from scalegate.model.queues import Usage
from scalegate.model.view import View
from scalegate.model.workloads import Eviction
from scalegate.simulation.kueue.books import Books
from scalegate.simulation.kueue.claims import Claim, Flavors, pinned
from scalegate.simulation.kueue.cycle import Outcome, serve
from scalegate.simulation.kueue.jobs import Admitted, Evicted, Job
from scalegate.simulation.kueue.lines import Tree
from scalegate.simulation.kueue.nomination import Fit, Nomination, nominate

# Preemption takes no time here, so Workloads that preempt each other in turn would stop the clock.
_MOST_PREEMPTIONS_AT_ONCE = 8
_INADMISSIBLE = "Inadmissible"  # Kueue's reason for a Workload that cannot even queue


class Kueue:
    """It reads the View's queues, cohorts and flavors, and is the only writer of its Workloads.

    The View is up to date after `schedule`.
    """

    def __init__(self, view: View) -> None:
        self.over_admissions = 0  # the times that it admitted more than there was, as Kueue 0.19.2 does
        self.left_running = 0  # the times that it evicted a job and did not stop it
        self._view = view
        self._books = Books(view)
        self._holding: dict[str, Claim] = {}  # by the job's uid, like the next
        self._waiting: dict[str, Claim] = {}
        self._numbers = count()
        self._unwritten: dict[Claim, None] = {}
        self._news: list[Admitted | Evicted] = []
        self._changed_queues: set[str] = set()
        self._changed_jobs: set[str] = set()

    def submit(self, job: Job, now: float) -> None:
        self._wait(self._claim(job, tuple(each.count for each in job.pod_sets), now))

    def resize(self, uid: str, counts: Mapping[str, int], now: float) -> None:
        """Pod sets that `counts` leaves out stay as they are."""
        held, waiting = self._holding.get(uid), self._waiting.get(uid)
        claim = waiting or self._holding[uid]
        new = tuple((claim.counts_by_name() | dict(counts)).values())
        if new == claim.counts:
            return
        if waiting:  # it is edited in place, and until its admission the old slice keeps all that it has
            self._books.dequeue(waiting)
            waiting.counts, waiting.generation = new, waiting.generation + 1
            self._wait(waiting)
        elif not claim.job.elastic:  # Kueue stops a job that no longer matches its Workload
            self.finish(uid)
            self._news.append(Evicted(uid, "OutOfSync"))
            self._wait(self._claim(claim.job, new, now))
        elif all(after <= before for after, before in zip(new, claim.counts, strict=True)):
            self._books.release(claim)
            claim.counts, claim.generation = new, claim.generation + 1
            self._books.hold(claim, claim.flavors)
            self._write(claim)
        else:
            successor = self._claim(claim.job, new, now)
            successor.old, successor.replaces, successor.terms = held, claim.uid, claim.terms
            self._wait(successor)

    def finish(self, uid: str) -> None:
        if waiting := self._waiting.pop(uid, None):
            self._books.dequeue(waiting)
            self._erase(waiting)
        if held := self._holding.pop(uid, None):
            self._books.release(held)
            self._erase(held)

    def quota_changed(self, now: float) -> None:
        """Call it after any change to a ClusterQueue, Cohort, LocalQueue or ResourceFlavor of the View."""
        self._books = Books(self._view)
        for claim in self._holding.values():
            self._books.hold(claim, claim.flavors)
        for claim in list(self._waiting.values()):
            claim.likeness, claim.terms = None, ()
            self._wait(claim)
        for claim in list(self._holding.values()):
            local = self._view.local_queue_named.one(claim.job.local_queue)
            queue = self._view.queue_named.one(claim.queue)
            if local and local.stop == "HoldAndDrain":
                self._evict(claim, Eviction("LocalQueueStopped", "The LocalQueue is stopped", now))
            elif queue and queue.policies.stop == "HoldAndDrain":
                self._evict(claim, Eviction("ClusterQueueStopped", "The ClusterQueue is stopped", now))

    def schedule(self, now: float) -> list[Admitted | Evicted]:
        """Runs Kueue's cycles until nothing moves. What has happened, in its order."""
        stirred = self._books.stirred
        while stirred:
            tree = next(iter(stirred))
            self._settle(tree, now)
            del stirred[tree]
        for claim in list(self._unwritten):
            self._write(claim)
        news, self._news = self._news, []
        return news

    def granted(self, uid: str) -> dict[str, int]:
        return held.counts_by_name() if (held := self._holding.get(uid)) else {}

    def usage(self, uid: str) -> Usage:
        return held.usage if (held := self._holding.get(uid)) else {}

    def is_waiting(self, uid: str) -> bool:
        return uid in self._waiting

    def why_waiting(self, uid: str) -> str:
        claim = self._waiting[uid]
        return claim.verdict.message if claim.verdict else "it stands behind a Workload that does not fit"

    def take_changed(self) -> set[str]:
        """The ClusterQueues whose Workloads have changed since the last call."""
        changed, self._changed_queues = self._changed_queues, set()
        return changed

    def take_changed_jobs(self) -> set[str]:
        changed, self._changed_jobs = self._changed_jobs, set()
        return changed

    def _claim(self, job: Job, counts: tuple[int, ...], now: float) -> Claim:
        return Claim(job, f"workload-{next(self._numbers):010}", now, counts)

    def _wait(self, claim: Claim) -> None:
        self._waiting[claim.job.uid] = claim
        self._unwritten[claim] = None
        if isinstance(line := self._books.line_for(claim.job), str):
            claim.refuse(_INADMISSIBLE, line)
            return
        if claim.verdict and claim.verdict.reason == _INADMISSIBLE:
            claim.verdict = None
        self._books.enqueue(claim, line)

    def _settle(self, tree: Tree, now: float) -> None:
        """Kueue brings back what it has set aside a second after quota is freed, so the others go first."""
        preemptions = Counter[Claim]()
        while True:
            # A StrictFIFO head is never set aside. Its attempts are over when they start to repeat.
            tried: set[object] = set()
            while tree.ready:
                heads = [(line, line.head()) for line in tree.ready]
                attempt = tuple((claim, *claim.resume.items()) for _, claim in heads)
                if attempt in tried:
                    break
                tried.add(attempt)
                nominations = [nominate(self._books.ledger, line, claim) for line, claim in heads]
                for each in nominations:
                    if each.victims and preemptions[each.claim] >= _MOST_PREEMPTIONS_AT_ONCE:
                        each.fit, each.victims = Fit.NO_VICTIMS, []
                outcome = serve(self._books.ledger, nominations)
                self._carry_out(outcome, now)
                if outcome.admitted or outcome.preempting:
                    preemptions.update(each.claim for each in outcome.preempting)
                    tried.clear()
            if not tree.freed:
                return
            tree.bring_back()

    def _carry_out(self, outcome: Outcome, now: float) -> None:
        for head in outcome.refused:
            self._refuse(head)
            if not head.resume and not head.line.is_strict:
                head.line.set_aside(head.claim)
        for head in outcome.skipped:
            self._refuse(head, "Workload no longer fits after processing another workload")
        for head in outcome.admitted:
            self._admit(head, now)
        if len(outcome.admitted) > 1 and any(map(self._is_overdrawn, outcome.admitted)):
            self.over_admissions += 1
        for head in outcome.preempting:
            head.claim.resume = {}
            head.line.preemptor = None if head.line.is_strict else head.claim
        for head in outcome.preempting:
            words = f"Preempted to accommodate a workload (UID: {head.claim.uid})"
            for victim in head.victims:
                self._evict(self._holding[victim.owner_uid], Eviction("Preempted", words, now), head.claim)

    def _is_overdrawn(self, head: Nomination) -> bool:
        grown = (slot for slot, amount in head.usage.items() if amount > 0)
        return any(self._books.ledger.overdrawn(head.line.queue, slot) for slot in grown)

    def _refuse(self, head: Nomination, message: str = "") -> None:
        """Only the first refusal of a size is written down. Later ones tell the controller nothing new."""
        claim = head.claim
        claim.resume = head.resume
        if claim.verdict is None or claim.verdict.generation != claim.generation:
            claim.refuse("Pending", message or head.complaint())
            self._unwritten[claim] = None

    def _admit(self, head: Nomination, now: float) -> None:
        claim, job = head.claim, head.claim.job
        self.finish(job.uid)  # its place in the line, and the slice that it replaces
        flavors: Flavors = {each.name: {} for each in job.pod_sets}
        for position, option in head.chosen:
            for (_, resource), _ in option.costs:
                flavors[job.pod_sets[position].name][resource] = option.flavor
        claim.reserved_at, claim.old, claim.verdict, claim.eviction = now, None, None, None
        self._holding[job.uid] = claim
        self._books.hold(claim, flavors)
        self._write(claim)
        self._news.append(Admitted(job.uid, claim.counts_by_name(), flavors))

    def _evict(self, claim: Claim, eviction: Eviction, by: Claim | None = None) -> None:
        job = claim.job
        self._books.release(self._holding.pop(job.uid))
        self._erase(claim)
        successor = self._waiting.get(job.uid)
        if successor:  # from now on it needs its whole size
            self.left_running += 1
            self._books.dequeue(successor)
            successor.old, successor.job, successor.terms = None, pinned(self._view, job, claim.flavors), ()
            self._wait(successor)
        elif job.kind != "Pod":
            claim.job = pinned(self._view, job, claim.flavors) if claim.replaces else job
            claim.reserved_at, claim.eviction, claim.terms = None, eviction, ()
            self._wait(claim)
        self._news.append(Evicted(job.uid, eviction.reason, by.job.uid if by else "", successor is not None))

    def _write(self, claim: Claim) -> None:
        self._note(claim)
        self._view.put("Workload", claim.uid, claim.record())

    def _erase(self, claim: Claim) -> None:
        self._note(claim)
        self._view.put("Workload", claim.uid, None)

    def _note(self, claim: Claim) -> None:
        self._unwritten.pop(claim, None)
        self._changed_jobs.add(claim.job.uid)
        if claim.queue:
            self._changed_queues.add(claim.queue)
