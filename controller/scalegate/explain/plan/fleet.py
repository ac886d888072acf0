"""A plan for every cluster at once: what each holds now, and what it holds once all have had their turn."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from scalegate.contract import names
from scalegate.explain.inputs.snapshot import Snapshot
from scalegate.explain.inputs.subjects import Subject
from scalegate.explain.plan.answer import Replicas
from scalegate.explain.plan.baseline import is_new, running, start_new
from scalegate.explain.plan.fleet_outcome import ClusterPlan, FleetPlan, queue_plans
from scalegate.explain.plan.outcome import GroupPlan, Plan
from scalegate.explain.plan.planner import obstacle_of
from scalegate.explain.plan.play import play_together, wanted_by
from scalegate.explain.plan.quota_changes import Setting
from scalegate.explain.plan.requests import Requests
from scalegate.explain.plan.set_up import set_ups_of
from scalegate.explain.plan.trial import Trial
from scalegate.model.clusters import Group, Mode
from scalegate.model.workloads import Workload

# A preempted cluster asks again, and may preempt another. Each link of such a chain is one turn.
_MOST_TURNS = 8


@dataclass(frozen=True)
class Fleet:
    snapshot: Snapshot
    subjects: Sequence[Subject]  # all in the input, since all take quota
    planned: Sequence[Subject]
    now: float

    @cached_property
    def afresh(self) -> bool:
        """Whether the input is manifests only, so that nothing runs until the plan starts it."""
        return all(map(is_new, self.subjects)) and not any(self.snapshot.of("Workload"))

    def plan(self, requests: Requests, settings: Collection[Setting]) -> FleetPlan:
        """The clusters with a request take turns as in `make_plan`. Then all the others ask together."""
        last = next(reversed(requests), None)
        named = [each for each in self.planned if each.cluster.uid in requests]
        trial = self._started(settings, but=last)
        turns = _Turns(self.snapshot, trial, self.planned)
        for subject in sorted(named, key=lambda each: each.cluster.uid == last):
            turns.play([subject], requests)
        turns.play_the_rest()

        before = self._before
        clusters = [
            ClusterPlan(turns.plan_of(each), self._held_before(each), self._ran_before(each))
            for each in self.planned
        ]
        return FleetPlan(queue_plans(before.view, trial.view), clusters, trial.victims, self.afresh)

    def _started(self, settings: Collection[Setting], but: str | None = None) -> Trial:
        trial, new = running(self.snapshot, self.subjects, self.planned, settings, self.now)
        sound = [
            each
            for each, set_up in zip(new, set_ups_of(trial, new), strict=True)
            if set_up.may_start and not set_up.stuck_at and each.cluster.uid != but
        ]
        start_new(trial, self.snapshot, sound, preempt=True)
        return trial

    @cached_property
    def _before(self) -> Trial:
        if self.afresh:
            return self._started(())
        return running(self.snapshot, self.subjects, self.planned, (), self.now)[0]

    def _ran_before(self, subject: Subject) -> bool:
        if subject.mode is Mode.NONE:
            return not subject.cluster.suspended and (self.afresh or not is_new(subject))
        return _has_quota(self._before, subject)

    def _held_before(self, subject: Subject) -> Replicas:
        return _held(self._before, subject, runs=self._ran_before(subject))


class _Turns:
    def __init__(self, snapshot: Snapshot, trial: Trial, planned: Sequence[Subject]) -> None:
        self._snapshot, self._trial = snapshot, trial
        self._plans: dict[str, Plan] = {}
        self._subjects = {each.cluster.uid: each for each in planned}
        self._due = {uid: each for uid, each in self._subjects.items() if not self._rests(each)}

    def play_the_rest(self) -> None:
        view = self._trial.view
        others = [each for each in view.workloads if each.pending and not view.cluster_of(each)]
        for _ in range(_MOST_TURNS):
            if self._due or others:
                self.play(list(self._due.values()), {}, others)
            others = []

    def play(self, subjects: Sequence[Subject], requests: Requests, others: Sequence[Workload] = ()) -> None:
        trial, known = self._trial, len(self._trial.victims)
        for each in subjects:
            trial.enter(each)
        for plan in play_together(trial, subjects, requests, others):
            uid = plan.subject.cluster.uid
            self._due.pop(uid, None)
            if obstacle := obstacle_of(self._snapshot, trial, plan.subject):
                note = f"Kueue cannot admit it: {obstacle}."
                plan = _as_it_stands(trial, plan.subject, note, {g.group.name: g.wanted for g in plan.groups})
            self._plans[uid] = _following(self._plans[uid], plan) if uid in self._plans else plan
        for victim in trial.victims[known:]:
            if victim.cluster_uid in self._plans and victim.cluster_uid != victim.by_cluster_uid:
                self._due[victim.cluster_uid] = _at_its_size(self._plans[victim.cluster_uid])

    def plan_of(self, subject: Subject) -> Plan:
        if subject.cluster.uid in self._due:
            note = "It is preempted again and again, so this is only where it stood when the plan gave up."
            return _as_it_stands(self._trial, subject, note, wanted_by(subject, {}))
        resting = "It is suspended, and asks for nothing."
        return self._plans.get(subject.cluster.uid) or _as_it_stands(self._trial, subject, resting, None)

    def _rests(self, subject: Subject) -> bool:
        """Kueue suspends a cluster that waits for quota too, and only its Workload tells the two apart."""
        cluster, member = subject.cluster, self._trial.member(subject)
        if not cluster.suspended or member.workloads():
            return False
        if not subject.local_queue:
            return True
        known = not self._snapshot.lacking(["Workload"]) and not is_new(subject)
        return bool(member.slices or cluster.mark(names.SUSPENDED) or cluster.suspended_by_ray or known)


def _has_quota(trial: Trial, subject: Subject) -> bool:
    return any(each.reserved_in for each in trial.member(subject).workloads())


def _held(trial: Trial, subject: Subject, runs: bool) -> Replicas:
    """A group that Kueue does not count has the replicas of its spec."""
    held = trial.held(subject)
    return {
        each.name: held[each.name] if _local_queue(subject, each) else each.replicas * runs
        for each in subject.cluster.groups
    }


def _local_queue(subject: Subject, group: Group) -> str:
    return subject.local_queue or group.local_queue


def _as_it_stands(trial: Trial, subject: Subject, note: str, wanted: Replicas | None) -> Plan:
    runs = _has_quota(trial, subject)
    held, groups = _held(trial, subject, runs), []
    for group in subject.cluster.groups:
        queue = trial.view.queue_behind((subject.cluster.namespace, _local_queue(subject, group)))
        has, wants = held[group.name], (wanted or held)[group.name]
        groups.append(
            GroupPlan(
                group=group,
                queue=queue.name if queue else "",
                running=has,
                wanted=wants,
                admitted=min(has, wants),
                final=has,
                waiting=max(0, wants - has),
                gated=False,
                shortages=(),
                stays=True,
            )
        )
    return Plan(subject, runs, groups, [note])


def _at_its_size(plan: Plan) -> Subject:
    """A preempted cluster keeps the replicas that it had reached, and asks for those again."""
    cluster = plan.subject.cluster
    groups = tuple(replace(each.group, replicas=each.final) for each in plan.groups)
    return replace(plan.subject, cluster=replace(cluster, groups=groups))


def _following(first: Plan, again: Plan) -> Plan:
    """What waited before the preemption still waits after it."""
    groups = [
        replace(new, wanted=old.wanted, waiting=old.waiting + new.waiting)
        for old, new in zip(first.groups, again.groups, strict=True)
    ]
    return replace(again, groups=groups, victims=(*first.victims, *again.victims))
