"""A waiting Workload as a claim on quota."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from scalegate.model.clusters import Group
from scalegate.model.quantity import Resources
from scalegate.model.view import View
from scalegate.model.workloads import Holding, PodSet, Workload
from scalegate.policy import notices
from scalegate.policy.notices import Notice
from scalegate.policy.scope import Member, Scope
from scalegate.policy.verdict import Verdict, queue_problem, read_verdict
from scalegate.quota.assign import Ask, Assignment, Counts, Request
from scalegate.quota.cost import pod_cost, reported_cost
from scalegate.quota.ledger import Ledger, Rank

_NOTHING_HELD = Holding(0, {}, {})
_CAUSES = {
    Verdict.PREEMPTING: (notices.PREEMPTING, "Kueue is making room"),
    Verdict.HELD: (notices.HELD, "Kueue holds it for another reason than quota"),
    Verdict.MISCONFIGURED: (notices.MISCONFIGURED, "Kueue cannot admit it as it is"),
}


@dataclass(slots=True)
class Claim:
    workload: Workload
    member: Member | None  # None for a Workload that is not ours to gate
    verdict: Verdict
    wanted: Counts
    groups: dict[str, Group]  # by pod set, the most preferred first
    request: Request | None = None  # None when quota is not what it waits for
    cause: Notice | None = None  # why it is no refusal
    suspicion: Notice | None = None  # the cause, should Kueue never answer

    # Set when the room is handed out.
    granted: Counts | None = None
    assignment: Assignment | None = None  # of what was granted, if that was charged
    disagreed: bool = False
    unanswered: bool = False  # it has had no verdict for longer than the grace
    shortages: dict[str, Assignment] = field(default_factory=dict)  # by pod set that fell short

    @property
    def fits(self) -> bool:
        return self.granted == self.wanted


def claims_in(scope: Scope, ledger: Ledger) -> list[Claim]:
    """In the order that Kueue keeps within a queue."""
    view, ours = ledger.view, _ours(scope)
    claims = []
    alike: dict[Hashable, Claim] = {}
    for workload in sorted(scope.pending.values(), key=lambda w: (-w.priority, w.queued, w.uid)):
        pod = view.pods.get(workload.owner_uid)
        if pod and pod.leaving:
            continue
        whose = ours.get(workload.uid, (None, None))
        key = _likeness(workload, *whose) if pod and not workload.replaces else workload.uid
        if key in alike:
            claims.append(replace(alike[key], workload=workload, shortages={}))
        else:
            claims.append(alike.setdefault(key, _claim(ledger, workload, *whose)))
    return claims


def _ours(scope: Scope) -> dict[str, tuple[Member, str | None]]:
    """By the UID of a Workload, its cluster and, in pod mode, its pod's group."""
    ours: dict[str, tuple[Member, str | None]] = {}
    for member in scope.members.values():
        if not member.cluster.ignored:
            ours |= {each.uid: (member, name) for name, group in member.by_group.items() for each in group}
            ours |= {member.pending.uid: (member, None)} if member.pending else {}
    return ours


def _likeness(workload: Workload, member: Member | None, pod_group: str | None) -> Hashable:
    """All that `_claim` reads of a pod's Workload. A group's pods come in batches, which then cost as one."""
    return (
        (id(member), pod_group, workload.local_queue, workload.priority, workload.queued),
        (workload.verdict, workload.generation, workload.backing_off),
        tuple((each.name, each.count, id(each.shape)) for each in workload.pod_sets),
        tuple((name, *totals.items()) for name, totals in workload.requested.items()),
    )


def _claim(ledger: Ledger, workload: Workload, member: Member | None, pod_group: str | None) -> Claim:
    view = ledger.view
    wanted = {pod_set.name: pod_set.count for pod_set in workload.pod_sets}
    groups: dict[str, Group] = {}
    for group in sorted(member.cluster.groups, key=lambda each: -each.priority) if member else ():
        if pod_group is None and group.pod_set in wanted:
            groups[group.pod_set] = group
        elif group.name == pod_group:
            groups |= dict.fromkeys(wanted, group)
    claim = Claim(workload, member, read_verdict(workload), wanted, groups)

    queue = view.queue_behind(workload.local_queue)
    problem = queue_problem(view, workload.local_queue)
    if problem or queue is None:
        claim.cause = Notice(notices.QUEUE_UNAVAILABLE, f"No gate: {problem}")
        return claim

    before = _predecessor(view, workload)
    if workload.replaces and before is None and claim.verdict is Verdict.REFUSED:
        # Its predecessor has just ended, so the verdict is for a smaller request than it now makes.
        claim.verdict = Verdict.UNDECIDED
    asks = [_ask(view, claim, pod_set, before) for pod_set in workload.pod_sets]
    request = Request(ledger, queue, Rank(workload.priority, workload.queued), asks)
    claim.cause = _cause(claim, request)
    if view.config:
        claim.cause = claim.cause or _uncovered(view, claim, request)
    elif claim.verdict is Verdict.UNDECIDED:  # the resource may be one that Kueue's configuration excludes
        claim.suspicion = _uncovered(view, claim, request)
    if claim.cause is None or claim.cause.reason == notices.PREEMPTING:
        claim.request = request
    return claim


def _predecessor(view: View, workload: Workload) -> Workload | None:
    slices = view.owned_by[workload.owner_uid] if workload.replaces else ()
    return next((each for each in slices if each.name == workload.replaces and each.charged), None)


def _ask(view: View, claim: Claim, pod_set: PodSet, before: Workload | None) -> Ask:
    """The cost is Kueue's own figure wherever there is one, since its configuration may be unknown."""
    workload = claim.workload
    holding = before.holdings.get(pod_set.name, _NOTHING_HELD) if before else _NOTHING_HELD
    computed = pod_cost(view, workload.namespace, pod_set.shape)
    fresh = workload.verdict is not None and workload.verdict.generation == workload.generation
    cost = reported_cost(computed, workload.requested.get(pod_set.name, {}), pod_set.count, fresh)
    group = claim.groups.get(pod_set.name)
    recorded = recorded_cost(claim.member, group) if claim.member and group else None
    # The admitted cost is a guide only while the template costs what it did then.
    shapes = [each.shape for each in before.pod_sets if each.name == pod_set.name] if before else []
    edited = any(pod_cost(view, workload.namespace, shape) != computed for shape in shapes)
    return Ask(
        pod_set.name,
        pod_set.shape,
        cost or recorded or (not edited and holding.cost) or computed,
        holding.count,
        holding.flavors,
        holding.cost,
    )


def recorded_cost(member: Member, group: Group) -> Resources:
    gate = member.cluster.gates.get(group.name)
    return dict(gate.pod_cost) if gate else {}


def _cause(claim: Claim, request: Request) -> Notice | None:
    queue = request.queue
    if (name := request.without_flavor()) is not None:
        subject = f"group {claim.groups[name].name}" if name in claim.groups else f"pod set {name}"
        return Notice(
            notices.NO_ELIGIBLE_FLAVOR,
            f"No gate: no flavor of ClusterQueue {queue.name} accepts {subject}; "
            "match its node selector, affinity and tolerations to a flavor",
        )
    if claim.verdict in _CAUSES and claim.workload.verdict:
        reason, meaning = _CAUSES[claim.verdict]
        return Notice(reason, f"No gate: {meaning}: {claim.workload.verdict.message}")
    return None


def _uncovered(view: View, claim: Claim, request: Request) -> Notice | None:
    if view.config and view.config.quota_check == "IgnoreUndeclared":
        return None
    unless = "" if view.config else ", unless Kueue's configuration excludes it"
    for ask in request.asks.values():
        uncovered = [name for name, n in ask.cost.items() if n and not request.queue.covers(name)]
        if uncovered and claim.wanted[ask.name]:
            return Notice(
                notices.MISCONFIGURED,
                f"No gate: ClusterQueue {request.queue.name} has no quota for {uncovered[0]}, which pod set "
                f"{ask.name} requests; add it to coveredResources{unless}",
            )
    return None
