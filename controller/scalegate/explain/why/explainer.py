"""Why a cluster does not grow, and why it is still alive, in plain words."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from scalegate.contract.status import ACTIVE
from scalegate.contract.times import format_duration
from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.look import look_at
from scalegate.explain.plan.outcome import shortage_json
from scalegate.explain.status.idleness import idle_sentence
from scalegate.explain.status.report import GroupStatus, Status, status_of
from scalegate.explain.why.accounts import Account, accounts_around
from scalegate.explain.wording import counted, listed
from scalegate.model.clusters import Mode
from scalegate.model.quantity import format_amount
from scalegate.model.queues import Quota
from scalegate.model.ray_resources import demand_of, worth
from scalegate.policy import notices
from scalegate.policy.allocation import Allocation
from scalegate.policy.assessment import ONE_LOOK, GroupAssessment
from scalegate.policy.conditions import lasting_notices
from scalegate.policy.memory import Stopwatch
from scalegate.quota.assign import Shortage

_MOST_QUEUES = 4  # in words; JSON has them all


@dataclass(slots=True)
class GroupAnswer:
    status: GroupStatus
    headline: str
    lines: list[str] = field(default_factory=list)
    shortages: list[tuple[Shortage, list[Account]]] = field(default_factory=list)


@dataclass(frozen=True, slots=True)
class Explanation:
    status: Status
    cluster: list[str]
    groups: list[GroupAnswer]
    idle: str
    unseen: str  # what this user's rights or files leave out

    def to_json(self) -> dict[str, Any]:
        data = self.status.to_json()
        for each in self.groups:
            data["groups"][each.status.group.name] |= {
                "shortages": [
                    shortage_json(shortage) | {"queues": [account.to_json() for account in accounts]}
                    for shortage, accounts in each.shortages
                ],
                "explanation": [each.headline, *map(str.strip, each.lines)],
            }
        data["idle"]["explanation"] = self.idle
        return data | {"explanation": self.cluster, "unseen": self.unseen or None}


class Explainer:
    def __init__(self, snapshot: Snapshot, subject: Subject, now: float, events: Sequence[str] = ()) -> None:
        """`events` are the notes of the controller's Events on the cluster, oldest first."""
        self._snapshot, self._subject, self._now, self._events = snapshot, subject, now, events
        self._view = snapshot.view([subject.cluster])
        self._assessment = look_at(self._view, [subject.cluster.uid], now)
        self._assessed = self._assessment.clusters[subject.cluster.uid]
        self._status = status_of(snapshot, subject, self._assessment)
        self._blind = sorted({*snapshot.lacking(QUEUE_KINDS), *(snapshot.hidden & {"Workload", "Cohort"})})

    def explain(self) -> Explanation:
        groups = list(map(self._group, self._status.groups, self._assessed.groups))
        idle = idle_sentence(self._status.idle, self._subject.cluster, self._now)
        return Explanation(self._status, list(self._cluster()), groups, idle, self._unseen())

    def _cluster(self) -> Iterator[str]:
        subject, cluster = self._subject, self._subject.cluster
        assessed, slices = self._assessed, self._assessed.member.slices
        if subject.finished:
            yield "The job has finished."
        elif slices and not any(each.active for each in slices):
            yield f"Its Workload is deactivated. To bring it back: {self._command('resume')}"
        elif stuck := [each for each in assessed.problems if each.code == "service-suspended"]:
            yield f"{stuck[0].sentence}. To mend: {stuck[0].remedy}"
        elif cluster.suspended and not subject.local_queue:
            yield f"It is suspended. To bring it back: {self._command('resume')}"
        elif cluster.suspended or not subject.exists:
            yield "It has not started" + (": Kueue has yet to admit it." if assessed.member.pending else ".")
        if subject.mode is Mode.NONE:
            yield "It is in no queue, so Kueue holds nothing back."
        if not cluster.autoscaler_spec.enabled:
            yield "Autoscaling is off, so it grows only when you raise a group's replicas."
        told = lasting_notices(self._view, assessed, Stopwatch({}, self._now), ONE_LOOK)
        for notice in told:
            if not self._blind or notice.reason in (notices.INVALID_VALUE, notices.CHECK_PENDING):
                yield f"{notice.note[0].upper()}{notice.note[1:].rstrip('.')}."
        if self._blind or not (told or any(each.allocation.short for each in assessed.groups)):
            for verdict in [each.workload.verdict for each in assessed.waiting if each.workload.verdict][:1]:
                yield f"Kueue says, though it often blames the wrong pod set: {verdict.message}"
        yield from (f"The controller last said: {note}." for note in self._events[-1:])

    def _group(self, status: GroupStatus, assessed: GroupAssessment) -> GroupAnswer:
        group, allocation = status.group, assessed.allocation
        answer = GroupAnswer(status, self._headline(status))
        if (status.gate or allocation.short) and not self._blind:
            self._add_shortages(answer, allocation)
        if (status.gate or allocation.short) and not self._subject.cluster.suspended:
            answer.lines += [self._fallback(status), *self._ending(status, assessed)]
        if status.other_gates:
            answer.lines.append(f"Another controller gates it with {listed(status.other_gates)}.")
        if group.replicas >= group.max_replicas:
            answer.lines.append("It is at its maxReplicas; raise that to let it grow.")
        if group.suspended:
            answer.lines.append("The group is suspended, by its own suspend field.")
        if words := [pod.unschedulable for pod in allocation.pods if pod.unschedulable]:
            answer.lines.append(f"There is quota but no node for {counted(len(words), 'pod')}: {words[0]}")
        return answer

    def _headline(self, status: GroupStatus) -> str:
        group, gate, running = status.group, status.gate, status.running
        counts = f"Ray wants {counted(group.replicas)}" + ("" if running is None else f" and has {running}")
        if gate:
            state = f"has been gated at {counted(gate.allow)} for {format_duration(self._now - gate.since)}"
        else:
            state = "is gated" if status.other_gates else "is not gated"
        return f"Group {group.name} (priority {group.priority}) {state}. {counts}."

    def _add_shortages(self, answer: GroupAnswer, allocation: Allocation) -> None:
        queue = self._view.queue_named.one(allocation.queue)
        replicas = allocation.wanted if allocation.short else allocation.group.replicas + 1
        if queue is None:
            return
        for shortage in self._assessment.shortages(allocation, replicas):
            accounts = accounts_around(self._view, queue, (shortage.flavor, shortage.resource))
            answer.shortages.append((shortage, accounts))
            answer.lines.append(f"To have {counted(replicas)} it is short of {_missing(shortage)}.")
            answer.lines += [f"  {line}" for each in accounts[:_MOST_QUEUES] for line in each.sentences()]
            if ahead := self._assessment.ledger.used(queue, accounts[0].slot) - accounts[0].used:
                amount = format_amount(shortage.resource, ahead)
                answer.lines.append(f"  Another {amount} is free, and counted for pods that wait already.")

    def _fallback(self, status: GroupStatus) -> str:
        if self._status.fallback != ACTIVE and not self._status.fallback.startswith("unknown"):
            return f"Its demand cannot move, since fallback is {self._status.fallback}. See scalegate doctor."
        demand = demand_of(dict(status.group.offers))
        others = [g for g in self._status.groups if g is not status and worth(dict(g.group.offers), demand)]
        if not others:
            return f"Its demand waits: no other group has {listed(demand) or 'what it needs'}."
        # Ray does not record for which group a replica stands in. One that is preferred was chosen first.
        grown = [
            f"{each.group.name} ({counted(each.group.replicas)})"
            for each in others
            if each.group.replicas > each.group.min_replicas and each.group.priority <= status.group.priority
        ]
        free = [
            each.group.name
            for each in others
            if not each.gate and each.group.replicas < each.group.max_replicas
        ]
        if grown:
            return f"Its demand falls back to {listed(grown)}" + (
                "." if free else ", and no group can take more."
            )
        if free:
            return f"No demand has moved, though {listed(free)} could take what is not tied to this group."
        return "Its demand waits: every group that could take it is gated or at its maxReplicas."

    def _ending(self, status: GroupStatus, assessed: GroupAssessment) -> Iterator[str]:
        gate, replicas = status.gate, status.group.replicas + 1
        if gate is None:
            if assessed.limits:
                yield "The controller should gate it now. If it does not, see scalegate doctor."
            return
        for limit in assessed.limits:
            yield f"It is held because {limit.evidence}. That ends when {limit.ends_when}."
        if not self._blind and (lacking := self._assessment.shortages(assessed.allocation, replicas)):
            of_one_flavor = [each for each in lacking if each.flavor == lacking[0].flavor]
            yield f"  Try it: {self._try(status, replicas, of_one_flavor)}"
        for ended in () if assessed.limits else assessed.ended.values():
            yield f"{ended.why}, so the controller is about to clear the gate."
        if gate.is_stale(self._now):
            yield "Its retry is overdue, so no controller tends it and Ray ignores it. See scalegate doctor."
        else:
            yield f"The next retry is in {format_duration(gate.retry_at - self._now)}."

    def _try(self, status: GroupStatus, replicas: int, lacking: list[Shortage]) -> str:
        words = ["--replicas", f"{status.group.name}={replicas}"]
        if queue := self._view.queue_named.one(status.queue):
            for each in lacking:
                nominal = queue.quotas.get((each.flavor, each.resource), Quota()).nominal
                amount = format_amount(each.resource, nominal + each.needed - each.room)
                words += ["--set", f"{queue.name}/{each.flavor}/{each.resource}={amount}"]
        return self._command("plan", *words)

    def _command(self, verb: str, *words: str) -> str:
        entry = self._subject.entry
        return shlex.join(["scalegate", verb, entry.name, "-n", entry.namespace, *words])

    def _unseen(self) -> str:
        snapshot = self._snapshot
        if self._blind and self._subject.mode is not Mode.NONE:
            kinds = listed(f"{kind}s" for kind in self._blind)
            lack = f"You may not list {kinds}" if snapshot.live else f"The input has no {kinds}"
            return f"{lack}, so this cannot show how full the quota is, or who holds it."
        if "Workload" in snapshot.partial:
            return "You may not list other namespaces' Workloads, so their use shows only as a total."
        return ""


def _missing(shortage: Shortage) -> str:
    amount = format_amount(shortage.resource, shortage.needed - shortage.room)
    return f"{amount} {shortage.resource} of flavor {shortage.flavor}"
