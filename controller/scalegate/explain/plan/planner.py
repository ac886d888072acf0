"""What Kueue would admit of a request, what would be gated, and where the rest would go."""

import math
from collections.abc import Collection, Iterator, Sequence
from fractions import Fraction

from scalegate.contract import names
from scalegate.contract.fallback import ACCELERATORS, preference
from scalegate.contract.gates import REASONS
from scalegate.explain.borrowing import borrowing_warnings
from scalegate.explain.inputs.snapshot import QUEUE_KINDS, Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.answer import Answer, Replicas
from scalegate.explain.plan.baseline import baseline
from scalegate.explain.plan.outcome import GroupPlan, Plan, preemption_note
from scalegate.explain.plan.quota_changes import Setting
from scalegate.explain.plan.requests import Requests
from scalegate.explain.plan.set_up import set_up_of
from scalegate.explain.plan.trial import Trial
from scalegate.explain.wording import listed
from scalegate.model.clusters import Group, Mode
from scalegate.model.ray_resources import demand_of, worth
from scalegate.policy.splits import Split, format_replicas
from scalegate.quota.ledger import Ledger

_ALL_OR_NOTHING = (
    "Kueue admits the growth of an elastic cluster whole or not at all. "
    "Nothing lowers the request to what fits, so the cluster keeps its size."
)


def make_plan(
    snapshot: Snapshot,
    subjects: Sequence[Subject],
    target: Subject,
    requests: Requests,
    settings: Collection[Setting],
    now: float,
) -> Plan:
    trial = baseline(snapshot, subjects, target, settings, now)
    for other in subjects:
        if other is not target and other.cluster.uid in requests:
            trial.enter(other)
            _Play(trial, other, requests[other.cluster.uid]).plan()
    trial.forget()
    plan = _Play(trial, target, requests.get(target.cluster.uid, {})).plan()
    if trial.obstacles:
        absent = [] if snapshot.live else snapshot.lacking(QUEUE_KINDS)
        more = f" (the input has no {listed(absent)}; pass them with -f too)" if absent else ""
        raise target.entry.error(f"Kueue cannot admit it: {next(iter(trial.obstacles))}{more}")
    return plan


class _Play:
    """One cluster starts if it has to, asks for the request, and falls back."""

    def __init__(self, trial: Trial, subject: Subject, request: Replicas) -> None:
        self._trial, self._subject, self._request = trial, subject, request
        self._set_up = set_up_of(trial, subject)
        self._starts = self._set_up.may_start
        self._split: Split | None = None
        self._plans: dict[str, GroupPlan] = {}

    def plan(self) -> Plan:
        trial, subject, groups = self._trial, self._subject, self._subject.cluster.groups
        wanted = {
            g.name: max(g.min_replicas, self._request.get(g.name, min(g.replicas, g.max_replicas)))
            for g in groups
        }
        asked = {g.name: min(wanted[g.name], self._most(g)) for g in groups}
        self._start({name: min(subject.replicas[name], asked[name]) for name in asked})
        running = trial.held(subject)
        answer = trial.ask(subject, asked)
        if not self._starts and (subject.mode is Mode.POD or not self._set_up.may_start):
            answer.admitted = dict.fromkeys(asked, 0)
        for group in groups:
            self._plans[group.name] = self._group(group, running[group.name], wanted[group.name], answer)
        if self._starts:
            self._move_demand()
        member = trial.member(subject)
        for name, plan in self._plans.items():
            holdings = [each.holdings.get("main") for each in member.by_group.get(name, ())]
            holdings += [member.admitted.holdings.get(plan.group.pod_set)] if member.admitted else []
            plan.flavors = sorted({flavor for each in holdings if each for flavor in each.flavors.values()})
        notes = [*trial.notes, *self._start_notes(answer), *self._notes()]
        split = dict(self._split.replicas) if self._split else None
        return Plan(subject, self._starts, [*self._plans.values()], notes, (*trial.victims,), split)

    def _most(self, group: Group) -> int:
        return min(group.max_replicas, self._set_up.stuck_at.get(group.name, group.max_replicas))

    def _start(self, replicas: Replicas) -> None:
        """The first admission fixes the flavors, also those of groups that start with no replicas."""
        trial, subject = self._trial, self._subject
        if self._starts and not any(each.reserved_in for each in trial.member(subject).workloads()):
            answer = trial.ask(subject, replicas)
            self._split = answer.split
            if answer.split and answer.split.applies:
                answer = trial.ask(subject, answer.split.replicas)
            self._starts = answer.starts

    def _group(self, group: Group, running: int, wanted: int, answer: Answer) -> GroupPlan:
        subject, admitted = self._subject, answer.admitted[group.name]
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
        if hold and turned_off and not self._subject.cluster.ignored:
            note = f"{hold.cause} gates nothing here, so nothing falls back; add it to {names.CAUSES}."
            self._trial.notes[note] = None
        plan.stays |= turned_off

    def _move_demand(self) -> None:
        plans = sorted(self._plans.values(), key=lambda each: -each.group.priority)
        if self._subject.local_queue and any(each.stays and each.shortages for each in plans):
            if any(each.final > each.running for each in plans):
                self._trial.notes[_ALL_OR_NOTHING] = None
            for plan in plans:
                plan.final, plan.stays = min(plan.final, plan.running), True
                plan.waiting = plan.wanted - plan.final
        for plan in plans:
            # Replicas that only minReplicas asks for carry no work, so nothing moves in their place.
            idle = 0 if plan.group.name in self._request else max(0, plan.group.min_replicas - plan.admitted)
            if plan.waiting > idle and not plan.stays:
                plan.waiting = idle + self._fall_back(plan, plan.waiting - idle)

    def _fall_back(self, source: GroupPlan, replicas: int) -> int:
        """Offers the demand to the other groups in the extension's order. Returns the replicas left over."""
        trial, plans = self._trial, self._plans
        sizes = {name: dict(each.group.offers) for name, each in plans.items()}
        demand, left = demand_of(sizes[source.group.name]), Fraction(replicas)
        order = {name: preference(sizes[name], demand, each.group.priority) for name, each in plans.items()}
        for name in sorted(plans, key=order.__getitem__, reverse=True):
            plan, each_holds = plans[name], worth(sizes[name], demand)
            if left <= 0 or plan is source or plan.hold or not each_holds or plan.group.suspended:
                continue
            asked = min(self._most(plan.group), plan.final + math.ceil(left / each_holds))
            answer = trial.ask(
                self._subject, {key: each.final for key, each in plans.items()} | {name: asked}
            )
            if added := answer.admitted[name] - plan.final:
                source.moved[name] = added
                if special := sizes[source.group.name].keys() - sizes[name].keys() - {"CPU", *ACCELERATORS}:
                    note = f"Work that asks for {listed(sorted(special))} cannot move to {name}"
                    trial.notes[f"{note}, which has none."] = None
            left -= added * each_holds
            plan.final += added
            self._note_hold(plan, answer)
        return max(0, math.ceil(left))

    def _start_notes(self, answer: Answer) -> Iterator[str]:
        split = self._split
        replicas = format_replicas(split.replicas) if split else ""
        if split and self._starts:
            yield (
                f"Kueue refuses the replicas as they are written. Since {names.ON_REFUSAL} is fall-back, "
                f"the controller changes them to {replicas}, and the cluster starts."
            )
        elif head := answer.holds.get(""):
            yield f"Nothing runs, since the head pod cannot be created: {head.evidence}."
        elif not self._set_up.may_start:
            yield "Nothing runs until its set-up is mended."
        elif not self._starts:
            yield (
                "Kueue refuses the cluster as a whole, so nothing runs and nothing falls back. "
                "Lower its initial replicas, or raise the quota."
            )
            if split:
                automatic = split.counted.autoscaler_spec.enabled
                how = f" Set {names.ON_REFUSAL} to fall-back, and the controller writes those." * automatic
                yield f"It would be admitted with the replicas {replicas}.{how}"

    def _notes(self) -> Iterator[str]:
        trial, subject, set_up, plans = self._trial, self._subject, self._set_up, self._plans.values()
        if trial.victims:
            yield preemption_note(trial.victims)
        yield from set_up.notes
        if subject.mode is Mode.NONE:
            yield "It has no queue-name label, so Kueue does not manage it and none of its quota applies."
        if subject.mode is Mode.FIXED:
            yield "It lacks the elastic-job annotation, so Kueue admits it only whole, and it cannot grow."
        for each in plans:
            if each.wanted > each.group.max_replicas:
                yield f"{each.group.name} stops at its maxReplicas of {each.group.max_replicas}."
        if set_up.no_fallback and self._starts and any(each.waiting for each in plans):
            yield set_up.no_fallback
        if set_up.lacks_extension and any(each.moved for each in plans):
            yield "Falling back needs the autoscaler extension; add it with scalegate enable."
        yield from borrowing_warnings(Ledger(trial.view), trial.member(subject), set_up.problems)
