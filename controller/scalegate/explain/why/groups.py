"""For one worker group: what holds it back, where its demand goes, and what would end that."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field

from scalegate.contract.gates import NO_CAPACITY, QUOTA_EXCEEDED
from scalegate.contract.times import format_duration
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.status.report import GroupStatus, Status, limit_sentences
from scalegate.explain.why.accounts import Account, accounts_around
from scalegate.explain.why.demand import last_fallbacks, where_demand_goes
from scalegate.explain.why.returns import ways_back
from scalegate.explain.wording import counted, listed, sentence
from scalegate.model.quantity import format_amount
from scalegate.model.queues import ClusterQueue, Quota
from scalegate.policy.assessment import Assessment, GroupAssessment
from scalegate.quota.assign import Shortage

_MOST_QUEUES = 4  # in words; JSON has them all


@dataclass(slots=True)
class GroupAnswer:
    status: GroupStatus
    headline: str
    lines: list[str] = field(default_factory=list)
    shortages: list[tuple[Shortage, list[Account]]] = field(default_factory=list)


class GroupExplainer:
    def __init__(
        self,
        assessment: Assessment,
        whole: Status,
        status: GroupStatus,
        assessed: GroupAssessment,
        blind: bool,
    ) -> None:
        """`blind` says that the quota is out of sight, so that only the gate's own record counts."""
        self._assessment, self._whole, self._status, self._assessed = assessment, whole, status, assessed
        self._view, self._now, self._blind = assessment.ledger.view, assessment.now, blind
        allocation = assessed.allocation
        self._queue = self._view.queue_named.one(allocation.queue)
        # Once Ray has withdrawn the replicas that do not fit, the question is what one more would take.
        self._replicas = allocation.wanted if allocation.short else status.group.replicas + 1
        for_quota = allocation.short or any(each.cause == QUOTA_EXCEEDED for each in assessed.limits)
        self._lacking = assessment.shortages(allocation, self._replicas) if for_quota and not blind else ()
        member = assessment.clusters[whole.subject.cluster.uid].member
        if self._lacking and member.pending and not member.admitted:
            self._lacking = allocation.shortages  # of all its pods: even those that run hold no quota

    def explain(self) -> GroupAnswer:
        status, cluster = self._status, self._whole.subject.cluster
        answer = GroupAnswer(status, self._headline())
        if queue := self._queue:
            for shortage in self._lacking:
                accounts = accounts_around(self._view, queue, (shortage.flavor, shortage.resource))
                answer.shortages.append((shortage, accounts))
                answer.lines += self._shortage(queue, shortage, accounts)
        if not cluster.suspended:
            answer.lines += self._limits()
            if status.gate or status.limits or self._assessed.allocation.short:
                problems = self._assessment.clusters[cluster.uid].problems
                answer.lines += [where_demand_goes(self._whole, status, problems), *self._gate()]
        answer.lines += [*last_fallbacks(self._whole, status, self._now), *self._other_reasons()]
        answer.lines += ways_back(self._whole, status, self._now)
        return answer

    def _headline(self) -> str:
        status, group, gate = self._status, self._status.group, self._status.gate
        if gate:
            state = f"has been gated at {counted(gate.allow)} for {format_duration(self._now - gate.since)}"
        else:
            state = "is gated" if status.other_gates else "is not gated"
        counts = {"admitted": status.admitted, "scheduled": status.scheduled, "running": status.running}
        known = [f"{count} {name}" for name, count in counts.items() if count is not None]
        known = known[-1:] if len(set(counts.values())) == 1 else known
        wants = f"Ray wants {counted(group.replicas)}" + (f", and has {listed(known)}" if known else "")
        return f"Group {group.name} (priority {group.priority}) {state}. {wants}."

    def _shortage(self, queue: ClusterQueue, shortage: Shortage, accounts: list[Account]) -> Iterator[str]:
        if self._assessed.allocation.short:
            yield f"The quota is short by {_missing(shortage)}."
        else:
            yield f"There is no room for one more replica: the quota is short by {_missing(shortage)}."
        yield from (f"  {line}" for each in accounts[:_MOST_QUEUES] for line in each.sentences())
        if ahead := self._assessment.ledger.used(queue, accounts[0].slot) - accounts[0].used:
            amount = f"{format_amount(shortage.resource, ahead)} {shortage.resource}"
            yield f"  Pods that already wait in the queue will take {amount} of the unused quota."

    def _limits(self) -> Iterator[str]:
        for limit in self._status.limits:
            if limit.cause != QUOTA_EXCEEDED or not self._lacking:  # else the shortages have said more
                yield f"It {limit_sentences(limit)}"

    def _gate(self) -> Iterator[str]:
        gate, limits = self._status.gate, self._status.limits
        if self._lacking and self._queue:
            yield from self._way_out(self._queue)
        if gate is None:
            if limits:
                yield "The controller has yet to gate it. If that does not change, run scalegate doctor."
            return
        for reason, ended in self._assessed.ended.items():
            step = (
                f"{reason} no longer holds it back" if limits else "the controller is about to clear the gate"
            )
            yield sentence(f"{ended.why}, so {step}")
        if gate.is_stale(self._now):
            yield (
                "The gate's retry is overdue, so Ray ignores the gate. "
                "No controller seems to watch this cluster: run scalegate doctor."
            )
        elif gate.probe:
            yield "A retry is under way: Ray may try one more replica here, and no work waits for that one."
        elif limits:
            yield f"The next retry is in {format_duration(gate.retry_at - self._now)}."

    def _way_out(self, queue: ClusterQueue) -> Iterator[str]:
        by_flavor = {
            each.flavor: [s for s in self._lacking if s.flavor == each.flavor] for each in self._lacking
        }
        ways = " or ".join(" and ".join(map(_missing, each)) for each in by_flavor.values())
        if self._assessed.allocation.short:
            yield f"For all {counted(self._replicas)} to be admitted, free or add {ways}."
        else:
            yield f"To let the group grow again, free or add {ways}."
        words = ["--replicas", f"{self._status.group.name}={self._replicas}"]
        for each in next(iter(by_flavor.values())):
            nominal = queue.quotas.get((each.flavor, each.resource), Quota()).nominal
            amount = format_amount(each.resource, nominal + each.needed - each.room)
            words += ["--set", f"{queue.name}/{each.flavor}/{each.resource}={amount}"]
        yield f"  To preview that: {command_for(self._whole.subject, 'plan', *words)}"

    def _other_reasons(self) -> Iterator[str]:
        status, group = self._status, self._status.group
        words = [pod.unschedulable for pod in self._assessed.allocation.pods if pod.unschedulable is not None]
        if words and all(each.cause != NO_CAPACITY for each in status.limits):
            yield f"There is quota but no node for {counted(len(words), 'pod')}: {words[0]}"
        if status.other_gates:
            yield f"Another controller gates it with {listed(status.other_gates)}."
        if group.replicas >= group.max_replicas:
            yield "It is at its maxReplicas; raise that to let it grow."
        if group.suspended:
            yield "The group's own suspend field is set, so it has no pods."


def command_for(subject: Subject, verb: str, *words: str) -> str:
    return shlex.join(["scalegate", verb, subject.entry.name, "-n", subject.entry.namespace, *words])


def _missing(shortage: Shortage) -> str:
    amount = format_amount(shortage.resource, shortage.needed - shortage.room)
    return f"{amount} {shortage.resource} of flavor {shortage.flavor}"
