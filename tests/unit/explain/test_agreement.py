"""`plan`, `status`, `why` and the controller never disagree on one view."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from scalegate.contract import names
from scalegate.contract.gates import format_gates
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import pick, subjects_in
from scalegate.explain.plan.fleet import Fleet
from scalegate.explain.plan.planner import make_plan
from scalegate.explain.status.report import statuses
from scalegate.explain.why.explainer import Explainer
from scalegate.sandbox.builders import QUEUE_LABEL, merged
from tests.support.objects import Policy, cluster, group, pod_workloads, queue, slices, workload
from tests.support.seeded import seeded

SPEC = {"enableInTreeAutoscaling": True, "rayVersion": "2.61.0", "autoscalerOptions": {"version": "v2"}}
POOLS = st.sampled_from(["a", "b"])
QUEUES = st.sampled_from(["main", "other"])
PREEMPTION = st.fixed_dictionaries(
    {
        "withinClusterQueue": st.sampled_from(["Never", "LowerPriority"]),
        "reclaimWithinCohort": st.sampled_from(["Never", "LowerPriority", "Any"]),
    }
)
# A group's pool, hosts and priority, the replicas that it has, and how many more it asks for.
GROUPS = st.lists(
    st.tuples(POOLS, st.integers(1, 2), st.integers(0, 2), st.integers(0, 2), st.integers(0, 4)),
    min_size=1,
    max_size=3,
)


def growing(name, local_queue, rows, in_pods, age):
    """A cluster whose growth Kueue has refused."""
    rows = {f"g{index}": row for index, row in enumerate(rows)}
    groups = [
        group(key, has + more, pool=pool, hosts=hosts, priority=rank, queue=in_pods and local_queue)
        for key, (pool, hosts, rank, has, more) in rows.items()
    ]
    labels = None if in_pods else {QUEUE_LABEL: local_queue}
    marks = {} if in_pods else {"kueue.x-k8s.io/elastic-job": "true"}
    made = [cluster(*groups, name=name, labels=labels, annotations=marks, spec=SPEC)]
    held = {key: has * hosts for key, (_, hosts, _, has, _) in rows.items()}
    asked = {key: (has + more) * hosts for key, (_, hosts, _, has, more) in rows.items()}
    pools = {key: row[0] for key, row in rows.items()}
    if not in_pods:
        options = {"owner": ("RayCluster", name), "queue": local_queue, "pools": pools, "age": age}
        return made + slices(held, asked if asked != held else None, **options)
    for index, key in enumerate(rows):
        counts = {"admitted": held[key], "waiting": asked[key] - held[key]}
        made += pod_workloads(key, **counts, of=name, pool=pools[key], queue=local_queue, age=age + index)
    return made


@st.composite
def worlds(draw):
    made, cohort = [], draw(st.sampled_from([None, "all"]))
    for name in "main", "other":
        spec = {"cohortName": cohort, "preemption": draw(PREEMPTION)}
        made += queue(name, a=draw(st.integers(0, 9)), b=draw(st.integers(0, 9)), spec=spec)
    jobs = draw(
        st.lists(st.tuples(QUEUES, POOLS, st.integers(1, 4), st.integers(-1, 1), st.booleans()), max_size=4)
    )
    for index, (name, pool, size, priority, admitted) in enumerate(jobs):
        age = draw(st.sampled_from([5, 500])) + index
        options = {"queue": name, "spec": {"priority": priority}, "age": age, "verdict": "no room"}
        made.append(workload(f"job-{index}", {pool: size}, admitted=admitted, **options))
    made += growing("ray", "main", draw(GROUPS), draw(st.booleans()), age=50)
    if draw(st.booleans()):
        made += growing(
            "rival", draw(QUEUES), draw(GROUPS), draw(st.booleans()), draw(st.sampled_from([20, 90]))
        )
    return made


def snapshot_of(objects, gates):
    snapshot = Snapshot(live=True)
    for each in objects:
        if each["kind"] == "RayCluster":
            marks = {names.GATES: format_gates(gates.get(each["metadata"]["name"], {}))}
            each = merged(each, {"metadata": {"annotations": marks}})
        snapshot.add(Entry(each))
    assert not snapshot.bad
    return snapshot


@settings(derandomize=True, max_examples=200, deadline=None, database=None)
@given(worlds())
def test_every_command_gives_the_controllers_allowances(objects):
    controller = Policy().show(objects).wait(5)
    want, now = controller.allowances(), controller.now
    for gates in {}, controller.gates:  # just before the controller writes, and after
        snapshot = snapshot_of(objects, gates)
        subjects = subjects_in(snapshot)
        subject = pick(snapshot, subjects, "ray", None)

        why = Explainer(snapshot, subject, now).explain()
        assert {g.group.name: g.limits[0].allow for g in why.status.groups if g.limits} == want
        (status,) = (each for each in statuses(snapshot, subjects, now) if each.subject is subject)
        assert status.to_json() == why.status.to_json()

        plan = make_plan(snapshot, subjects, subject, {}, (), now)
        assert {g.group.name: g.admitted for g in plan.groups if g.admitted < g.wanted} == want, json.dumps(
            plan.to_json()
        )
        assert all(g.gated for g in plan.groups if g.group.name in want)


@seeded(25, shrink=False)
@given(worlds())
def test_the_plan_of_the_fleet_gives_them_too_to_all_that_are_not_preempted(objects):
    controller = Policy().show(objects).wait(5)
    snapshot = snapshot_of(objects, controller.gates)
    subjects = subjects_in(snapshot)
    fleet = Fleet(snapshot, subjects, subjects, controller.now).plan({}, ()).to_json()
    for each in fleet["clusters"]:
        held = {name: g["admitted"] for name, g in each["groups"].items() if g["admitted"] < g["wanted"]}
        assert each["preemptedBy"] or held == controller.allowances(each["name"]), json.dumps(fleet)
