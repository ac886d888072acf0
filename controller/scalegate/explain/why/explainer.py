"""Why a cluster does not grow, and why it is still alive, in plain words."""

import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from scalegate.contract.fields import dig
from scalegate.contract.gates import KUEUE_DISAGREES
from scalegate.contract.status import ACTIVE
from scalegate.contract.times import format_duration
from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.planner import shortage_json
from scalegate.explain.plan.trial import AT_ONCE
from scalegate.explain.status.idleness import idle_sentence
from scalegate.explain.status.report import GroupStatus, Status, statuses
from scalegate.explain.why.accounts import Account, accounts_around
from scalegate.explain.wording import counted, listed
from scalegate.model.clusters import Mode
from scalegate.model.quantity import format_amount
from scalegate.model.queues import Quota
from scalegate.model.ray_resources import demand_of, worth
from scalegate.policy import notices
from scalegate.policy.admission import predict_admission
from scalegate.policy.allocation import Allocation
from scalegate.policy.decide import decide
from scalegate.policy.memory import Memory, Stopwatch
from scalegate.policy.problems import problems_of
from scalegate.policy.scope import scope_around
from scalegate.policy.waiting import waiting_in
from scalegate.quota.assign import Request, Shortage
from scalegate.quota.ledger import Ledger, Rank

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
        self._view = view = snapshot.view([subject.cluster])
        (self._status,) = statuses(snapshot, [subject], now)
        self._blind = sorted({*snapshot.lacking(QUEUE_KINDS), *(snapshot.hidden & {"Workload", "Cohort"})})
        uid = subject.cluster.uid
        scope = scope_around(view, Memory(), [uid])
        self._member = scope.members[uid]
        decisions = decide(view, scope, Memory(), now, AT_ONCE).decisions
        self._decision = next(each for each in decisions if each.cluster.uid == uid)
        self._left = Ledger(view)  # once the waiting Workloads have had their share
        predict_admission(waiting_in(scope, self._left), Stopwatch({}, now), AT_ONCE)

    def explain(self) -> Explanation:
        standings = {each.group.name: each for each in self._decision.standings}
        groups = [self._group(each, standings.get(each.group.name)) for each in self._status.groups]
        idle = idle_sentence(self._status.idle, self._subject.cluster, self._now)
        return Explanation(self._status, list(self._cluster()), groups, idle, self._unseen())

    def _cluster(self) -> Iterator[str]:
        subject, cluster = self._subject, self._subject.cluster
        slices = self._view.slices_of(cluster)
        if subject.finished:
            yield "The job has finished."
        elif slices and not any(each.active for each in slices):
            yield f"Its Workload is deactivated. To bring it back: {self._command('resume')}"
        elif stuck := [each for each in problems_of(self._view, cluster) if each.code == "service-suspended"]:
            yield f"{stuck[0].sentence}. To mend: {stuck[0].remedy}"
        elif cluster.suspended and not subject.local_queue:
            yield f"It is suspended. To bring it back: {self._command('resume')}"
        elif cluster.suspended or not subject.exists:
            yield "It has not started" + (": Kueue has yet to admit it." if self._member.pending else ".")
        if subject.mode is Mode.NONE:
            yield "It is in no queue, so Kueue holds nothing back."
        if not cluster.autoscaler_spec.enabled:
            yield "Autoscaling is off, so it grows only when you raise a group's replicas."
        for notice in self._decision.notices:
            if not self._blind or notice.reason in (notices.INVALID_VALUE, notices.CHECK_PENDING):
                note = notice.note
                yield f"{note[0].upper()}{note[1:].rstrip('.')}."
        waiting = (each for each in self._member.workloads() if each.pending and each.verdict)
        unexplained = self._blind or not (
            self._decision.notices or any(s.short for s in self._decision.standings)
        )
        if unexplained and (workload := next(waiting, None)) and workload.verdict:
            yield f"Kueue says, though it often blames the wrong pod set: {workload.verdict.message}"

    def _group(self, status: GroupStatus, standing: Allocation | None) -> GroupAnswer:
        group, gate = status.group, status.gate
        answer = GroupAnswer(status, self._headline(status))
        short = standing is not None and standing.short
        if standing and not self._blind and (gate or short):
            self._add_shortages(answer, standing)
        elif gate:
            said = [note for note in self._events if note.startswith(f"Group {group.name} is held")]
            answer.lines += [f"The controller last said: {note}." for note in said[-1:]]
        if (gate or short) and not self._subject.cluster.suspended:
            answer.lines += [self._fallback(status), *self._ending(status, standing)]
        if status.other_gates:
            answer.lines.append(f"Another controller gates it with {listed(status.other_gates)}.")
        if group.replicas >= group.max_replicas:
            answer.lines.append("It is at its maxReplicas; raise that to let it grow.")
        if self._subject.raw_group(group.name).get("suspend"):
            answer.lines.append("The group is suspended, by its own suspend field.")
        answer.lines += self._unscheduled(status)
        return answer

    def _headline(self, status: GroupStatus) -> str:
        group, gate, running = status.group, status.gate, status.running
        counts = f"Ray wants {counted(group.replicas)}" + ("" if running is None else f" and has {running}")
        if gate:
            state = f"has been gated at {counted(gate.allow)} for {format_duration(self._now - gate.since)}"
        else:
            state = "is gated" if status.other_gates else "is not gated"
        return f"Group {group.name} (priority {group.priority}) {state}. {counts}."

    def _lacking(self, standing: Allocation, replicas: int) -> tuple[Shortage, ...]:
        """What is missing for so many replicas in all. The room is negative where quota is overdrawn."""
        queue = self._view.queue_named.one(standing.queue)
        if queue is None or standing.more is None:
            return standing.shortages
        request = Request(self._left, queue, Rank(standing.priority, self._now), [standing.more])
        pods = max(0, replicas * standing.group.hosts - standing.granted)
        return tuple(
            replace(each, room=each.room or -self._left.overdrawn(queue, (each.flavor, each.resource)))
            for each in request.assign({standing.more.name: pods}).shortages
        )

    def _add_shortages(self, answer: GroupAnswer, standing: Allocation) -> None:
        queue = self._view.queue_named.one(standing.queue)
        replicas = standing.wanted if standing.short else standing.group.replicas + 1
        if queue is None:
            return
        for shortage in self._lacking(standing, replicas):
            accounts = accounts_around(self._view, queue, (shortage.flavor, shortage.resource))
            answer.shortages.append((shortage, accounts))
            answer.lines.append(f"To have {counted(replicas)} it is short of {_missing(shortage)}.")
            answer.lines += [f"  {line}" for each in accounts[:_MOST_QUEUES] for line in each.sentences()]
            if ahead := self._left.used(queue, accounts[0].slot) - accounts[0].used:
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

    def _ending(self, status: GroupStatus, standing: Allocation | None) -> Iterator[str]:
        gate, replicas = status.gate, status.group.replicas + 1
        if gate is None:
            if standing and standing.refused:
                yield "The controller should gate it now. If it does not, see scalegate doctor."
            return
        lacking = self._lacking(standing, replicas) if standing and not self._blind else ()
        if gate.reason == KUEUE_DISAGREES:
            yield "The quota seems to suffice, but Kueue goes on refusing, perhaps for topology."
        elif lacking:
            by_flavor = {each.flavor: [s for s in lacking if s.flavor == each.flavor] for each in lacking}
            ways = " or ".join(" and ".join(map(_missing, each)) for each in by_flavor.values())
            yield f"The gate clears once there is room for {counted(replicas)}: free or add {ways}."
            yield f"  Try it: {self._try(status, replicas, next(iter(by_flavor.values())))}"
        elif standing and standing.more and not self._blind:
            yield f"There is room for {counted(replicas)} now, so the controller is about to clear the gate."
        else:
            yield f"The gate clears once its queue has room for {counted(replicas)}."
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

    def _unscheduled(self, status: GroupStatus) -> list[str]:
        messages = [
            str(condition.get("message"))
            for pod in self._snapshot.pods_of(self._subject.cluster, status.group.name)
            if isinstance(conditions := dig(pod.obj, "status", "conditions"), list)
            for condition in conditions
            if dig(condition, "reason") == "Unschedulable"
        ]
        count = counted(len(messages), "pod")
        return [f"There is quota but no node for {count}: {message}" for message in messages[:1]]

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
