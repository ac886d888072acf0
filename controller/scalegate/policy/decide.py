"""From an assessment to what the controller does: the patch, the Events and the metrics."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from scalegate.contract import names
from scalegate.contract.gates import Gate
from scalegate.contract.room import Room, format_room
from scalegate.model.clusters import Cluster
from scalegate.model.fallbacks import Fallback, format_fallbacks, parse_fallbacks
from scalegate.model.view import View
from scalegate.model.wording import counted
from scalegate.policy import notices
from scalegate.policy.allocation import Allocation
from scalegate.policy.assessment import Assessment, ClusterAssessment, assess
from scalegate.policy.conditions import lasting_notices
from scalegate.policy.faults import Fault, Faults
from scalegate.policy.gates import Change, ClusterGates, Step
from scalegate.policy.memory import Memory, Stopwatch, Timers
from scalegate.policy.notices import Notice
from scalegate.policy.rearranging import is_left_suspended, split_to_write
from scalegate.policy.room_record import kept_record, room_record
from scalegate.policy.scope import Member, Scope
from scalegate.policy.splits import Split


@dataclass(frozen=True, slots=True)
class Decision:
    cluster: Cluster
    gates: Mapping[str, Gate]  # as they should be
    changes: list[Change]
    standings: list[Allocation]  # of its groups
    notices: list[Notice]  # of conditions that last, to be told once each
    marks: Mapping[str, str | None] = field(default_factory=dict)  # other annotations to write, or to remove
    news: tuple[Notice, ...] = ()  # to tell once those are written
    split: Split | None = None  # the replicas to write, for a cluster that cannot start
    resume: bool = False  # it belongs to a rearranged RayService, and KubeRay has left it suspended
    member: Member | None = field(default=None, compare=False, repr=False)  # its Workloads, for the metrics
    room: Room | None = None  # as it should be


@dataclass(frozen=True, slots=True)
class Outcome:
    decisions: list[Decision]
    wake_at: Mapping[str, float]  # by the UID of a cluster or Workload: when to decide around it again
    faults: Mapping[str, Fault] = field(default_factory=dict)  # what was left out, by UID
    memory: Memory = field(default_factory=Memory)  # for the next assessment


def decide(
    view: View, scope: Scope, memory: Memory, now: float, timers: Timers, trusted: bool = True
) -> Outcome:
    """`assess` and `decide_on` for a loop that keeps one Memory. Call `remember` for what is then written."""
    outcome = decide_on(assess(view, scope, memory, now, timers), timers, trusted)
    memory.become(outcome.memory)
    return outcome


def decide_on(
    assessment: Assessment, timers: Timers, trusted: bool = True, *, explained: bool = True
) -> Outcome:
    """Changes none of its arguments. Unless `explained`, it words no lasting notices and no annotations."""
    memory, faults = assessment.memory.copy(), Faults(by_uid=dict(assessment.faults))
    view, stopwatch = assessment.ledger.view, Stopwatch(memory.decision_clocks, assessment.now)
    stopwatch.wake_at.update(assessment.wake_at)

    def decide_for(assessed: ClusterAssessment) -> Decision:
        cluster = assessed.cluster
        keeper = ClusterGates(cluster, memory.backoffs.get(cluster.uid, {}), stopwatch, timers, trusted)
        changes = keeper.changes(assessed.groups) if cluster.exists else []
        merged = {**cluster.gates, **{change.group: change.after for change in changes}}
        allocations = [] if cluster.ignored else [each.allocation for each in assessed.groups]
        queues = {each.queue for each in allocations if cluster.uses_room or each.group.name in merged}
        memory.listen(cluster.uid, queues)
        gates = {name: gate for name, gate in merged.items() if gate}
        put_off = cluster.uses_room and not assessment.with_room
        room = (
            kept_record(cluster, stopwatch) if put_off else room_record(assessed, stopwatch, timers, trusted)
        )
        split = split_to_write(view, assessed, stopwatch, timers) if trusted else None
        if not explained:
            return Decision(cluster, gates, changes, allocations, [], split=split, room=room)
        recorded, last = parse_fallbacks(cluster.mark(names.FALLBACKS)), assessed.fallbacks
        marks = {} if last == recorded else {names.FALLBACKS: format_fallbacks(last)}
        if not put_off and (room != cluster.room or (room is None and cluster.mark(names.ROOM) is not None)):
            marks[names.ROOM] = format_room(room)
        return Decision(
            cluster,
            gates=gates,
            changes=changes,
            standings=allocations,
            notices=[] if cluster.ignored else lasting_notices(view, assessed, stopwatch, timers),
            marks=marks,
            news=tuple(_fell_back(name, each) for name, each in last.items() if each != recorded.get(name)),
            split=split,
            room=room,
            member=assessed.member,
            resume=trusted and is_left_suspended(view, assessed, stopwatch, timers),
        )

    decisions = []
    for assessed in assessment.clusters.values():
        with faults.of(assessed.cluster):
            decisions.append(decide_for(assessed))
    stopwatch.stop(assessment.clusters)
    return Outcome(decisions, stopwatch.wake_at, faults.by_uid, memory)


def _fell_back(group: str, fallback: Fallback) -> Notice:
    return Notice(
        notices.FELL_BACK,
        f"Workers started in {' and '.join(fallback.to)} while group {group} was held at "
        f"{counted(fallback.allow)} ({fallback.reason})",
    )


def remember(memory: Memory, decision: Decision) -> None:
    uid = decision.cluster.uid
    for change in decision.changes:
        # The inner mappings are shared between copies of the Memory, so they are replaced and not edited.
        backoffs = memory.backoffs.get(uid, {})
        if change.backoff:
            memory.backoffs[uid] = backoffs | {change.group: change.backoff}
        elif change.step is Step.CLEARED and change.group in backoffs:
            memory.backoffs[uid] = {name: each for name, each in backoffs.items() if name != change.group}
        if change.step is Step.RAISED:  # it has used its promised room, which must not count twice
            turn = uid, change.group
            memory.promises = [each for each in memory.promises if (each.cluster_uid, each.group) != turn]
        if change.promise:
            memory.promises.append(change.promise)
    if decision.changes:
        before = memory.refused.pop(uid, {})
        gated = (group for group in decision.cluster.groups if group.name in decision.gates)
        if asked := {group.name: max(group.replicas, before.get(group.name, 0)) for group in gated}:
            memory.refused[uid] = asked
