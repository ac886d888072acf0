"""What each worker group has, wants and may have, once the room has been handed out."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from scalegate.model.clusters import Group
from scalegate.model.pods import Pod
from scalegate.model.quantity import Resources
from scalegate.model.view import View
from scalegate.model.workloads import Workload
from scalegate.policy.scope import Member
from scalegate.policy.verdict import Verdict, complaint_about
from scalegate.policy.waiting import WaitingWorkload, recorded_cost
from scalegate.quota.assign import Ask, Shortage
from scalegate.quota.cost import costs_by_release, pod_cost


@dataclass(frozen=True, slots=True, kw_only=True)
class Allocation:
    """The fields count pods, and the properties count whole replicas."""

    group: Group
    queue: str  # the ClusterQueue; empty when there is none
    held: int  # with quota reserved, or running on without it
    granted: int  # those, and the waiting ones that fit
    asked: int
    short: bool = False  # the arithmetic has no room for all that it asked
    refused: bool = False  # Kueue has said no
    disagreed: bool = False  # it has fitted for a while, and Kueue still refuses
    shortages: tuple[Shortage, ...] = ()
    more: Ask | None = None  # how it would ask for one more pod; None when that cannot be admitted
    priority: int = 0  # of its Workload
    odd_cost: tuple[tuple[str, int], ...] = ()  # Kueue's charge for a pod, if the template does not give it
    returning: int = 0  # in pod mode, its pods that are leaving, and still hold quota
    unchecked: int = 0  # of those held, the ones that an admission check has yet to let through
    pods: tuple[Pod, ...] = ()  # without those that are leaving

    @property
    def wanted(self) -> int:
        return -(-self.asked // self.group.hosts)

    @property
    def fitting(self) -> int:
        return self.granted // self.group.hosts

    @property
    def admitted(self) -> int:
        return (self.held - self.unchecked) // self.group.hosts

    @property
    def scheduled(self) -> int:
        return self.replicas_of(pod for pod in self.pods if pod.scheduled)

    @property
    def running(self) -> int:
        return self.replicas_of(pod for pod in self.pods if pod.running)

    def replicas_of(self, pods: Iterable[Pod]) -> int:
        """How many replicas have all their hosts among these pods."""
        return sum(hosts // self.group.hosts for hosts in Counter(pod.replica for pod in pods).values())


class Allocator:
    def __init__(self, view: View, waiting: list[WaitingWorkload]) -> None:
        self._view = view
        self._waiting = {each.workload.uid: each for each in waiting}

    def waiting_of(self, member: Member) -> list[WaitingWorkload]:
        return [self._waiting[each.uid] for each in member.workloads() if each.uid in self._waiting]

    def allocation(self, member: Member, group: Group) -> Allocation:
        queue = self._view.queue_behind(member.local_queue(group))
        pods = member.pods.get(group.name, ())
        counts = self._in_slice(member, group, member.slice) if member.slice else self._in_pods(member, group)
        return Allocation(group=group, queue=queue.name if queue else "", pods=pods, **counts)

    def _in_slice(self, member: Member, group: Group, workload: Workload) -> dict[str, Any]:
        name = group.pod_set
        pod_set = next((each for each in workload.pod_sets if each.name == name), None)
        if pod_set is None:  # Kueue is about to replace the Workload
            return {"held": 0, "granted": 0, "asked": 0}
        holding = member.admitted.holdings.get(name) if member.admitted else None
        # A cluster that is preempted while a slice is pending runs on, with no quota at all.
        ungated = 0 if member.cluster.suspended else member.ungated(group)
        held = holding.count if holding else ungated
        checking = member.admitted is not None and bool(member.admitted.pending_checks)
        counts = {"held": held, "priority": workload.priority, "unchecked": checking * max(0, held - ungated)}
        waiting = self._waiting.get(workload.uid)
        if waiting is None or waiting.request is None:
            known = recorded_cost(member, group) or (holding and holding.cost)
            cost = known or pod_cost(self._view, workload.namespace, pod_set.shape)
            more = None
            # After a partial admission the pods that are still missing come before one more.
            if holding and not waiting and held >= min(pod_set.count, group.replicas * group.hosts):
                more = Ask(name, pod_set.shape, cost, flavors=holding.flavors)
            return counts | {"granted": held, "asked": pod_set.count, "more": more}

        cost = waiting.request.asks[name].cost
        granted = max(held, waiting.granted[name] if waiting.granted else 0)
        # The slice follows `replicas` a moment later, so it may still ask for what was withdrawn.
        asked = min(pod_set.count, group.replicas * group.hosts)
        # When not even the head fits, no group can have anything.
        short = asked > granted or (waiting.granted is None and holding is None)
        flavors = waiting.assignment.flavors[name] if waiting.assignment else None
        return counts | {
            "granted": granted,
            "asked": asked,
            "short": short,
            "refused": (short or asked > held) and _is_refused(member, group, [waiting], short),
            "disagreed": waiting.disagreed and asked > held and is_blamed(waiting, name),
            "shortages": waiting.shortages[name].shortages if name in waiting.shortages else (),
            "more": None if flavors is None else Ask(name, pod_set.shape, cost, flavors=flavors),
            # Against the older rule, which we assume once no Workload shows otherwise.
            "odd_cost": _if_odd(cost, costs_by_release(self._view, workload.namespace, pod_set.shape)[0]),
        }

    def _in_pods(self, member: Member, group: Group) -> dict[str, Any]:
        workloads = member.by_group.get(group.name, [])
        held = sum(1 for each in workloads if each.reserved_in)
        waiting = [self._waiting[each.uid] for each in workloads if each.uid in self._waiting]
        for_quota = [each for each in waiting if each.request]
        granted = held + sum(each.fits for each in for_quota)
        asked = min(held + len(for_quota), group.replicas * group.hosts)
        short = asked > granted
        computed = pod_cost(self._view, member.cluster.namespace, group.shape, as_pod=True)
        # Webhooks may add to a pod, so one that Kueue has weighed is a better guide than the template.
        weighed = [each for each in for_quota if each.workload.requested] or for_quota
        asks = [ask for each in weighed[-1:] if each.request for ask in each.request.asks.values()]
        shape = asks[0].shape if asks else group.shape
        cost = asks[0].cost if asks else recorded_cost(member, group) or computed
        missing = next((one for each in for_quota for one in each.shortages.values()), None)
        return {
            "held": held,
            "granted": granted,
            "asked": asked,
            "short": short,
            "refused": asked > held and _is_refused(member, group, for_quota, short),
            "disagreed": asked > held and any(each.disagreed for each in for_quota),
            "shortages": missing.shortages if missing else (),
            "more": Ask("main", shape, cost) if len(for_quota) == len(waiting) else None,
            "priority": max((each.priority for each in workloads), default=0),
            "returning": self._view.leaving_with_quota(member.cluster, group.name),
            "unchecked": sum(1 for each in workloads if each.pending_checks),
            "odd_cost": _if_odd(cost, computed),
        }


def _is_refused(member: Member, group: Group, workloads: list[WaitingWorkload], short: bool) -> bool:
    if any(each.verdict is Verdict.REFUSED for each in workloads):
        return True
    # Kueue says nothing behind a StrictFIFO head, nor after a Workload of the same shape failed. Its
    # silence counts once something is held back by it: gated pods, or the whole cluster.
    held_back = member.cluster.suspended or any(pod.gated for pod in member.pods.get(group.name, ()))
    return short and held_back and any(each.unanswered for each in workloads)


def is_blamed(waiting: WaitingWorkload, pod_set: str) -> bool:
    """If Kueue names one of the groups that grew, the others are spared. It names them next if it erred."""
    asks = waiting.request.asks if waiting.request else {}
    grown = [name for name in waiting.groups if waiting.wanted[name] > asks[name].held]
    named = [name for name in grown if complaint_about(waiting.workload, name)]
    return not named or pod_set in named


def _if_odd(cost: Resources, computed: Resources) -> tuple[tuple[str, int], ...]:
    if cost == computed:
        return ()
    # `pods` shows in an admission only, and the arithmetic adds it by itself.
    kueue, ours = ({name: n for name, n in each.items() if n and name != "pods"} for each in (cost, computed))
    return () if kueue == ours else tuple(sorted(kueue.items()))
