"""Small loads whose histories are worked out by hand. A loop comes every 5 s, and a pod starts in 30 s."""

from dataclasses import replace

import pytest

from scalegate.contract import names
from scalegate.errors import UserError
from scalegate.kube import kinds
from scalegate.policy.allocation import Allocator
from scalegate.sandbox.builders import Group
from scalegate.simulation import load
from scalegate.simulation.play import play
from scalegate.simulation.variant import Variant
from tests.support.simulated_scenes import BOTH, cpu_quota, demand, items, other, queue, ray, snapshot

OURS, STOCK = Variant(name="ours"), Variant(name="stock", scalegate=False)
RAY, JOB = ("default", "ray"), ("default", "job")
DAY = 86400
BOTH_MODES = pytest.mark.parametrize("mode", ["elastic", "pod"])


def played(objects, *rows, variant=OURS, **more):
    return play(snapshot(*objects), load.Load(rows=rows), variant, **more)


def runs(history):
    return sorted((run.start, run.end, run.group, run.count) for run in history.runs if run.group)


def cpus(history, flavor, queue="main", of="usage"):
    return [(at, amount / 1000) for at, amount in getattr(history, of).get((queue, flavor, "cpu"), ())]


def test_work_waits_for_a_loop_and_a_pod_and_its_workers_leave_after_the_idle_timeout():
    history = played([queue(), ray()], demand(1, 2, 100))
    [run] = history.runs
    assert (run.row, run.cluster, run.queue, run.flavor) == (0, "default/ray", "main", "reserved")
    assert (run.count, run.start, run.end, run.waited, run.fallback) == (2, 35, 135, 34, False)
    assert cpus(history, "reserved") == [(5, 2), (200, 0)]
    assert cpus(history, "system") == [(0, 1.5)]  # the head, with its autoscaler
    assert history.waiting == {"main": [(1, 2), (35, 0)]}
    assert history.end == 200


@BOTH_MODES
def test_what_exceeds_the_quota_falls_back_at_once(mode):
    history = played([queue(), ray(mode=mode)], demand(0, 5, 100))
    assert [(round(start), group, count) for start, _, group, count in runs(history)] == [
        (30, "reserved", 2),
        (30, "spot", 3),
    ]
    assert history.gates_raised == {"QuotaExceeded": 1}
    assert {run.group: run.fallback for run in history.runs} == {"reserved": False, "spot": True}
    assert cpus(history, "spot", of="fallback_usage") == cpus(history, "spot")
    assert not cpus(history, "reserved", of="fallback_usage")


@pytest.mark.parametrize(("timeout", "start"), [(None, 3630), (120, 150)])
def test_stock_ray_tries_the_next_group_only_after_its_allocate_timeout(timeout, start):
    history = played([queue(), ray()], demand(0, 5, 100), variant=replace(STOCK, allocate_timeout=timeout))
    assert runs(history) == [(start, start + 100, "spot", 5)]
    assert not history.gates_raised


def test_an_ignored_cluster_is_left_to_stock_ray():
    history = played([queue(), ray(annotations={names.IGNORE: "true"})], demand(0, 5, 100))
    assert runs(history) == [(3630, 3730, "spot", 5)]


PACKING = {
    "shares of a worker": ([Group("reserved", size=2)], items(5, 0.5), {"reserved": 4}),
    "no more than maxReplicas": (
        [Group("reserved", 10, max=1), BOTH[1]],
        items(3),
        {"reserved": 1, "spot": 2},
    ),
    "whole multi-host replicas": ([Group("reserved", hosts=4)], items(5), {"reserved": 8}),
    "the only group that is large enough": ([BOTH[0], Group("spot", 1, size=4)], items(1, 3), {"spot": 4}),
    "equal groups in turn": ([Group("reserved"), Group("spot")], items(4), {"reserved": 2, "spot": 2}),
    "a strict pack on one worker": (
        [BOTH[0], Group("spot", 1, size=4)],
        items(3, gang="STRICT_PACK"),
        {"spot": 4},
    ),
    "a strict spread": ([Group("reserved", size=2)], items(3, gang="STRICT_SPREAD"), {"reserved": 6}),
    "a label": (
        [BOTH[0], Group("spot", 1, spec={"labels": {"market": "spot"}})],
        items(2, labels={"market": "in(spot,other)"}),
        {"spot": 2},
    ),
}


@pytest.mark.parametrize(("groups", "work", "most_cpus"), PACKING.values(), ids=list(PACKING))
def test_packing(groups, work, most_cpus):
    row = load.Demand(at=0, cluster=RAY, items=work, duration=100)
    history = played([queue(reserved=20), ray(groups=groups)], row)
    used = {
        flavor: max(n for _, n in series)
        for flavor in ("reserved", "spot")
        if (series := cpus(history, flavor))
    }
    assert used == most_cpus
    assert {(run.start, run.end) for run in history.runs} == {(30, 130)}
    assert sum(run.count for run in history.runs) == work.count


def test_ray_launches_ten_pods_in_a_loop():
    history = played([queue(reserved=30), ray(groups=[Group("reserved", max=30)])], demand(0, 25, 100))
    assert cpus(history, "reserved")[:3] == [(0, 10), (5, 20), (10, 25)]


def test_min_replicas_run_from_the_start_and_stay():
    history = played([queue(), ray(groups=[Group("reserved", min=1, replicas=1)])], demand(0, 2, 100))
    assert runs(history) == [(0, 100, "reserved", 1), (30, 130, "reserved", 1)]
    assert cpus(history, "reserved") == [(0, 2), (165, 1)]


def test_a_gang_takes_no_part_until_all_of_it_fits():
    objects = [queue(reserved=4), ray(groups=[Group("reserved")])]
    history = played(objects, other(0, 2, 1000), demand(10, 3, 100, gang="PACK"))
    assert runs(history) == [(1030, 1130, "reserved", 3)]
    assert cpus(history, "reserved")[:2] == [(0, 2), (1000, 3)]


def test_a_job_has_a_cluster_of_its_own_that_ends_with_its_work():
    part = load.Part(after=200, items=items(1), duration=50)
    job = load.Job(at=10, manifest=JOB, items=items(2), duration=100, more=(part,))
    history = played([queue(), ray("job", kind=kinds.RAY_JOB)], job)
    assert runs(history) == [(70, 170, "reserved", 2), (270, 320, "reserved", 1)]
    assert [run.waited for run in history.runs] == [60, 30]
    assert cpus(history, "system") == [(10, 1.5), (320, 0)]


def test_a_cluster_with_a_life_is_deleted_only_once_its_work_is_done():
    history = played([queue(), ray()], load.Life(at=100, cluster=RAY, duration=100), demand(150, 1, 500))
    assert cpus(history, "system") == [(100, 1.5), (680, 0)]


def lender_and_borrower(**options):
    spec = {"cohortName": "all", "preemption": {"reclaimWithinCohort": "Any"}}
    return [queue(**spec), queue("lender", **spec), ray(**options)]


def test_a_preempted_elastic_cluster_waits_whole_and_goes_on_where_it_was():
    history = played(lender_and_borrower(), demand(0, 4, 500), other(130, 2, 1000, "lender"))
    [preemption] = history.preemptions
    assert (preemption.at, preemption.victim, preemption.items) == (130, "RayCluster default/ray", 4)
    assert (preemption.victim_queue, preemption.preemptor_queue) == ("main", "lender")
    assert preemption.usage["reserved", "cpu"] == 4000
    assert runs(history) == [(30, 130, "reserved", 4), (1160, 1560, "reserved", 4)]
    assert [run.waited for run in history.runs if run.group and not run.interrupted] == [30 + 1030]


def test_on_refusal_fall_back_restarts_a_preempted_cluster_on_the_next_group():
    objects = lender_and_borrower(annotations={names.ON_REFUSAL: "fall-back"})
    history = played(objects, demand(0, 4, 500), other(130, 2, 1000, "lender"))
    assert runs(history)[1:] == [(162, 562, "reserved", 2), (162, 562, "spot", 2)]


def test_in_pod_mode_a_preemption_takes_only_the_borrowed_pods():
    history = played(lender_and_borrower(mode="pod"), demand(0, 4, 500), other(130, 2, 1000, "lender"))
    assert [each.items for each in history.preemptions] == [1, 1]
    assert (30, 530, "reserved", 2) in runs(history)


def test_borrowing_last_takes_the_next_group_before_a_loan():
    history = played(lender_and_borrower(), demand(0, 4, 500), variant=replace(OURS, borrowing="last"))
    assert runs(history) == [(30, 530, "reserved", 2), (30, 530, "spot", 2)]


@BOTH_MODES
@pytest.mark.parametrize(("tasks", "moves"), [(True, 2), (False, 0)])
def test_tasks_move_back_one_at_a_time_and_actors_stay(mode, tasks, moves):
    objects = [queue(), ray(mode=mode, annotations={names.RETURN_AFTER: "60"})]
    history = played(objects, other(0, 2, 1000), demand(10, 2, 5000, tasks=tasks))
    assert [(each.source, each.target) for each in history.returns] == [("spot", "reserved")] * moves
    # The room has to be steady for 15 s, and each replacement has to start.
    assert [round(each.at) for each in history.returns] == [1046, 1076][:moves]
    assert sum((run.end - run.start) * run.count for run in history.runs if run.group) == 2 * 5000
    assert {run.waited for run in history.runs if run.group} == {30.25}


def test_a_namespace_gives_its_defaults():
    settings = {names.IDLE_SECONDS: "600", names.IDLE_ACTION: "suspend"}
    namespace = {
        "apiVersion": "v1",
        "kind": "Namespace",
        "metadata": {"name": "default", "annotations": settings},
    }
    assert [(each.at, each.action) for each in played([namespace, queue(), ray()]).idle_endings] == [
        (635, "suspend")
    ]


@pytest.mark.parametrize("action", ["delete", "suspend"])
def test_an_idle_cluster_is_ended_and_new_work_waits_for_its_head(action):
    objects = [queue(), ray(annotations={names.IDLE_SECONDS: "600", names.IDLE_ACTION: action})]
    history = played(objects, demand(0, 1, 100), demand(2000, 1, 100))
    # The threshold counts from the end of the work, and the grace follows it.
    assert [(each.at, each.action) for each in history.idle_endings] == [(765, action), (2795, action)]
    assert [run.waited for run in history.runs] == [30, 60]
    assert cpus(history, "system") == [(0, 1.5), (765, 0), (2000, 1.5), (2795, 0)]
    assert not played(objects, demand(0, 1, 100), variant=STOCK).idle_endings


def test_a_driver_keeps_a_cluster_and_is_no_item():
    driver = load.Demand(at=0, cluster=RAY, items=load.Items(count=1, resources={}), duration=5000)
    history = played([queue(), ray(annotations={names.IDLE_SECONDS: "600"})], driver)
    assert ([each.at for each in history.idle_endings], history.runs) == ([5635], [])


def test_a_stock_out_is_gated_after_two_minutes():
    variant = replace(OURS, changes=(load.SetNodes(flavor="reserved", count=1),))
    history = played([queue(), ray()], demand(0, 2, 500), variant=variant)
    assert runs(history) == [(30, 530, "reserved", 1), (155, 655, "spot", 1)]
    assert history.gates_raised == {"NoCapacity": 1}


def test_a_resource_quota_holds_pods_back():
    limit = load.SetResourceQuota(quota=("default", "pods"), hard={"pods": "2"})
    history = played([queue(), ray()], demand(0, 2, 100), variant=replace(OURS, changes=(limit,)))
    assert runs(history) == [(30, 130, "reserved", 1), (130, 230, "reserved", 1)]
    assert set(history.gates_raised) == {"ResourceQuotaExceeded"}


def test_a_variant_keeps_its_figure_when_the_trace_changes_quota():
    rows = [load.QuotaChange(at=50, settings=cpu_quota(6) + cpu_quota(1, flavor="spot"))]
    history = played(
        [queue(), ray()], *rows, variant=replace(OURS, changes=(load.SetQuota(settings=cpu_quota(4)),))
    )
    assert cpus(history, "reserved", of="nominal") == [(0, 4)]
    assert cpus(history, "spot", of="nominal") == [(0, 8), (50, 1)]


NEVER = {
    "too large": ([queue(), ray()], demand(5, 2, 9, cpus=2), "no worker group has its resources"),
    "a gang above maxReplicas": ([queue(), ray()], demand(5, 21, 9, gang="PACK"), "maxReplicas"),
    "no quota for workers": ([queue(reserved=0, spot=0), ray()], demand(5, 2, 9), "not admit its workers"),
    "no quota for the head": ([queue(system=1), ray()], demand(5, 2, 9), "not admit the cluster"),
    "no such queue": ([queue(), ray(queue="other")], demand(5, 2, 9), "LocalQueue"),
    "no autoscaler": (
        [queue(), ray(cluster={"enableInTreeAutoscaling": False})],
        demand(5, 2, 9),
        "does not autoscale",
    ),
}


@pytest.mark.parametrize(("objects", "row", "reason"), NEVER.values(), ids=list(NEVER))
def test_work_that_can_never_run_is_reported_with_the_reason(objects, row, reason):
    history = played(objects, row)
    [never] = history.never_ran
    assert (never.row, never.count, never.submitted, history.end, history.runs) == (
        0,
        row.items.count,
        5,
        5,
        [],
    )
    assert reason in never.reason


def test_an_endless_backlog_is_stopped_and_said_to_be():
    history = played([queue(reserved=20), ray(groups=[Group("reserved", max=2)])], demand(0, 100_000, DAY))
    assert history.end == 31 * DAY
    assert sum(each.count for each in (*history.runs, *history.never_ran)) == 100_000
    assert "still had a backlog after 31 days" in history.warnings[0]


def test_a_fault_on_one_cluster_is_told_and_spares_the_others(monkeypatch):
    allocation = Allocator.allocation

    def faulty(self, member, group):
        if member.cluster.name == "odd":
            raise OverflowError("too large")
        return allocation(self, member, group)

    monkeypatch.setattr(Allocator, "allocation", faulty)
    history = played([queue(spot=20), ray(), ray("odd")], demand(0, 5, 100), demand(0, 5, 100, cluster="odd"))
    [warning] = history.warnings
    assert "failed on RayCluster default/odd (OverflowError: too large)" in warning
    assert max(run.start for run in history.runs if run.cluster == "default/ray") < 35
    assert sum(run.count for run in history.runs) == 10


def test_a_row_for_an_unknown_cluster_is_refused():
    with pytest.raises(UserError, match="no RayCluster default/other"):
        played([queue(), ray()], demand(0, 1, 1, cluster="other"))


def test_progress_rises_to_the_end():
    seen = []
    played(
        [queue(), ray()],
        demand(500, 1, 9),
        demand(0, 1, 9),
        progress=lambda *each: seen.append(each),
        until=900,
    )
    assert seen == [(0, 0), (500, 0.5), (900, 1)]
