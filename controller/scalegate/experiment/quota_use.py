"""What the queues of a variant use, and whether their quota allows it. Pure."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from scalegate.contract.fields import Json
from scalegate.experiment.result import QuotaState
from scalegate.model.quantity import NANO, to_units
from scalegate.model.queues import ClusterQueue, Slot, parse_cluster_queue, parse_cohort
from scalegate.model.view import View
from scalegate.model.workloads import parse_workload
from scalegate.quota.ledger import Ledger


def quota_states(
    queues: Sequence[Json],
    workloads: Sequence[Json],
    original: Callable[[str], str],
    cohorts: Sequence[Json] = (),
) -> list[QuotaState]:
    """Use is summed over the Workloads, since a queue's status lags. `original` gives the user's names."""
    reserved = [each for each in map(parse_workload, workloads) if each and each.reserved_in]
    replaced = {(each.namespace, each.replaces) for each in reserved}
    used: dict[str, Counter[tuple[str, str]]] = defaultdict(Counter)
    for workload in reserved:
        if (workload.namespace, workload.name) not in replaced:
            used[workload.reserved_in].update(workload.usage())
    parsed, view = [parse_cluster_queue(each) for each in queues], View()
    for queue in parsed:
        view.put("ClusterQueue", queue.name, queue)
    for cohort in map(parse_cohort, cohorts):
        view.put("Cohort", cohort.name, cohort)
    ledger = Ledger(view, empty=True)
    for queue in parsed:
        ledger.charge(queue, used[queue.name])

    def excess(queue: ClusterQueue, slot: Slot) -> int:
        """An overdrawn cohort is put down to the queues that borrow."""
        return max(0, min(ledger.overdrawn(queue, slot), used[queue.name][slot] - queue.quotas[slot].nominal))

    return [
        QuotaState(
            queue=original(queue.name),
            flavor=original(flavor),
            resource=resource,
            nominal=quota.nominal / to_units(resource, NANO),
            used=used[queue.name][flavor, resource] / to_units(resource, NANO),
            excess=excess(queue, (flavor, resource)) / to_units(resource, NANO),
        )
        for queue in parsed
        for (flavor, resource), quota in queue.quotas.items()
    ]
