"""Clusters start if they have to, ask for their replicas, and fall back."""

import math
from collections.abc import Generator, Sequence
from fractions import Fraction

from scalegate.contract import names
from scalegate.contract.fallback import ACCELERATORS, preference
from scalegate.contract.gates import REASONS
from scalegate.explain.borrowing import borrowing_warnings
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.answer import Answer, Hold, Replicas
from scalegate.explain.plan.notes import set_up_notes, start_notes
from scalegate.explain.plan.outcome import GroupPlan, Plan, Remarks, preemption_note
from scalegate.explain.plan.requests import Requests
from scalegate.explain.plan.set_up import SetUp, set_ups_of
from scalegate.explain.plan.trial import Trial
from scalegate.explain.wording import listed
from scalegate.model.clusters import Group, Mode
from scalegate.model.ray_resources import demand_of, worth
from scalegate.model.workloads import Workload
from scalegate.policy.splits import Split
from scalegate.quota.ledger import Ledger

# A stage of a play yields the replicas that the cluster asks for, and is sent what it gets.
_Stage = Generator[Replicas, Answer, None]

_ALL_OR_NOTHING = (
    "Kueue admits the growth of an elastic cluster whole or not at all. "
    "Nothing lowers the request to what fits, so the cluster keeps its size."
)


def play_together(
    trial: Trial, subjects: Sequence[Subject], requests: Requests, others: Sequence[Workload] = ()
) -> list[Plan]:
    """All take each step at once, so one assessment hands out the room, however many they are.

    `others` wait already, and are not Ray's. A cluster that is preempted meanwhile gets no plan.
    """
    plays = {
        each.cluster.uid: _Play(trial, each, set_up, requests.get(each.cluster.uid, {}))
        for each, set_up in zip(subjects, set_ups_of(trial, subjects), strict=True)
    }
    for stage, beside in (_Play.start, ()), (_Play.ask, others), (_Play.fall_back, ()):
        stages = {uid: stage(play) for uid, play in plays.items()}
        asks = {uid: next(each, None) for uid, each in stages.items()}
        while (asked := {uid: each for uid, each in asks.items() if each is not None}) or beside:
            for workload in beside:
                trial.take_up(workload)
            for uid, replicas in asked.items():
                trial.submit(plays[uid].subject, replicas)
            known, beside = len(trial.victims), ()
            answers = trial.decide(preempt=True)
            for victim in trial.victims[known:]:
                if victim.cluster_uid != victim.by_cluster_uid:
                    plays.pop(victim.cluster_uid, None)
            asks = {uid: _next_ask(stages[uid], answers[uid]) for uid in asked if uid in plays}
    ledger = Ledger(trial.view)
    return [each.plan(ledger) for each in plays.values()]


def _next_ask(stage: _Stage, answer: Answer) -> Replicas | None:
    try:
        return stage.send(answer)
    except StopIteration:
        return None


def wanted_by(subject: Subject, request: Replicas) -> Replicas:
    return {
        g.name: max(g.min_replicas, request.get(g.name, min(g.replicas, g.max_replicas)))
        for g in subject.cluster.groups
    }


class _Play:
    def __init__(self, trial: Trial, subject: Subject, set_up: SetUp, request: Replicas) -> None:
        self._trial, self.subject, self._set_up, self._request = trial, subject, set_up, request
        self._remarks = trial.remarks[subject.cluster.uid] = Remarks()
        self._wanted = wanted_by(subject, request)
        self._asked = {g.name: min(self._wanted[g.name], self._most(g)) for g in subject.cluster.groups}
        self._starts = set_up.may_start
        self._split: Split | None = None
        self._head: Hold | None = None
        self._plans: dict[str, GroupPlan] = {}

    def start(self) -> _Stage:
        """The first admission fixes the flavors, also those of groups that start with no replicas."""
        if self._starts and not any(
            each.reserved_in for each in self._trial.member(self.subject).workloads()
        ):
            answer = yield {name: min(n, self._asked[name]) for name, n in self.subject.replicas.items()}
            self._split = answer.split
            if answer.split and answer.split.applies:
                answer = yield dict(answer.split.replicas)
            self._starts = answer.starts

    def ask(self) -> _Stage:
        subject, asked, running = self.subject, self._asked, self._trial.held(self.subject)
        answer = yield asked
        self._head = answer.holds.get("")
        if not self._starts and (subject.mode is Mode.POD or not self._set_up.may_start):
            answer.admitted = dict.fromkeys(asked, 0)
        for group in subject.cluster.groups:
            self._plans[group.name] = self._group(
                group, running[group.name], self._wanted[group.name], answer
            )

    def plan(self, ledger: Ledger) -> Plan:
        trial, subject, remarks = self._trial, self.subject, self._remarks
        member = trial.member(subject)
        for name, plan in self._plans.items():
            holdings = [each.holdings.get("main") for each in member.by_group.get(name, ())]
            holdings += [member.admitted.holdings.get(plan.group.pod_set)] if member.admitted else []
            plan.flavors = sorted({flavor for each in holdings if each for flavor in each.flavors.values()})
        notes = [*remarks.notes, *start_notes(self._set_up, self._starts, self._split, self._head)]
        notes += [preemption_note(remarks.victims)] if remarks.victims else []
        notes += set_up_notes(subject, self._set_up, self._starts, [*self._plans.values()])
        notes += borrowing_warnings(ledger, member, self._set_up.problems)
        split = dict(self._split.replicas) if self._split else None
        return Plan(subject, self._starts, [*self._plans.values()], notes, (*remarks.victims,), split)

    def _most(self, group: Group) -> int:
        return min(group.max_replicas, self._set_up.stuck_at.get(group.name, group.max_replicas))

    def _group(self, group: Group, running: int, wanted: int, answer: Answer) -> GroupPlan:
        subject, admitted = self.subject, answer.admitted[group.name]
        local_queue = subject.cluster.namespace, subject.local_queue or group.local_queue
        queue = self._trial.view.queue_behind(local_queue)
        plan = GroupPlan(
            group=group,
            queue=queue.name if queue else "",
            running=running if queue else group.replicas,
            wanted=wanted,
            admitted=admitted,
            final=admitted if self._starts else 0,
            waiting=wanted - (admitted if self._starts else 0),
            gated=False,
            shortages=(),
            stays=not self._starts or group.name in self._set_up.stuck_at or bool(self._set_up.no_fallback),
        )
        self._note_hold(plan, answer)
        return plan

    def _note_hold(self, plan: GroupPlan, answer: Answer) -> None:
        name = plan.group.name
        hold = plan.hold = answer.holds.get(name)
        plan.shortages = answer.shortages.get(name, ())
        turned_off = hold is not None and hold.cause in REASONS and hold.cause not in self._set_up.causes
        plan.gated = hold is not None and not turned_off
        if hold and turned_off and not self.subject.cluster.ignored:
            note = f"{hold.cause} gates nothing here, so nothing falls back; add it to {names.CAUSES}."
            self._remarks.notes[note] = None
        plan.stays |= turned_off

    def fall_back(self) -> _Stage:
        if not self._starts:
            return
        plans = sorted(self._plans.values(), key=lambda each: -each.group.priority)
        if self.subject.local_queue and any(each.stays and each.shortages for each in plans):
            if any(each.final > each.running for each in plans):
                self._remarks.notes[_ALL_OR_NOTHING] = None
            for plan in plans:
                plan.final, plan.stays = min(plan.final, plan.running), True
                plan.waiting = plan.wanted - plan.final
            self._trial.shrink(self.subject, {name: each.final for name, each in self._plans.items()})
        for plan in plans:
            # Replicas that only minReplicas asks for carry no work, so nothing moves in their place.
            idle = 0 if plan.group.name in self._request else max(0, plan.group.min_replicas - plan.admitted)
            if plan.waiting > idle and not plan.stays:
                plan.waiting = idle + (yield from self._offer(plan, plan.waiting - idle))

    def _offer(self, source: GroupPlan, replicas: int) -> Generator[Replicas, Answer, int]:
        """Offers the demand to the other groups in the extension's order. Returns the replicas left over."""
        plans = self._plans
        sizes = {name: dict(each.group.offers) for name, each in plans.items()}
        demand, left = demand_of(sizes[source.group.name]), Fraction(replicas)
        order = {name: preference(sizes[name], demand, each.group.priority) for name, each in plans.items()}
        for name in sorted(plans, key=order.__getitem__, reverse=True):
            plan, each_holds = plans[name], worth(sizes[name], demand)
            if left <= 0 or plan is source or plan.hold or not each_holds or plan.group.suspended:
                continue
            asked = min(self._most(plan.group), plan.final + math.ceil(left / each_holds))
            answer = yield {key: each.final for key, each in plans.items()} | {name: asked}
            if added := answer.admitted[name] - plan.final:
                source.moved[name] = added
                if special := sizes[source.group.name].keys() - sizes[name].keys() - {"CPU", *ACCELERATORS}:
                    note = f"Work that asks for {listed(sorted(special))} cannot move to {name}"
                    self._remarks.notes[f"{note}, which has none."] = None
            left -= added * each_holds
            plan.final += added
            self._note_hold(plan, answer)
        return max(0, math.ceil(left))
