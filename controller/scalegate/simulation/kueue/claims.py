"""A Workload as the scheduler holds it, and the record of it that the controller reads."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from scalegate.model.parsing import Condition
from scalegate.model.pods import PodShape
from scalegate.model.quantity import Resources
from scalegate.model.queues import ClusterQueue, Slot, Usage
from scalegate.model.view import View
from scalegate.model.workloads import Eviction, Holding, PodSet, Workload
from scalegate.quota.cost import pod_cost
from scalegate.quota.flavors import is_eligible
from scalegate.simulation.kueue.jobs import Job

Flavors = dict[str, dict[str, str]]  # by pod set, then by resource
# Where the next attempt starts in a resource group's flavors, by the positions of the pod set and the part.
Resume = dict[tuple[int, int], int]


@dataclass(frozen=True, slots=True)
class Option:
    """A flavor that a pod may use for one resource group."""

    position: int
    flavor: str
    costs: tuple[tuple[Slot, int], ...]  # of one pod
    is_last: bool


@dataclass(frozen=True, slots=True, eq=False)
class Terms:
    """What one pod costs in one queue, and where. Equal pods share one object, and so compare quickly."""

    cost: Resources
    parts: tuple[tuple[Option, ...], ...]  # for each resource group that the pod draws on
    uncovered: str  # a resource that the queue has no quota for


def terms_of(view: View, queue: ClusterQueue, namespace: str, shape: PodShape, as_pod: bool) -> Terms:
    cost = dict(pod_cost(view, namespace, shape, as_pod=as_pod))
    if queue.covers("pods"):
        cost["pods"] = 1
    parts = []
    for group in queue.resource_groups:
        if resources := [name for name in cost if name in group.resources]:
            options = (
                Option(
                    position, name, tuple(((name, r), cost[r]) for r in resources), name == group.flavors[-1]
                )
                for position, name in enumerate(group.flavors)
                if (flavor := view.flavor_named.one(name)) and is_eligible(shape, flavor)
            )
            parts.append(tuple(options))
    ignores = view.config is not None and view.config.quota_check == "IgnoreUndeclared"
    uncovered = (name for name, amount in cost.items() if amount and not ignores and not queue.covers(name))
    covered = {name: amount for name, amount in cost.items() if queue.covers(name)}
    return Terms(covered, tuple(parts), next(uncovered, ""))


def pinned(view: View, job: Job, flavors: Flavors) -> Job:
    """Kueue writes its flavors' node labels into a job that it starts, and each later slice copies them."""
    pod_sets = []
    for pod_set in job.pod_sets:
        selector = dict(pod_set.shape.node_selector)
        for flavor in filter(None, map(view.flavor_named.one, flavors[pod_set.name].values())):
            selector.update(flavor.node_labels)
        shape = replace(pod_set.shape, node_selector=tuple(sorted(selector.items())))
        pod_sets.append(replace(pod_set, shape=shape))
    return replace(job, pod_sets=tuple(pod_sets))


@dataclass(frozen=True, slots=True, kw_only=True)
class _Record(Workload):
    """Each search for victims asks every Workload of the cohort for its usage, and here the sum is known."""

    total: Usage

    def usage(self) -> Usage:
        return self.total


@dataclass(slots=True, eq=False)
class Claim:
    job: Job
    uid: str  # they sort by age
    created: float
    counts: tuple[int, ...]  # in the order of the job's pod sets
    replaces: str = ""
    old: "Claim | None" = None  # the slice that it replaces, while that holds quota
    generation: int = 1
    verdict: Condition | None = None
    eviction: Eviction | None = None
    # While it stands in a line.
    queue: str = ""
    terms: tuple[Terms, ...] = ()
    likeness: Hashable = None  # Kueue gives all Workloads that are alike the answer of the first
    resume: Resume = field(default_factory=dict)
    # While it holds quota.
    reserved_at: float | None = None
    flavors: Flavors = field(default_factory=dict)
    usage: Usage = field(default_factory=dict)

    @property
    def order(self) -> tuple[int, str]:
        return -self.job.priority, self.uid

    def refuse(self, reason: str, message: str) -> None:
        self.verdict = Condition(
            type="QuotaReserved", status="False", reason=reason, message=message, generation=self.generation
        )

    def counts_by_name(self) -> dict[str, int]:
        return {each.name: count for each, count in zip(self.job.pod_sets, self.counts, strict=True)}

    def holdings(self) -> dict[str, Holding]:
        return {
            each.name: Holding(count, self.flavors[each.name], terms.cost)
            for each, count, terms in zip(self.job.pod_sets, self.counts, self.terms, strict=True)
        }

    def record(self) -> Workload:
        job, holds = self.job, self.reserved_at is not None
        return _Record(
            total=self.usage if holds else {},
            uid=self.uid,
            namespace=job.namespace,
            name=self.uid,
            owner_uid=job.uid,
            owner_kind=job.kind,
            owner_name=job.name,
            local_queue=job.local_queue,
            priority=job.priority,
            created=self.created,
            generation=self.generation,
            active=True,
            replaces=self.replaces,
            pod_sets=tuple(
                each if each.count == count else PodSet(name=each.name, count=count, shape=each.shape)
                for each, count in zip(job.pod_sets, self.counts, strict=True)
            ),
            reserved_in=self.queue if holds else "",
            holdings=self.holdings() if holds else {},
            verdict=self.verdict,
            requested={},
            pending_checks=(),
            backing_off=False,
            reserved_at=self.reserved_at,
            eviction=self.eviction,
        )
