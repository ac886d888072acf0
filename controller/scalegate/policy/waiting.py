"""The Workloads that wait for quota, each with what it asks of its queue."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from scalegate.contract.gates import KUEUE_REASONS
from scalegate.model.clusters import Group
from scalegate.model.quantity import Resources
from scalegate.model.view import View
from scalegate.model.workloads import Holding, PodSet, Workload
from scalegate.policy import notices
from scalegate.policy.faults import Faults
from scalegate.policy.notices import Notice
from scalegate.policy.problems.queues import unavailable
from scalegate.policy.scope import Member, Scope
from scalegate.policy.verdict import Verdict, is_fresh, read_verdict
from scalegate.quota.assign import Ask, Assignment, Counts, Request
from scalegate.quota.cost import pod_cost, reported_cost
from scalegate.quota.ledger import Ledger, Rank

_NOTHING_HELD = Holding(0, {}, {})
_NOT_FOR_QUOTA = {
    Verdict.PREEMPTING: (notices.PREEMPTING, "Kueue is making room"),
    Verdict.HELD: (notices.HELD, "Kueue holds it for a reason other than quota"),
    Verdict.MISCONFIGURED: (notices.MISCONFIGURED, "Kueue cannot admit it as it is"),
}


@dataclass(slots=True)
class WaitingWorkload:
    workload: Workload
    member: Member | None  # None for a Workload that is not ours to gate
    verdict: Verdict
    wanted: Counts
    groups: dict[str, Group]  # by pod set, the most preferred first
    request: Request | None = None  # None when quota is not what it waits for
    cause: Notice | None = None  # what it waits for, if that is not quota
    suspicion: Notice | None = None  # becomes the cause if Kueue never answers

    # Set by `predict_admission`.
    granted: Counts | None = None  # the pods that fit; None when not even the head does
    assignment: Assignment | None = None  # of what was granted, if that was charged
    disagreed: bool = False  # all of it has fitted for a while, and Kueue still refuses it
    unanswered: bool = False  # it has had no verdict for longer than the grace
    shortages: dict[str, Assignment] = field(default_factory=dict)  # by pod set that fell short

    @property
    def fits(self) -> bool:
        return self.granted == self.wanted


def waiting_in(scope: Scope, ledger: Ledger, faults: Faults | None = None) -> list[WaitingWorkload]:
    """In the order that Kueue keeps within a queue."""
    view, ours, faults = ledger.view, _ours(scope), faults or Faults(raising=True)
    found = []
    alike: dict[Hashable, WaitingWorkload] = {}
    for workload in sorted(scope.pending.values(), key=lambda w: (-w.priority, w.queued, w.uid)):
        pod = view.pods.get(workload.owner_uid)
        if pod and pod.leaving:
            continue
        member, group = ours.get(workload.uid, (None, None))
        key = _likeness(workload, member, group) if pod and not workload.replaces else workload.uid
        with faults.of(member.cluster if member else workload):
            if key in alike:
                found.append(replace(alike[key], workload=workload, shortages={}))
            else:
                found.append(alike.setdefault(key, _read(ledger, workload, member, group)))
    return found


def _ours(scope: Scope) -> dict[str, tuple[Member, str | None]]:
    """By the UID of a Workload, its cluster and, in pod mode, its pod's group."""
    ours: dict[str, tuple[Member, str | None]] = {}
    for member in scope.members.values():
        if not member.cluster.ignored:
            ours |= {each.uid: (member, name) for name, group in member.by_group.items() for each in group}
            ours |= {member.pending.uid: (member, None)} if member.pending else {}
    return ours


def _likeness(workload: Workload, member: Member | None, pod_group: str | None) -> Hashable:
    """All that `_read` looks at. In pod mode a group's Workloads are alike, so one is read for all."""
    return (
        (id(member), pod_group, workload.local_queue, workload.priority, workload.queued),
        (workload.verdict, workload.generation, workload.backing_off),
        tuple((each.name, each.count, id(each.shape)) for each in workload.pod_sets),
        tuple((name, *totals.items()) for name, totals in workload.requested.items()),
    )


def _read(
    ledger: Ledger, workload: Workload, member: Member | None, pod_group: str | None
) -> WaitingWorkload:
    view = ledger.view
    wanted = {pod_set.name: pod_set.count for pod_set in workload.pod_sets}
    groups: dict[str, Group] = {}
    for group in sorted(member.cluster.groups, key=lambda each: -each.priority) if member else ():
        if pod_group is None and group.pod_set in wanted:
            groups[group.pod_set] = group
        elif group.name == pod_group:
            groups |= dict.fromkeys(wanted, group)
    waiting = WaitingWorkload(workload, member, read_verdict(workload), wanted, groups)

    queue = view.queue_behind(workload.local_queue)
    problem = unavailable(view, workload.local_queue)
    if problem or queue is None:
        waiting.cause = Notice(notices.QUEUE_UNAVAILABLE, str(problem))
        return waiting

    before = _predecessor(view, workload)
    if before and member and workload.is_scale_up_probe and waiting.verdict is Verdict.REFUSED:
        # Kueue keeps a probe waiting on purpose. It stands for a refusal only while pods wait behind it.
        held_back = any(pod.gated for pods in member.pods.values() for pod in pods)
        waiting.verdict = Verdict.REFUSED if held_back else Verdict.UNDECIDED
    if workload.replaces and not before and not workload.eviction and waiting.verdict is Verdict.REFUSED:
        # Kueue refused only the growth over a slice that has since ended. It may judge the whole otherwise.
        waiting.verdict = Verdict.UNDECIDED
    asks = [_ask(view, waiting, pod_set, before) for pod_set in workload.pod_sets]
    request = Request(ledger, queue, Rank(workload.priority, workload.queued), asks)
    waiting.cause = _cause(waiting, request)
    if view.config:
        waiting.cause = waiting.cause or _uncovered(view, waiting, request)
    elif waiting.verdict is Verdict.UNDECIDED:  # Kueue's configuration, unknown here, may exclude it
        waiting.suspicion = _uncovered(view, waiting, request)
    if waiting.cause is None or waiting.cause.reason == notices.PREEMPTING:
        waiting.request = request
    return waiting


def _predecessor(view: View, workload: Workload) -> Workload | None:
    slices = view.owned_by[workload.owner_uid] if workload.replaces else ()
    return next((each for each in slices if each.name == workload.replaces and each.charged), None)


def _ask(view: View, waiting: WaitingWorkload, pod_set: PodSet, before: Workload | None) -> Ask:
    """The cost is Kueue's own figure wherever there is one, since its configuration may be unknown."""
    workload, name = waiting.workload, pod_set.name
    holding = before.holdings.get(name, _NOTHING_HELD) if before else _NOTHING_HELD
    computed = pod_cost(view, workload.namespace, pod_set.shape)
    cost = reported_cost(computed, workload.requested.get(name, {}), pod_set.count, is_fresh(workload))
    if not cost and waiting.member and name in waiting.groups:
        cost = recorded_cost(waiting.member, waiting.groups[name])
    if not cost and before:
        # What the admitted pods cost is a guide only if the template has not been made dearer or cheaper.
        shapes = [
            each.shape for each in before.pod_sets if each.name == name and each.shape is not pod_set.shape
        ]
        if all(pod_cost(view, workload.namespace, shape) == computed for shape in shapes):
            cost = holding.cost
    return Ask(name, pod_set.shape, cost or computed, holding.count, holding.flavors, holding.cost)


def recorded_cost(member: Member, group: Group) -> Resources:
    gate = member.cluster.gates.get(group.name)
    records = (each for each in (gate, *gate.also) if each.reason in KUEUE_REASONS) if gate else ()
    return next((dict(each.pod_cost) for each in records if each.pod_cost), {})


def _cause(waiting: WaitingWorkload, request: Request) -> Notice | None:
    if (name := request.without_flavor()) is not None:
        subject = f"group {waiting.groups[name].name}" if name in waiting.groups else f"pod set {name}"
        return Notice(
            notices.NO_ELIGIBLE_FLAVOR,
            f"no flavor of ClusterQueue {request.queue.name} accepts {subject}; "
            "match its node selector, affinity and tolerations to a flavor",
        )
    if waiting.verdict in _NOT_FOR_QUOTA and waiting.workload.verdict:
        reason, meaning = _NOT_FOR_QUOTA[waiting.verdict]
        return Notice(reason, f"{meaning}: {waiting.workload.verdict.message}")
    return None


def _uncovered(view: View, waiting: WaitingWorkload, request: Request) -> Notice | None:
    if view.config and view.config.quota_check == "IgnoreUndeclared":
        return None
    unless = "" if view.config else ", unless Kueue's configuration excludes it"
    for ask in request.asks.values():
        uncovered = [name for name, n in ask.cost.items() if n and not request.queue.covers(name)]
        if uncovered and waiting.wanted[ask.name]:
            return Notice(
                notices.MISCONFIGURED,
                f"ClusterQueue {request.queue.name} has no quota for {uncovered[0]}, which pod set "
                f"{ask.name} requests; add it to coveredResources{unless}",
            )
    return None
