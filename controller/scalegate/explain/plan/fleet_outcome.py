"""A plan for the fleet as a value, in JSON and in sentences."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from scalegate.explain.plan.answer import Replicas
from scalegate.explain.plan.outcome import Plan, Victim, preemption_note
from scalegate.explain.wording import listed
from scalegate.model.quantity import format_amount, summed
from scalegate.model.queues import Slot, Usage
from scalegate.model.view import View
from scalegate.policy.returns import is_fallback
from scalegate.quota.ledger import Ledger

PREFERRED, FALLBACK, WAITING = "preferred", "fallback", "waiting"

_AFRESH = (
    "These manifests have not been applied, so each side starts from nothing. "
    "To see whom a change of quota would preempt, plan live or on objects saved from the cluster."
)


@dataclass(frozen=True, slots=True)
class Account:
    nominal: int
    used: int
    overdrawn: int  # what it uses above its quota, and could not even borrow

    @property
    def above(self) -> int:
        return max(0, self.used - self.nominal)

    def to_json(self, resource: str) -> dict[str, str]:
        amounts = {"nominalQuota": self.nominal, "used": self.used, "aboveQuota": self.above}
        return {key: format_amount(resource, amount) for key, amount in amounts.items()}


@dataclass(frozen=True, slots=True)
class QueuePlan:
    name: str
    cohort: str
    relatives: str  # the same for all queues that share quota
    accounts: Mapping[Slot, tuple[Account, Account]]  # before and after

    def to_json(self) -> dict[str, Any]:
        flavors: dict[str, dict[str, Any]] = {}
        for (flavor, resource), (before, after) in self.accounts.items():
            sides = {"before": before.to_json(resource), "after": after.to_json(resource)}
            flavors.setdefault(flavor, {})[resource] = sides
        return {"name": self.name, "cohort": self.cohort or None, "flavors": flavors}


def queue_plans(before: View, after: View) -> list[QueuePlan]:
    ledgers = Ledger(before), Ledger(after)

    def account(ledger: Ledger, name: str, slot: Slot) -> Account:
        (queue,) = ledger.view.queue_named[name]
        nominal, used = queue.quotas[slot].nominal, ledger.used(queue, slot)
        return Account(nominal, used, max(0, min(used - nominal, ledger.overdrawn(queue, slot))))

    plans = []
    for queue in sorted(after.queues, key=lambda each: each.name):
        name, above = queue.name, after.ancestors(queue)
        accounts = {s: (account(ledgers[0], name, s), account(ledgers[1], name, s)) for s in queue.quotas}
        plans.append(QueuePlan(name, queue.parent, f"cohort/{above[-1].name}" if above else name, accounts))
    return plans


@dataclass(frozen=True, slots=True)
class ClusterPlan:
    plan: Plan
    before: Replicas
    ran_before: bool

    @property
    def title(self) -> str:
        return self.plan.subject.entry.title

    @property
    def changes(self) -> bool:
        same = all(each.final == self.before[each.group.name] for each in self.plan.groups)
        return not same or self.ran_before != self.plan.starts

    @property
    def needs_a_word(self) -> bool:
        held_back = any(each.waiting or each.hold for each in self.plan.groups)
        return self.changes or held_back or not self.plan.starts or bool(self.plan.subject.cluster.gates)

    def sentences(self) -> Iterator[str]:
        plan = self.plan
        if plan.starts:
            yield from (line for each in plan.groups for line in each.sentences())
        else:
            yield from (f"{g.group.name} does not fit: {g.hold.evidence}." for g in plan.groups if g.hold)
        yield from (
            note for note in plan.notes if not (plan.victims and note == preemption_note([*plan.victims]))
        )
        for each in plan.groups:
            gate = plan.subject.cluster.gates.get(each.group.name)
            if gate and each.wanted <= gate.allow:
                yield (
                    f"{each.group.name} has a gate now, so Ray may want more of it than its replicas show; "
                    f"say how many with --replicas CLUSTER/{each.group.name}=N."
                )


@dataclass(frozen=True, slots=True)
class Preemption:
    """All that one owner loses in one queue to another."""

    victims: Sequence[Victim]

    @property
    def first(self) -> Victim:
        return self.victims[0]

    @property
    def frees(self) -> Usage:
        return summed(each.usage for each in self.victims)

    def to_json(self) -> dict[str, Any]:
        first = self.first
        frees: dict[str, dict[str, str]] = {}
        for (flavor, resource), amount in self.frees.items():
            frees.setdefault(flavor, {})[resource] = format_amount(resource, amount)
        return {
            "name": first.owner,
            "clusterQueue": first.queue,
            "by": first.by,
            "wholeCluster": first.whole_cluster,
            "workloads": [each.workload for each in self.victims],
            "frees": frees,
        }


@dataclass(frozen=True, slots=True)
class FleetPlan:
    queues: Sequence[QueuePlan]
    clusters: Sequence[ClusterPlan]
    victims: Sequence[Victim]
    afresh: bool  # nothing in the input runs yet

    def around(self, namespace: str) -> "FleetPlan":
        """The clusters of one namespace, the others that change, and the queues that concern them."""
        hit = {each.owner for each in self.victims}
        clusters = [
            each
            for each in self.clusters
            if each.plan.subject.entry.namespace == namespace or each.changes or each.title in hit
        ]
        used = {group.queue for each in clusters for group in each.plan.groups}
        used |= {each.name for each in self.queues if any(old != new for old, new in each.accounts.values())}
        shared = {each.relatives for each in self.queues if each.name in used}
        return replace(self, clusters=clusters, queues=[q for q in self.queues if q.relatives in shared])

    def preemptions(self) -> list[Preemption]:
        found: dict[tuple[str, str, str], list[Victim]] = {}
        for each in self.victims:
            found.setdefault((each.owner, each.queue, each.by), []).append(each)
        return [Preemption(each) for each in found.values()]

    def replicas(self) -> Counter[tuple[str, str]]:
        """In the end, by queue and by PREFERRED, FALLBACK or WAITING."""
        counts = Counter[tuple[str, str]]()
        for each in self.clusters:
            for group in each.plan.groups:
                lower = is_fallback(each.plan.subject.cluster, group.group)
                counts[group.queue, FALLBACK if lower else PREFERRED] += group.final
                counts[group.queue, WAITING] += group.waiting
        return counts

    def notes(self) -> list[str]:
        """Those about queues, and about the plan as a whole."""
        notes = []
        for queue in self.queues:
            over = [
                f"{format_amount(resource, after.overdrawn)} {resource} of flavor {flavor}"
                for (flavor, resource), (_, after) in queue.accounts.items()
                if after.overdrawn
            ]
            if over:
                notes.append(
                    f"ClusterQueue {queue.name} uses {listed(over)} more than it has or can borrow. "
                    "Kueue stops nothing for that, and admits no more there until enough has ended."
                )
        cut = any(old.nominal != new.nominal for each in self.queues for old, new in each.accounts.values())
        return notes + [_AFRESH] * (
            self.afresh and cut and any(any(c.before.values()) for c in self.clusters)
        )

    def to_json(self) -> dict[str, Any]:
        preemptions = self.preemptions()
        preempted_by: dict[str, list[str]] = {}
        for each in preemptions:
            preempted_by.setdefault(each.first.owner, []).append(each.first.by)
        clusters = []
        for cluster in self.clusters:
            item = cluster.plan.to_json()
            for name, group in item["groups"].items():
                group["before"] = cluster.before[name]
            clusters.append(
                item | {"ranBefore": cluster.ran_before, "preemptedBy": preempted_by.get(cluster.title, [])}
            )
        return {
            "queues": [each.to_json() for each in self.queues],
            "clusters": clusters,
            "preemptions": [each.to_json() for each in preemptions],
            "notes": self.notes(),
        }
