"""Where each worker group stands with Kueue once the room has been handed out."""

from dataclasses import dataclass

from scalegate.model.clusters import Group
from scalegate.model.quantity import Resources
from scalegate.model.view import View
from scalegate.model.workloads import Workload
from scalegate.policy.claims import Claim, recorded_cost
from scalegate.policy.scope import Member
from scalegate.policy.verdict import Verdict
from scalegate.quota.assign import Ask, Shortage
from scalegate.quota.cost import pod_cost


@dataclass(frozen=True, slots=True, kw_only=True)
class Standing:
    """Counts are in pods; the properties are in whole replicas."""

    group: Group
    queue: str  # the ClusterQueue; empty when there is none
    held: int
    granted: int  # held ones included
    asked: int
    short: bool = False  # the arithmetic has no room for all that it asked
    refused: bool = False
    disagreed: bool = False  # it has fitted for long, and Kueue still refuses
    shortages: tuple[Shortage, ...] = ()
    more: Ask | None = None  # how it would ask for one more pod; None when that cannot be admitted
    priority: int = 0  # of its Workload
    odd_cost: tuple[tuple[str, int], ...] = ()  # Kueue's charge for a pod, if the template does not give it
    returning: int = 0  # in pod mode, its pods that are leaving, and still hold quota

    @property
    def admitted(self) -> int:
        return self.held // self.group.hosts

    @property
    def fitting(self) -> int:
        return self.granted // self.group.hosts

    @property
    def wanted(self) -> int:
        return -(-self.asked // self.group.hosts)


class Assessor:
    def __init__(self, view: View, claims: list[Claim]) -> None:
        self._view = view
        self._claims = {claim.workload.uid: claim for claim in claims}

    def claims_of(self, member: Member) -> list[Claim]:
        return [self._claims[each.uid] for each in member.workloads() if each.uid in self._claims]

    def standing(self, member: Member, group: Group) -> Standing:
        queue = self._view.queue_behind(member.local_queue(group))
        name = queue.name if queue else ""
        if member.slice:
            return self._in_slice(member, group, member.slice, name)
        return self._in_pods(member, group, name)

    def _in_slice(self, member: Member, group: Group, workload: Workload, queue: str) -> Standing:
        name = group.pod_set
        pod_set = next((each for each in workload.pod_sets if each.name == name), None)
        if pod_set is None:  # Kueue is about to replace the Workload
            return Standing(group=group, queue=queue, held=0, granted=0, asked=0)
        holding = member.admitted.holdings.get(name) if member.admitted else None
        held = holding.count if holding else self._running(member, group)
        computed = pod_cost(self._view, workload.namespace, pod_set.shape)
        claim = self._claims.get(workload.uid)
        if claim is None or claim.request is None:
            cost = recorded_cost(member, group) or (holding and holding.cost) or computed
            more = Ask(name, pod_set.shape, cost, flavors=holding.flavors) if holding and not claim else None
            return Standing(
                group=group,
                queue=queue,
                held=held,
                granted=held,
                asked=pod_set.count,
                more=more,
                priority=workload.priority,
            )

        cost = claim.request.asks[name].cost
        granted = max(held, claim.granted[name] if claim.granted else 0)
        # The slice follows `replicas` a moment later, so it may still ask for what was withdrawn.
        asked = min(pod_set.count, group.replicas * group.hosts)
        # When not even the head fits, no group can have anything.
        short = asked > granted or (claim.granted is None and holding is None)
        flavors = claim.assignment.flavors[name] if claim.assignment else None
        return Standing(
            group=group,
            queue=queue,
            held=held,
            granted=granted,
            asked=asked,
            short=short,
            refused=(short or asked > held) and self._is_refusal(member, group, claim, short),
            disagreed=claim.disagreed and asked > held and _is_blamed(claim, name),
            shortages=claim.shortages[name].shortages if name in claim.shortages else (),
            more=None if flavors is None else Ask(name, pod_set.shape, cost, flavors=flavors),
            priority=workload.priority,
            odd_cost=_if_odd(cost, computed),
        )

    def _in_pods(self, member: Member, group: Group, queue: str) -> Standing:
        workloads = member.by_group.get(group.name, [])
        held = sum(1 for each in workloads if each.reserved_in)
        waiting = [self._claims[each.uid] for each in workloads if each.uid in self._claims]
        claims = [claim for claim in waiting if claim.request]
        granted = held + sum(claim.fits for claim in claims)
        asked = min(held + len(claims), group.replicas * group.hosts)
        short = asked > granted
        computed = pod_cost(self._view, member.cluster.namespace, group.shape, as_pod=True)
        # Webhooks may add to a pod, so one that Kueue has weighed is a better guide than the template.
        weighed = [claim for claim in claims if claim.workload.requested] or claims
        asks = [ask for claim in weighed[-1:] if claim.request for ask in claim.request.asks.values()]
        shape = asks[0].shape if asks else group.shape
        cost = asks[0].cost if asks else recorded_cost(member, group) or computed
        missing = [each for claim in claims for each in claim.shortages.values()]
        return Standing(
            group=group,
            queue=queue,
            held=held,
            granted=granted,
            asked=asked,
            short=short,
            refused=asked > held and any(self._is_refusal(member, group, each, short) for each in claims),
            disagreed=asked > held and any(claim.disagreed for claim in claims),
            shortages=missing[0].shortages if missing else (),
            more=Ask("main", shape, cost) if len(claims) == len(waiting) else None,
            priority=max((each.priority for each in workloads), default=0),
            returning=self._view.leaving_with_quota(member.cluster, group.name),
            odd_cost=_if_odd(cost, computed),
        )

    def _is_refusal(self, member: Member, group: Group, claim: Claim, short: bool) -> bool:
        if claim.verdict is not Verdict.UNDECIDED:
            return claim.verdict is Verdict.REFUSED
        # Kueue says nothing behind a StrictFIFO head, nor after a Workload of the same shape failed.
        return (
            claim.unanswered
            and short
            and any(pod.gated and pod.group == group.name for pod in self._view.pods_of(member.cluster))
        )

    def _running(self, member: Member, group: Group) -> int:
        """A cluster that is preempted while a slice is pending runs on, with no quota at all."""
        pods = () if member.cluster.suspended else self._view.pods_of(member.cluster)
        return sum(1 for pod in pods if pod.group == group.name and not pod.gated)


def _is_blamed(claim: Claim, pod_set: str) -> bool:
    """Spares the other groups that grew when Kueue names one of them. If it errs, it names them next."""
    message = claim.workload.verdict.message if claim.workload.verdict else ""
    asks = claim.request.asks if claim.request else {}
    named = [
        name
        for name in claim.groups
        if claim.wanted[name] > asks[name].held and f"pod set {name}:" in message
    ]
    return not named or pod_set in named


def _if_odd(cost: Resources, computed: Resources) -> tuple[tuple[str, int], ...]:
    # `pods` shows in an admission only, and the arithmetic adds it by itself.
    kueue, ours = ({name: n for name, n in each.items() if n and name != "pods"} for each in (cost, computed))
    return () if kueue == ours else tuple(sorted(kueue.items()))
