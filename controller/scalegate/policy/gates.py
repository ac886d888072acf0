"""One group's gate, from its standing. A refusal raises it; room for one more replica clears it."""

import math
from dataclasses import dataclass, replace
from enum import StrEnum

from scalegate.contract.gates import KUEUE_DISAGREES, QUOTA_EXCEEDED, Gate
from scalegate.model.clusters import Cluster
from scalegate.policy import notices
from scalegate.policy.leftover import Opening
from scalegate.policy.memory import Backoff, Promise, Stopwatch, Timers
from scalegate.policy.notices import Notice
from scalegate.policy.standing import Standing


class Step(StrEnum):
    RAISED = "raised"
    ADJUSTED = "adjusted"
    RENEWED = "renewed"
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
    promise: Promise | None = None


@dataclass(frozen=True, slots=True)
class Gatekeeper:
    """Decides for the groups of one cluster."""

    cluster: Cluster
    backoffs: dict[str, Backoff]
    stopwatch: Stopwatch
    timers: Timers
    trusted: bool  # False while the view may be missing something: gates may then only tighten

    def changes(self, standings: list[Standing], openings: dict[tuple[str, str], Opening]) -> list[Change]:
        changes = {
            each.group.name: change
            for each in standings
            if (change := self._tighten(each) or self._loosen(each, openings))
        }
        known = {each.group.name for each in standings}
        gates = {name: gate for name, gate in self.cluster.gates.items() if name not in changes}
        changes |= {name: self.drop(name, "it no longer exists") for name in gates.keys() - known}
        steady = {name: gate for name, gate in gates.items() if name in known}
        queued = any(each.refused or each.short for each in standings)
        return [*changes.values(), *self._retry(steady, queued)]

    def drop(self, name: str, why: str) -> Change:
        notice = Notice(notices.GATE_CLEARED, f"Group {name} is no longer gated: {why}")
        return Change(name, Step.CLEARED, self.cluster.gates[name], None, notice)

    def _tighten(self, standing: Standing) -> Change | None:
        name = standing.group.name
        gate = self.cluster.gates.get(name)
        if standing.disagreed:
            allow, reason = standing.admitted, KUEUE_DISAGREES
            why = f"ClusterQueue {standing.queue} seems to have room, but Kueue goes on refusing"
        elif standing.short and standing.refused:
            allow, reason = standing.fitting, gate.reason if gate else QUOTA_EXCEEDED
            why = f"in ClusterQueue {standing.queue} it {' and '.join(map(str, standing.shortages[:3]))}"
            why = why if standing.shortages else f"ClusterQueue {standing.queue} has no room"
        else:
            return None
        note = f"Group {name} is held at {allow} of {standing.wanted} replicas: {why}"
        if gate is None:
            backoff = self._first_backoff(name, allow)
            raised = Gate(allow, reason, math.floor(self._now), self._retry_at(backoff), standing.odd_cost)
            return Change(name, Step.RAISED, None, raised, Notice(notices.GATED, note), backoff)
        if reason == gate.reason and (allow >= gate.allow or self._may_be_passing(standing, gate)):
            return None
        lowered = replace(gate, allow=allow, reason=reason, pod_cost=standing.odd_cost)
        if reason != gate.reason:  # or a retryAt that is near would end it at once
            retry_at = max(gate.retry_at, math.ceil(self._now + self.timers.retry_after))
            lowered = replace(lowered, retry_at=retry_at)
        return Change(name, Step.ADJUSTED, gate, lowered, Notice(notices.ALLOWANCE_CHANGED, note))

    def _may_be_passing(self, standing: Standing, gate: Gate) -> bool:
        """A lower allowance must last, since it sends work to the next group for good.

        A queue's status can count an admission before the Workload shows it. And in pod mode Kueue can
        admit a pod just as it is withdrawn and refuse the one that was kept, until that quota is back.
        """
        explained = (standing.granted + standing.returning) // standing.group.hosts >= gate.allow
        wait = self.timers.disagree_after if explained else self.timers.verdict_grace
        return not self.stopwatch.lasted(self.cluster.uid, ("less", standing.group.name, explained), wait)

    def _loosen(self, standing: Standing, openings: dict[tuple[str, str], Opening]) -> Change | None:
        uid, group = self.cluster.uid, standing.group
        gate = self.cluster.gates.get(group.name)
        if gate is None or not self.trusted:
            return None
        if gate.reason == KUEUE_DISAGREES:
            return (
                self.drop(group.name, "Kueue admitted its pods") if standing.admitted > gate.allow else None
            )

        if opening := openings.get((uid, group.name)):
            # Should the first in line not want the room, the others must not wait for their retryAt.
            wait = self.timers.settle if opening.first_in_line else self.timers.turn
            if self.stopwatch.lasted(uid, ("room", group.name), wait):
                until = self._now + self.timers.turn
                promise = Promise(uid, group.name, group.replicas, standing.queue, opening.usage, until)
                return replace(
                    self.drop(group.name, f"ClusterQueue {standing.queue} has room"), promise=promise
                )
            if opening.first_in_line:
                return None

        allow = standing.fitting
        if allow > gate.allow and self.stopwatch.lasted(uid, ("fits", group.name, allow), self.timers.settle):
            notice = Notice(notices.ALLOWANCE_CHANGED, f"Group {group.name} may now have {allow} replicas")
            return Change(group.name, Step.ADJUSTED, gate, replace(gate, allow=allow), notice)
        return None

    def _retry(self, gates: dict[str, Gate], queued: bool) -> list[Change]:
        due = {name for name, gate in gates.items() if self._is_due(gate)}
        if not due:
            return []
        if queued:
            # Lifting one gate would send the demand from group to group, and cost its place in the queue.
            return [self._renew(name, gate, name in due) for name, gate in gates.items()]
        return [self._lift(name, gates[name]) for name in sorted(due) if self.trusted]

    def _is_due(self, gate: Gate) -> bool:
        absurd = gate.retry_at > self._now + 2 * max(self.timers.longest_retry, Timers().longest_retry)
        return absurd or self.stopwatch.reached(self.cluster.uid, gate.retry_at)

    def _renew(self, name: str, gate: Gate, due: bool) -> Change:
        interval = self._interval(name)
        backoff = self._backoff(2 * interval if due else interval, gate.allow)
        return Change(
            name, Step.RENEWED, gate, replace(gate, retry_at=self._retry_at(backoff)), None, backoff
        )

    def _lift(self, name: str, gate: Gate) -> Change:
        notice = Notice(notices.GATE_LIFTED, f"Group {name} may ask Kueue again")
        return Change(name, Step.LIFTED, gate, None, notice, self._backoff(self._interval(name), gate.allow))

    def _first_backoff(self, name: str, allow: int) -> Backoff:
        last = self.backoffs.get(name)
        failed_again = last is not None and self._now < last.until and allow <= last.allow
        return self._backoff(2 * self._interval(name) if failed_again else self.timers.retry_after, allow)

    def _interval(self, name: str) -> float:
        return self.backoffs[name].interval if name in self.backoffs else self.timers.retry_after

    def _backoff(self, interval: float, allow: int) -> Backoff:
        longest = self.timers.longest_retry
        return Backoff(min(interval, longest), allow, self._now + longest)

    def _retry_at(self, backoff: Backoff) -> float:
        return math.ceil(self._now + backoff.interval)  # the annotation keeps whole seconds

    @property
    def _now(self) -> float:
        return self.stopwatch.now
