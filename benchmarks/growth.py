"""How the CPU of one decision or plan grows with its size, in the dearest shapes. It needs no server."""

import gc
import time
from statistics import median

from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import subjects_in
from scalegate.explain.plan.planner import make_plan
from scalegate.explain.plan.question import Question
from scalegate.policy.decide import decide
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from scalegate.sandbox.builders import Group, merged
from tests.support import explain, objects
from tests.support.objects import T0, cluster, group, pod_workloads, slices, view_of, workload

SIZE = 1000
TRIALS = 7


def _refused(number, queue, **more):
    owner = ("RayCluster", f"ray-{number}")
    made = slices({"a": 1}, {"a": 8}, owner=owner, queue=queue, age=number, **more)
    return [cluster(group("a", 8), name=owner[1]), *made]


def _cohort(size, preemption, priority=lambda number: 0):
    """Every other queue borrows, so each refused cluster has many whose quota it might take back."""
    made = []
    for number in range(size):
        name, ranked = f"queue-{number}", {"priority": priority(number)}
        made += objects.queue(name, a=4, spec={"cohortName": "all", "preemption": preemption})
        made += _refused(number, name, spec=ranked)
        if number % 2:
            made.append(workload(f"job-{number}", {"a": 6}, admitted=True, queue=name, spec=ranked))
    return made


def _one_queue(size):
    policy = {"preemption": {"withinClusterQueue": "LowerOrNewerEqualPriority"}}
    return [objects.queue(a=size, head=size, spec=policy), *(_refused(n, "main") for n in range(size))]


def _pods(size):
    ray = cluster(group("a", 10 * size, queue="main"))
    return [objects.queue(a=size), ray, pod_workloads("a", admitted=size, waiting=9 * size, verdict=None)]


def _decision(made):
    view = view_of(*made)

    def decide_all():
        view.problems.clear()  # the dearest case, as after a change to a queue
        outcome = decide(view, whole_view(view), Memory(), T0, Timers(verdict_grace=0))
        assert not outcome.faults, outcome.faults
        assert any(each.gates for each in outcome.decisions)

    return decide_all


def _snapshot(made):
    snapshot = Snapshot(live=False)
    for each in made:
        namespaced = each["kind"] in ("RayCluster", "LocalQueue")
        snapshot.add(Entry(merged(each, {"metadata": {"namespace": "team" if namespaced else None}})))
    return snapshot


def _plan(made, request, want):
    snapshot = _snapshot(made)
    subjects = subjects_in(snapshot)

    def plan():
        answer = make_plan(snapshot, subjects, subjects[0], {subjects[0].cluster.uid: request}, (), T0)
        assert [each.final for each in answer.groups] == want, answer.to_json()

    return plan


def _queue(**cpus):
    return explain.queue({pool: {"cpu": count, "memory": "1Pi"} for pool, count in cpus.items()})


def _manifest(name, mode="elastic", **reserved):
    groups = Group("reserved", priority=9, max=10**6, **reserved), Group("spot", max=10**6)
    return explain.ray(*groups, name=name, mode=mode, enabled=False)


def _plan_among_clusters(size):
    """A third of the neighbours run, a third are new, and a third are new and in pod mode."""
    made = [*_queue(system=2 * size, reserved=size + 1, spot=9), _manifest("asks")]
    for number in range(1, size):
        neighbour = _manifest(f"ray-{number}", "pod" if number % 3 == 2 else "elastic", replicas=1)
        made.append(neighbour if number % 3 else explain.stored(neighbour))
    return _plan(made, {"reserved": 5}, [2, 3])


def _plan_of_pods(size):
    made = [*_queue(reserved=5 * size, spot=10 * size), _manifest("asks", "pod")]
    return _plan(made, {"reserved": 10 * size}, [5 * size, 5 * size])


def _plan_of_fleet(size):
    """In ten queues half of the clusters borrow. The others wait, preempt them and fall back."""
    made, pairs = [], size // 2
    for number in range(10):
        quotas = {"system": 4 * size, "reserved": 0 if number % 2 else pairs // 5, "spot": 4 * size}
        quotas = {pool: {"cpu": count, "memory": "1Pi"} for pool, count in quotas.items()}
        reclaims = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
        made += explain.queue(quotas, f"queue-{number}", **reclaims)
    for number in range(size):
        reserved = Group("reserved", priority=9, replicas=1 if number % 2 else 2)
        ray = explain.ray(
            reserved, Group("spot"), name=f"ray-{number}", queue=f"queue-{number % 10}", enabled=False
        )
        made.append(explain.stored(ray, {} if number % 2 else explain.gated(reserved=0)))
    question = Question(_snapshot(made), None, None, [], [], [])

    def plan():
        fleet = question.reply().plan
        assert len(fleet.victims) == pairs // 5 * 5, len(fleet.victims)

    return plan


LOWER = {"reclaimWithinCohort": "LowerPriority", "borrowWithinCohort": {"policy": "LowerPriority"}}
# Each makes the work of a given size, and returns what is to be timed.
SHAPES = {
    "reclaim_any": lambda size: _decision(_cohort(size, {"reclaimWithinCohort": "Any"})),
    "reclaim_by_priority": lambda size: _decision(_cohort(size, LOWER, lambda number: number * 7 % size)),
    "newer_equal": lambda size: _decision(_one_queue(size)),
    "pods": lambda size: _decision(_pods(size)),
    "plan_clusters": _plan_among_clusters,
    "plan_fleet": _plan_of_fleet,
    "plan_pods": _plan_of_pods,
}


def _cpu(work, repeats):
    gc.collect()
    started = time.process_time()
    for _ in range(repeats):
        work()
    return (time.process_time() - started) / repeats


def measure(run):
    size, figures = run.scaled(SIZE, 20), {}
    for name, shape in SHAPES.items():
        small, large = shape(size // 10), shape(size)
        gc.freeze()  # as the controller does with its view
        # A shared machine's speed can change twofold within seconds, so only neighbours are compared.
        pairs = [(_cpu(small, 10), _cpu(large, 1)) for _ in range(TRIALS)]
        gc.unfreeze()
        figures[f"{name}_growth_10x"] = median(whole / tenth for tenth, whole in pairs)
        figures[f"{name}_cpu_s"] = median(whole for _, whole in pairs)
    return {"decision_growth_10x": max(figures[f"{name}_growth_10x"] for name in SHAPES), **figures}
