"""The gates of every cluster in a scope. One decision feeds the patch, the Events, the metrics and `why`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from scalegate.contract.gates import Gate
from scalegate.model.clusters import Cluster
from scalegate.model.view import View
from scalegate.policy import notices
from scalegate.policy.claims import claims_in
from scalegate.policy.gates import Change, Gatekeeper, Step
from scalegate.policy.leftover import find_openings
from scalegate.policy.memory import Memory, Stopwatch, Timers
from scalegate.policy.notices import Notice
from scalegate.policy.scope import Member, Scope
from scalegate.policy.sharing import hand_out
from scalegate.policy.standing import Assessor, Standing
from scalegate.policy.verdict import Verdict
from scalegate.quota.ledger import Ledger


@dataclass(frozen=True, slots=True)
class Decision:
    cluster: Cluster
    gates: Mapping[str, Gate]  # as they should be
    changes: list[Change]
    standings: list[Standing]
    notices: list[Notice]  # of conditions that last, to be told once each


@dataclass(frozen=True, slots=True)
class Outcome:
    decisions: list[Decision]
    wake_at: Mapping[str, float]  # by the UID of a cluster or Workload: when to decide around it again


def decide(
    view: View, scope: Scope, memory: Memory, now: float, timers: Timers, trusted: bool = True
) -> Outcome:
    """Advances the clocks in `memory`. Call `remember` for each decision that is then written."""
    ledger = Ledger(view)
    stopwatch = Stopwatch(memory.gate_clocks, now)
    claims = claims_in(scope, ledger) if scope.members else []
    hand_out(claims, stopwatch, timers)

    assessor = Assessor(view, claims)
    standings = {
        uid: [
            assessor.standing(member, group) for group in member.cluster.groups if not member.cluster.ignored
        ]
        for uid, member in scope.members.items()
    }
    everyone = [(scope.members[uid], each) for uid, groups in standings.items() for each in groups]
    memory.promises = [promise for promise in memory.promises if now < promise.until]
    openings = find_openings(ledger, everyone, memory.promises, now)

    decisions = []
    for uid, member in scope.members.items():
        cluster = member.cluster
        keeper = Gatekeeper(cluster, memory.backoffs.get(uid, {}), stopwatch, timers, trusted)
        if cluster.ignored:
            changes = [keeper.drop(name, "the cluster is ignored") for name in cluster.gates]
        else:
            changes = keeper.changes(standings[uid], openings)
        merged = {**cluster.gates, **{change.group: change.after for change in changes}}
        gates = {name: gate for name, gate in merged.items() if gate}
        told = [] if cluster.ignored else _notices(member, assessor, standings[uid], stopwatch, timers)
        decisions.append(Decision(cluster, gates, changes, standings[uid], told))
        memory.listen(uid, {each.queue for each in standings[uid] if each.group.name in merged})

    stopwatch.stop([*scope.members, *scope.pending])
    return Outcome(decisions, stopwatch.wake_at)


def remember(memory: Memory, decision: Decision) -> None:
    uid = decision.cluster.uid
    for change in decision.changes:
        if change.backoff:
            memory.backoffs.setdefault(uid, {})[change.group] = change.backoff
        elif change.step is Step.CLEARED:
            memory.backoffs.get(uid, {}).pop(change.group, None)
        if change.step is Step.RAISED:  # it has had its turn, and must not stand in line behind itself
            turn = uid, change.group
            memory.promises = [each for each in memory.promises if (each.cluster_uid, each.group) != turn]
        if change.promise:
            memory.promises.append(change.promise)


def _notices(
    member: Member, assessor: Assessor, standings: list[Standing], stopwatch: Stopwatch, timers: Timers
) -> list[Notice]:
    cluster = member.cluster
    told = [Notice(notices.INVALID_VALUE, problem) for problem in cluster.problems]
    causes: dict[str, Notice] = {}
    for cause in _causes(member, assessor, standings):
        causes.setdefault(cause.reason, cause)  # in pod mode every pod has the same to say
    for reason, cause in causes.items():
        # Objects that are made together reach the view one by one. A preemption may be over in a moment.
        grace = 0 if reason in (notices.PREEMPTING, notices.CLUSTER_REFUSED) else timers.verdict_grace
        if stopwatch.lasted(cluster.uid, reason, grace):
            told.append(cause)
    return told


def _causes(member: Member, assessor: Assessor, standings: list[Standing]) -> Iterator[Notice]:
    heads = {each.uid for each in member.by_group.get("", ())}
    whole = member.cluster.suspended and any(each.short and each.refused for each in standings)
    for claim in assessor.claims_of(member):
        if claim.cause:
            yield claim.cause
        elif whole or (claim.workload.uid in heads and claim.verdict is Verdict.REFUSED and not claim.fits):
            yield Notice(
                notices.CLUSTER_REFUSED,
                "Kueue refuses the cluster as a whole. It has no autoscaler yet, so it cannot fall back; "
                "lower its initial replicas, or wait for quota",
            )
    for workload in member.workloads():
        if workload.pending_checks:
            checks = ", ".join(workload.pending_checks)
            yield Notice(
                notices.CHECK_PENDING, f"No gate: quota is reserved, and admission waits for {checks}"
            )
