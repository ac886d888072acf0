"""The CPU that one refusal costs from its object to its decision, with no server.

To see where it goes: python -m cProfile -s tottime -m benchmarks decisions
"""

import itertools
import random
import time
from dataclasses import replace
from statistics import median

from benchmarks.objects import CLUSTERS_A_QUEUE, WORKERS, Fleet, cluster_name
from scalegate.contract import names
from scalegate.operator.store import Store
from scalegate.policy.decide import decide, remember
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import scope_around, whole_view

QUEUES = 100
EVENTS = 30


def measure(run):
    queues = run.scaled(QUEUES, 10)
    fleet = _Model(queues, 5)
    return {
        "decision_tenth_ms": _Model(queues // 10, 5).cost_of_a_refusal(),
        "decision_ms": fleet.cost_of_a_refusal(),
        "decision_with_room_ms": fleet.cost_of_room(),
        "decision_one_cohort_ms": _Model(queues, queues).cost_of_a_refusal(),
    }


class _Model:
    def __init__(self, queues, queues_a_cohort):
        self._store, self._memory = Store(None), Memory()
        self._fleet = fleet = Fleet("fleet", queues_a_cohort)
        self._versions = itertools.count(1)
        made = [make(queue) for make in (fleet.cluster_queue, fleet.local_queue) for queue in range(queues)]
        for obj in *fleet.flavors(), *made:
            self._put(obj)
        self._clusters = fleet.populate(range(queues * CLUSTERS_A_QUEUE), self._put)
        self._decide(whole_view(self._store.view))

    def cost_of_a_refusal(self):
        """The median, in milliseconds."""
        ungated = [number for number in range(len(self._clusters)) if number % 4 > 1]
        chosen = random.Random(1).sample(ungated, min(EVENTS, len(ungated) // 4))
        return 1000 * median(map(self._refuse, chosen))

    def cost_of_room(self):
        """Likewise, of deciding the gates and the room of a whole cohort."""

        def cost(queue):
            started = time.process_time()
            self._decide(scope_around(self._store.view, self._memory, queues=[queue.name]))
            return time.process_time() - started

        return 1000 * median(map(cost, list(self._store.view.queues)[:EVENTS]))

    def _refuse(self, number):
        fleet, cluster = self._fleet, self._clusters[number]
        cluster["spec"]["workerGroupSpecs"][0]["replicas"] += 1
        self._put(cluster)
        workload = fleet.workload(self._put(fleet.pod(cluster, WORKERS + 1, gated=True)))
        self._put(workload)
        uid = cluster["metadata"]["uid"]
        self._decide(scope_around(self._store.view, self._memory, [uid], with_room=False))

        started = time.process_time()
        self._put(workload, fleet.refusal())
        raised = self._decide(scope_around(self._store.view, self._memory, [uid], with_room=False))
        spent = time.process_time() - started
        assert raised == [cluster_name(number)], raised
        return spent

    def _put(self, obj, status=None):
        meta = obj["metadata"]
        if obj["kind"] == "RayCluster":
            meta["annotations"][names.RETURN_AFTER] = "600"
        meta |= {"uid": f"{obj['kind']}/{meta['name']}", "resourceVersion": str(next(self._versions))}
        self._store.put(obj["kind"], obj | (status or {}))
        return obj

    def _decide(self, scope):
        outcome = decide(self._store.view, scope, self._memory, 0, Timers())
        changed = [decision for decision in outcome.decisions if decision.changes]
        for decision in changed:
            self._store.pretend(replace(decision.cluster, gates=decision.gates))
            remember(self._memory, decision)
        return [decision.cluster.name for decision in changed]
