"""Who holds quota and who waits for it, kept in step with the View that the controller reads."""

from scalegate.model.parsing import Key
from scalegate.model.pods import PodShape
from scalegate.model.queues import ClusterQueue
from scalegate.model.view import View
from scalegate.policy.problems.queues import closed_to, unavailable
from scalegate.quota.ledger import Ledger
from scalegate.simulation.kueue.claims import Claim, Flavors, Terms, terms_of
from scalegate.simulation.kueue.jobs import Job
from scalegate.simulation.kueue.lines import Line, Tree


class Books:
    """It stands for one state of the queues, cohorts and flavors. After a change there are new books."""

    def __init__(self, view: View) -> None:
        self._view = view
        self.ledger = Ledger(view, empty=True)  # only `hold` puts usage in it
        self.stirred: dict[Tree, None] = {}  # the trees that need a cycle
        self.lines: dict[str, Line] = {}
        self._terms: dict[tuple[str, str, bool, PodShape], Terms] = {}
        self._doors: dict[Key, Line | str] = {}
        trees: dict[tuple[bool, str], Tree] = {}
        for queue in view.queues:
            above = view.ancestors(queue) or []
            tree = trees.setdefault((bool(above), (above[-1] if above else queue).name), Tree())
            self.lines[queue.name] = Line(queue, tree, (0, *(self._height(each.name) for each in above)))

    def _height(self, cohort: str) -> int:
        below = (self._height(each.name) for each in self._view.cohorts_in[cohort])
        return max(below, default=0) + 1

    def line_for(self, job: Job) -> Line | str:
        """Or why the job cannot even queue."""
        key = job.local_queue
        if key not in self._doors:
            view, queue = self._view, self._view.queue_behind(key)
            problem = unavailable(view, key) or (queue and closed_to(view, queue, key[0]))
            self._doors[key] = self.lines[queue.name] if queue and not problem else str(problem)
        return self._doors[key]

    def terms(self, queue: ClusterQueue, job: Job) -> tuple[Terms, ...]:
        found = []
        for pod_set in job.pod_sets:
            key = queue.name, job.namespace, job.kind == "Pod", pod_set.shape
            if (terms := self._terms.get(key)) is None:
                terms = self._terms[key] = terms_of(self._view, queue, job.namespace, pod_set.shape, key[2])
            found.append(terms)
        return tuple(found)

    def enqueue(self, claim: Claim, line: Line) -> None:
        job = claim.job
        claim.queue, claim.resume = line.queue.name, {}
        claim.terms = claim.terms or self.terms(line.queue, job)
        # Kueue leaves the replaced slice out of the comparison, though it decides how much is asked for.
        claim.likeness = job.priority, claim.counts, claim.terms, *(each.name for each in job.pod_sets)
        line.add(claim)
        self.stirred[line.tree] = None

    def dequeue(self, claim: Claim) -> None:
        if claim.likeness is not None:
            line = self.lines[claim.queue]
            line.remove(claim)
            claim.likeness = None
            self.stirred[line.tree] = None

    def hold(self, claim: Claim, flavors: Flavors) -> None:
        claim.flavors = flavors
        usage = claim.usage = {}
        for pod_set, count, terms in zip(claim.job.pod_sets, claim.counts, claim.terms, strict=True):
            for resource, flavor in flavors[pod_set.name].items():
                usage[flavor, resource] = usage.get((flavor, resource), 0) + count * terms.cost.get(
                    resource, 0
                )
        if line := self.lines.get(claim.queue):
            self.ledger.charge(line.queue, claim.usage)
            line.priorities[claim.job.priority] += 1

    def release(self, claim: Claim) -> None:
        if line := self.lines.get(claim.queue):
            self.ledger.charge(line.queue, {slot: -amount for slot, amount in claim.usage.items()})
            line.priorities[claim.job.priority] -= 1
            line.tree.freed = True
            self.stirred[line.tree] = None
