"""Quick tests of whether quota could be had. They spare decisions that would change nothing."""

import math
from collections.abc import Callable

from scalegate.model.pods import PodShape
from scalegate.model.queues import ClusterQueue, Slot
from scalegate.model.workloads import Workload
from scalegate.quota.ledger import Rank
from scalegate.simulation.engine.books import MeteredView
from scalegate.simulation.engine.kuberay import RayCluster
from scalegate.simulation.engine.node_types import NodeType
from scalegate.simulation.engine.records import State
from scalegate.simulation.kueue.claims import terms_of

# For each resource group, the flavors that a pod may use, each with what the pod costs there.
_Needs = list[list[list[tuple[Slot, int]]]]


class Prospects:
    """Each answer is an upper bound: it takes no account of what others are about to be given."""

    def __init__(self, view: MeteredView) -> None:
        self._view = view
        self._needs: dict[tuple[str, str, bool, int], tuple[PodShape, _Needs]] = {}

    def could_grow(self, cluster: RayCluster) -> bool:
        """Whether a group that is gated or waits might get one more replica, or in pod mode a pod."""
        blueprint, view = cluster.blueprint, self._view
        granted = cluster.platform.kueue.granted(cluster.uid)
        if cluster.whole and not granted:
            return True
        held = {host.type for host in cluster.coming if host.state is State.HELD}
        if cluster.head and cluster.head.type in held:
            return True
        for node_type, replicas in cluster.replicas.items():
            hosts = node_type.pool.hosts
            if len(replicas) * hosts < granted.get(node_type.pod_set, 0):
                return True  # what it gives up is room for its other groups
            if node_type in held or node_type.name in cluster.gates:
                queue = view.queue_behind(blueprint.local_queues.get(node_type.name, ("", "")))
                priority = blueprint.priority if cluster.whole else blueprint.pod_priorities[node_type.name]
                needs = queue and self._needs_of(queue, cluster.namespace, node_type.shape, not cluster.whole)
                if not queue or self._fits(queue, needs or [], hosts if cluster.whole else 1, priority):
                    return True
        return False

    def could_be_admitted(self, workload: Workload, queue: ClusterQueue) -> bool:
        held: dict[str, int] = {}
        for other in self._view.owned_by[workload.owner_uid]:
            held |= {name: holding.count for name, holding in other.holdings.items()}
        growth = [(each.shape, each.count - held.get(each.name, 0)) for each in workload.pod_sets]
        as_pod = workload.owner_kind == "Pod"
        return any(pods < 0 for _, pods in growth) or all(
            self._fits(
                queue, self._needs_of(queue, workload.namespace, shape, as_pod), pods, workload.priority
            )
            for shape, pods in reversed(growth)
            if pods
        )

    def has_own_room(self, cluster: RayCluster, node_type: NodeType) -> bool:
        """Whether its queue's own, unused quota holds one more replica."""
        if len(cluster.replicas[node_type]) >= node_type.pool.max_replicas:
            return False
        local_queue = cluster.blueprint.local_queues.get(node_type.name)
        if (queue := self._view.queue_behind(local_queue) if local_queue else None) is None:
            return local_queue is None
        used, hosts, ledger = self._view.usage(queue.name), node_type.pool.hosts, self._view.ledger()

        def unused(slot: Slot) -> int:
            own = queue.quotas[slot].nominal - used.get(slot, 0)
            return own if own <= 0 else min(own, ledger.available(queue, slot))

        return _holds(
            self._needs_of(queue, cluster.namespace, node_type.shape, not cluster.whole), hosts, unused
        )

    def _fits(self, queue: ClusterQueue, needs: _Needs, pods: int, priority: int) -> bool:
        ledger, rank = self._view.ledger(), Rank(priority, -math.inf)
        return _holds(needs, pods, lambda slot: ledger.room(queue, slot, rank))

    def _needs_of(self, queue: ClusterQueue, namespace: str, shape: PodShape, as_pod: bool) -> _Needs:
        """A shape is slow to hash, so it goes by identity, and is kept so that its identity stays its own."""
        key = queue.name, namespace, as_pod, id(shape)
        if key not in self._needs:
            parts = terms_of(self._view, queue, namespace, shape, as_pod).parts
            # Devices come first, since they run out first.
            needs = [
                [
                    sorted(
                        (c for c in option.costs if c[1] and c[0] in queue.quotas),
                        key=lambda c: "/" not in c[0][1],
                    )
                    for option in part
                ]
                for part in parts
            ]
            self._needs[key] = shape, needs
        return self._needs[key][1]


def _holds(needs: _Needs, pods: int, room: Callable[[Slot], int]) -> bool:
    for flavors in needs:
        for costs in flavors:
            for slot, cost in costs:
                if cost * pods > room(slot):
                    break
            else:
                break  # this flavor holds them
        else:
            return False
    return True
