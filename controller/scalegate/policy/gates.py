"""A cluster's gates, from the limits on its groups. The causes say what holds a group; this adds retries."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from scalegate.contract.gates import KUEUE_REASONS, Gate
from scalegate.model.clusters import Cluster
from scalegate.model.wording import counted
from scalegate.policy import notices
from scalegate.policy.assessment import GroupAssessment
from scalegate.policy.causes import CAUSES
from scalegate.policy.causes.limit import Limit
from scalegate.policy.memory import Backoff, PromisedRoom, Stopwatch, Timers
from scalegate.policy.notices import Notice

_WITHOUT_PROBES = "0.1.0"  # the release of the extension that does not know them
_TIE_ORDER = {reason: place for place, reason in enumerate(CAUSES)}


class Step(StrEnum):
    RAISED = "raised"
    ADJUSTED = "adjusted"
    RENEWED = "renewed"
    PROBING = "probing"
    LIFTED = "lifted"
    CLEARED = "cleared"


@dataclass(frozen=True, slots=True)
class Change:
    group: str
    step: Step
    before: Gate | None
    after: Gate | None
    notice: Notice | None = None
    # To remember once the change is written.
    backoff: Backoff | None = None
    promise: PromisedRoom | None = None


@dataclass(frozen=True, slots=True)
class ClusterGates:
    cluster: Cluster
    backoffs: Mapping[str, Backoff]  # by group
    stopwatch: Stopwatch
    timers: Timers
    trusted: bool  # False while the view may be missing something: gates may then only tighten

    def changes(self, groups: Sequence[GroupAssessment]) -> list[Change]:
        gates = self.cluster.gates
        if self.cluster.ignored:
            return self.drop(gates, "the cluster is ignored")
        changes = {each.group.name: change for each in groups if (change := self._follow_limits(each))}
        gone = self.drop(gates.keys() - {each.group.name for each in groups}, "it no longer exists")
        steady = [each for each in groups if each.group.name in gates and each.group.name not in changes]
        if not steady:
            return [*changes.values(), *gone]
        # While Kueue has pods of the cluster in its queue, all of its gates for quota are renewed together.
        # Lifting one would send the demand from group to group, and cost its place in the queue.
        queued = any(each.allocation.refused or each.allocation.short for each in groups)
        records = [record for each in steady for record in gates[each.group.name].by_reason.values()]
        due = any(each.reason in KUEUE_REASONS and self._is_due(each) for each in records)
        retries = (self._retry(each, renew_kueues=queued and due) for each in steady)
        return [*changes.values(), *gone, *filter(None, retries)]

    def drop(self, names: Iterable[str], why: str) -> list[Change]:
        """With one notice for all, since a record can name any number of groups."""
        changes = [Change(name, Step.CLEARED, self.cluster.gates[name], None) for name in sorted(names)]
        if changes:
            others = f" (and {len(changes) - 1} more)" if len(changes) > 1 else ""
            note = f"Group {changes[0].group}{others} is no longer gated: {why}"
            changes[0] = replace(changes[0], notice=Notice(notices.GATE_CLEARED, note))
        return changes

    def _follow_limits(self, group: GroupAssessment) -> Change | None:
        name = group.group.name
        before = self.cluster.gates.get(name)
        if before is None and not group.limits:
            return None
        old = before.by_reason if before else {}
        new = {} if self.trusted else dict(old)
        backoff = None
        for limit in group.limits:
            if limit.cause in old:
                new[limit.cause] = self._updated(old[limit.cause], limit, _waits_slowly(group))
                continue
            if _is_slow(limit.cause):
                wait = self.timers.slow_retry_after
            else:
                backoff = self._first_backoff(name, limit.allow)
                wait = backoff.interval
            since = math.floor(self._now)
            new[limit.cause] = Gate(limit.allow, limit.cause, since, self._in(wait), limit.pod_cost)
        after = _combined(new.values())
        if after == before:
            return None
        step, notice = _described(group, before, after)
        promise = next((each.promise for each in group.ended.values() if each.promise and not after), None)
        return Change(name, step, before, after, notice, backoff, promise)

    def _updated(self, record: Gate, limit: Limit, waiting: bool) -> Gate:
        if limit.allow < record.allow:
            record = replace(record, allow=limit.allow, pod_cost=limit.pod_cost or record.pod_cost)
        elif limit.allow > record.allow and self.trusted:
            record = replace(record, allow=limit.allow)
        if record.probe and waiting:  # the one replica has failed as well
            record = replace(record, probe=False, retry_at=self._in(self._slow_interval(record)))
        return record

    def _retry(self, group: GroupAssessment, renew_kueues: bool) -> Change | None:
        name = group.group.name
        before = self.cluster.gates[name]
        waiting = {limit.cause for limit in group.limits if limit.waiting}
        kept, backoff = [], None
        for reason, record in before.by_reason.items():
            due, interval = self._is_due(record), self._interval(name)
            if _is_slow(reason):
                kept += self._slow_retry(name, record, due, _waits_slowly(group))
            elif renew_kueues if reason in KUEUE_REASONS else due and reason in waiting:
                backoff = self._backoff(2 * interval if due else interval, record.allow)
                kept.append(replace(record, retry_at=self._in(backoff.interval)))
            elif due and self.trusted:
                backoff = self._backoff(interval, record.allow)
            else:
                kept.append(record)
        after = _combined(kept)
        if after == before:
            return None
        notice: Notice | None
        if after is None:
            note = f"The gate on group {name} is lifted for a retry, so the group may ask for more again"
            step, notice = Step.LIFTED, Notice(notices.GATE_LIFTED, note)
        elif after.probe and not before.probe:
            note = f"Group {name} may try one more replica. Its other work does not wait for that one"
            step, notice = Step.PROBING, Notice(notices.GATE_PROBING, note)
        else:
            step, notice = _described(group, before, after)
        return Change(name, step, before, after, notice, backoff)

    def _slow_retry(self, name: str, record: Gate, due: bool, waiting: bool) -> list[Gate]:
        """Lifting the gate would make all new work wait for minutes again, so one replica tries first."""
        status, timers = self.cluster.autoscaler, self.timers
        unused = record.probe and self.stopwatch.lasted(
            self.cluster.uid, ("probe unused", name, record.reason), timers.forget_slow_after
        )
        if not due or not (waiting or self.trusted):
            return [record]
        if not waiting and (unused or (status is not None and status.version == _WITHOUT_PROBES)):
            return []
        # Pods that still wait are a retry already.
        return [replace(record, probe=not waiting, retry_at=self._in(self._slow_interval(record)))]

    def _slow_interval(self, record: Gate) -> float:
        """It doubles with the age of the gate, which outlives a restart."""
        first = self.timers.slow_retry_after
        doublings = int(math.log2(1 + max(0, self._now - record.since) / first))
        return min(first * 2.0**doublings, self.timers.longest_slow_retry)

    def _is_due(self, record: Gate) -> bool:
        timers = max(self.timers, Timers(), key=lambda each: each.retry_after)
        longest = timers.longest_slow_retry if _is_slow(record.reason) else timers.longest_retry
        # A time that we cannot have written must not hold a group for ever.
        return record.retry_at > self._now + 2 * longest or self.stopwatch.reached(
            self.cluster.uid, record.retry_at
        )

    def _first_backoff(self, name: str, allow: int) -> Backoff:
        last = self.backoffs.get(name)
        failed_again = (
            last and name not in self.cluster.gates and self._now < last.until and allow <= last.allow
        )
        return self._backoff(2 * self._interval(name) if failed_again else self.timers.retry_after, allow)

    def _interval(self, name: str) -> float:
        return self.backoffs[name].interval if name in self.backoffs else self.timers.retry_after

    def _backoff(self, interval: float, allow: int) -> Backoff:
        longest = self.timers.longest_retry
        return Backoff(min(interval, longest), allow, self._now + longest)

    def _in(self, seconds: float) -> float:
        return math.ceil(self._now + seconds)  # the annotation keeps whole seconds

    @property
    def _now(self) -> float:
        return self.stopwatch.now


def _is_slow(reason: str) -> bool:
    return reason in CAUSES and CAUSES[reason].slow


def _waits_slowly(group: GroupAssessment) -> bool:
    """One probe tries all the slow causes, so it has failed if any of them holds it."""
    return any(limit.waiting and _is_slow(limit.cause) for limit in group.limits)


def _combined(records: Iterable[Gate]) -> Gate | None:
    ordered = sorted(records, key=lambda each: (each.allow, _TIE_ORDER.get(each.reason, len(_TIE_ORDER))))
    if len(ordered) < 2:
        return next(iter(ordered), None)
    lowest, *others = ordered
    # A probe is pointless while another cause would stop that replica, unless only a probe can end that too.
    probe = lowest.probe and all(each.allow > lowest.allow or _is_slow(each.reason) for each in others)
    return replace(lowest, probe=probe, also=tuple(replace(each, probe=False) for each in others))


def _described(group: GroupAssessment, before: Gate | None, after: Gate | None) -> tuple[Step, Notice | None]:
    name = group.group.name
    if after is None:
        why = " and ".join(each.why for each in group.ended.values())
        return Step.CLEARED, Notice(notices.GATE_CLEARED, f"Group {name} is no longer gated: {why}")
    if before and (before.allow, before.reason) == (after.allow, after.reason):
        return Step.RENEWED, None
    if before and after.reason == before.reason and after.allow > before.allow:
        note = f"Group {name} may now have {counted(after.allow)}"
    else:
        evidence = next((each.evidence for each in group.limits if each.cause == after.reason), after.reason)
        asked = group.group.replicas
        held = (
            f"is held at {after.allow} of {asked}"
            if after.allow <= asked
            else f"may have at most {after.allow}"
        )
        note = f"Group {name} {held} replicas: {evidence}"
    if before:
        return Step.ADJUSTED, Notice(notices.ALLOWANCE_CHANGED, note)
    return Step.RAISED, Notice(notices.GATED, note)
