"""`scalegate.dev/room`: what is offered, to whom, and how often it is written."""

import json
import random
from collections import Counter
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from scalegate.contract import names
from scalegate.contract.room import Room, format_room, parse_room
from scalegate.policy import notices
from scalegate.policy.assessment import ONE_LOOK
from scalegate.policy.decide import decide
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import scope_around, whole_view
from tests.support.objects import T0, Policy, cluster, group, pod_workloads, queue, slices, view_of, workload

RETURNS = {names.RETURN_AFTER: "600"}
SHARED = {"cohortName": "all"}


def user(name="ray", a=1, b=2, annotations=RETURNS, most=99, queue="main", age=1000):
    groups = group("a", a, priority=9) | {"maxReplicas": most}, group("b", b) | {"maxReplicas": 99}
    held = slices({"a": a, "b": b}, owner=("RayCluster", name), queue=queue)
    return [cluster(*groups, name=name, annotations=annotations, age=age), *held]


def offered(*objects):
    view = view_of(*objects)
    decisions = decide(view, whole_view(view), Memory(), T0, ONE_LOOK).decisions
    return {each.cluster.name: parse_room(each.marks.get(names.ROOM)) for each in decisions}


LOWER = {"preemption": {"withinClusterQueue": "LowerPriority"}}
RECLAIMS = SHARED | {"preemption": {"reclaimWithinCohort": "Any"}}
IN_PODS = cluster(group("a", 1, queue="main") | {"maxReplicas": 99}, annotations=RETURNS)
ROOM_OF_A = {
    "its own unused quota": ([queue(a=5, b=2), user()], 5),
    "up to maxReplicas": ([queue(a=5, b=2), user(most=3)], 3),
    "less what others hold": ([queue(a=5, b=2), user(), workload("job", {"a": 3}, admitted=True)], 2),
    "never a loan": ([queue(a=2, b=2, spec=SHARED), queue("rich", a=9, spec=SHARED), user()], 2),
    "never by preempting": (
        [
            queue(a=5, b=2, spec=LOWER),
            user(),
            workload("low", {"a": 4}, admitted=True, spec={"priority": -1}),
        ],
        1,
    ),
    "never by reclaiming": (
        [
            *(queue(a=5, b=2, spec=RECLAIMS), queue("poor", a=0, spec=SHARED), user()),
            workload("borrower", {"a": 3}, admitted=True, queue="poor"),
        ],
        2,
    ),
    "after a Workload that fits": ([queue(a=5, b=2), user(), workload("job", {"a": 3})], 2),
    "after one that waits for more": ([queue(a=5, b=2), user(), workload("job", {"a": 5}, verdict="no")], 1),
    "after one that waits for another flavor too": (
        [queue(a=5, b=2), user(), workload("job", {"b": 1, "a": 2}, verdict="no")],
        3,
    ),
    "after one that waits to borrow": (
        [
            *(queue(a=5, b=2, spec=SHARED), queue("poor", a=0, spec=SHARED), user()),
            workload("job", {"a": 5}, verdict="no", queue="poor"),
        ],
        1,
    ),
    "but not after one that can never fit": (
        [queue(a=5, b=2), user(), workload("job", {"a": 6}, verdict="no")],
        5,
    ),
    "less than it has while its queue borrows": (
        [queue(a=1, b=2, spec=SHARED), queue("rich", a=9, spec=SHARED), user(a=3)],
        2,
    ),
    "none in a stopped queue": ([queue(a=5, b=2, spec={"stopPolicy": "Hold"}), user()], 1),
    "pod mode": ([queue(a=5), IN_PODS, pod_workloads("a", admitted=1)], 5),
    "without Kueue": ([user()[0]], 99),
}


@pytest.mark.parametrize(("objects", "replicas"), ROOM_OF_A.values(), ids=list(ROOM_OF_A))
def test_what_is_room(objects, replicas):
    assert offered(*objects)["ray"].replicas["a"] == replicas


@pytest.mark.parametrize(("spec", "borrowers"), [(None, set()), (SHARED, {"a", "b"})])
def test_it_says_which_groups_could_borrow(spec, borrowers):
    last = user(annotations={names.BORROWING: "last"})
    assert offered(queue(a=5, b=2, spec=spec), last)["ray"].may_borrow == borrowers


def test_it_is_published_only_for_clusters_that_use_it():
    stale = {names.ROOM: format_room(Room({"a": 9}, T0 + 60))}
    ray = user(annotations=stale | {names.BORROWING: "allow"})
    assert Policy().show(queue(a=5, b=2), ray).decisions["ray"].marks == {names.ROOM: None}
    assert Policy().show(queue(a=5, b=2), user(annotations={})).wait(60).decisions["ray"].marks == {}


@pytest.mark.parametrize(
    "bad",
    [{names.RETURN_AFTER: text} for text in ("10m", "-1", "nan", "inf", "")] + [{names.BORROWING: "never"}],
)
def test_a_bad_value_turns_the_setting_off_and_is_told(bad):
    policy = Policy().show(queue(a=5, b=2), user(annotations=bad)).wait(60)
    assert policy.decisions["ray"].marks == {}
    assert policy.notices[notices.INVALID_VALUE].startswith(*bad)


def test_room_is_shared_evenly_but_goes_first_to_workers_that_are_ready_to_move():
    def shares(*users):
        return [room.replicas["a"] - 1 for _, room in sorted(offered(queue(a=7, b=6), *users).items())]

    assert sorted(shares(user("x"), user("y"), user("z"))) == [1, 1, 2]
    ready = RETURNS | {names.AUTOSCALER: json.dumps({"wants": {"a": 4}})}
    assert shares(user("x", age=9999), user("y"), user("z", annotations=ready)) == [1, 0, 3]


class Fleet:
    """Clusters in one view, with the records that the controller writes, on a clock that the test moves."""

    def __init__(self, *objects):
        self.view, self.memory, self.now, self.writes = view_of(*objects), Memory(), float(T0), Counter()
        self._decide(whole_view(self.view))

    def put(self, *objects):
        for each in objects:
            self.view.add(each)

    def tick(self, seconds, queues=("main",)):
        self.now += seconds
        self._decide(scope_around(self.view, self.memory, queues=queues))

    def _decide(self, scope):
        for decision in decide(self.view, scope, self.memory, self.now, Timers()).decisions:
            if names.ROOM in decision.marks:
                ray = decision.cluster
                self.view.put(
                    "RayCluster", ray.uid, replace(ray, room=parse_room(decision.marks[names.ROOM]))
                )
                self.writes[ray.name] += 1

    def spare(self, name):
        ray = self.view.clusters.get(name)
        valid = ray.room and self.now < ray.room.until
        return max(0, ray.room.replicas.get("a", 0) - ray.groups[0].replicas) if valid else 0


def test_room_counts_once_it_is_steady_and_goes_at_once():
    fleet = Fleet(queue(a=5, b=2), user())
    assert (fleet.tick(14), fleet.spare("ray"), fleet.tick(1), fleet.spare("ray")) == (None, 0, None, 4)
    fleet.put(workload("job", {"a": 4}))
    fleet.tick(0)
    assert fleet.spare("ray") == 0


def test_a_decision_for_gates_alone_leaves_the_record_and_its_clocks_as_they_are():
    fleet = Fleet(queue(a=5, b=2), user())
    fleet.now += 10
    scope = scope_around(fleet.view, fleet.memory, queues=["main"], with_room=False)
    assert (scope.members, scope.room_put_off) == ({}, {"ray"})
    fleet._decide(scope_around(fleet.view, fleet.memory, ["ray"], with_room=False))
    assert (fleet.writes.total(), fleet.tick(5), fleet.spare("ray")) == (0, None, 4)


@pytest.mark.parametrize(("setting", "groups"), [(RETURNS, {"a"}), ({names.BORROWING: "last"}, {"a", "b"})])
def test_the_lowest_group_has_room_only_for_borrowing_last(setting, groups):
    assert offered(queue(a=5, b=9), user(annotations=setting))["ray"].replicas.keys() == groups


def test_quota_that_comes_and_goes_is_never_offered_but_what_stays_is():
    fleet, most = Fleet(queue(a=9, b=2), user()), 0
    for second in range(120):
        fleet.put(workload("job", {"a": 4 * (second // 5 % 2)}, admitted=True))
        fleet.tick(1)
        most = max(most, fleet.spare("ray"))
    assert most == fleet.spare("ray") == 4


def test_at_rest_it_is_only_renewed():
    fleet = Fleet(queue(a=5, b=2), user())
    for _ in range(240):
        fleet.tick(5)
        assert fleet.spare("ray") == 4 or fleet.now < T0 + 15
    assert fleet.writes["ray"] == 10


def test_a_queue_that_changes_all_the_time_among_300_clusters_causes_few_writes():
    """A decision takes in all the changes since the last, so this is one look a second at a random level."""
    fleet = Fleet(queue(head=300, a=3300, b=600), *(user(f"ray-{n}") for n in range(300)))
    rng = random.Random(1)
    for _ in range(45):
        fleet.put(workload("job", {"a": rng.randint(0, 2000)}, admitted=True))
        fleet.tick(1)
    assert 1 <= min(fleet.writes.values()) <= max(fleet.writes.values()) <= 4


QUEUES = ("main", "other")
STEPS = st.tuples(st.sampled_from([1, 4, 16, 40]), st.sampled_from(QUEUES), st.integers(0, 8), st.booleans())


@settings(derandomize=True, max_examples=60, deadline=None)
@given(
    homes=st.lists(st.sampled_from(QUEUES), min_size=2, max_size=8),
    nominal=st.tuples(st.integers(0, 12), st.integers(0, 12)),
    steps=st.lists(STEPS, min_size=5, max_size=25),
)
def test_returns_never_borrow_preempt_or_delay_and_never_move_a_worker_back_down(homes, nominal, steps):
    """Other teams' jobs come and go. Each cluster moves up as many workers as it is offered, all at once."""
    quota = dict(zip(QUEUES, nominal, strict=True))
    spec = SHARED | {"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}}
    fleet = Fleet(
        *(queue(name, a=quota[name], b=99, spec=spec) for name in QUEUES),
        *(user(f"ray-{n}", a=0, b=3, queue=home) for n, home in enumerate(homes)),
    )
    moved, jobs, waiting = Counter(), dict.fromkeys(QUEUES, 0), dict.fromkeys(QUEUES, 0)

    def used(name):
        return jobs[name] + sum(moved[n] for n, home in enumerate(homes) if home == name)

    def free():
        return sum(nominal) - sum(map(used, QUEUES))

    for seconds, name, size, act in steps:
        jobs[name] = waiting[name] = 0
        fits = size <= free()
        (jobs if fits else waiting)[name] = size
        fleet.put(
            workload(
                f"job-{name}", {"a": size}, admitted=fits, verdict="no", queue=name, spec={"priority": -1}
            )
        )
        fleet.tick(0, QUEUES)
        fleet.tick(seconds, QUEUES)
        for number, home in enumerate(homes) if act else ():
            if count := min(fleet.spare(f"ray-{number}"), 3 - moved[number]):
                moved[number] += count
                assert used(home) <= quota[home], "it borrowed"
                assert free() >= sum(n for n in waiting.values() if n <= sum(nominal)), (
                    "it preempted or delayed"
                )
                ray, held = user(f"ray-{number}", a=moved[number], b=3 - moved[number], queue=home)
                room = fleet.view.clusters.get(f"ray-{number}").room
                ray["metadata"]["annotations"] = RETURNS | {names.ROOM: format_room(room)}
                fleet.put(ray, held)
                fleet.tick(0, QUEUES)
                # The extension withdraws a replacement that its record no longer covers.
                assert fleet.view.clusters.get(f"ray-{number}").room.replicas["a"] >= moved[number], (
                    "to and fro"
                )
