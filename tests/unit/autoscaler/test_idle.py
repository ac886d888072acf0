"""The reporter from Ray's records to the annotations, on a clock of its own."""

import copy
import json
import logging
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate import __version__
from scalegate.autoscaler.idle import outside
from scalegate.autoscaler.idle.predicate import HELPERS, Busy, Quiet
from scalegate.autoscaler.idle.records import (
    Actor,
    Driver,
    Load,
    Node,
    PlacementGroup,
    Submission,
    Tables,
    Use,
)
from scalegate.autoscaler.idle.reporter import Reporter
from scalegate.autoscaler.idle.timer import Timer
from scalegate.contract import names
from scalegate.contract.settings import format_defaults
from scalegate.contract.status import ACTIVE, parse_status
from scalegate.contract.times import format_time
from tests.support.seeded import seeded

THRESHOLD = 300
LOOP = 5
EPOCH = 1_800_000_000
LONG = 1e6


def head(status="IDLE", **fields):
    return replace(Node("head", "headgroup", True, status, LONG if status == "IDLE" else 0), **fields)


def worker(status="IDLE", **fields):
    return replace(head(status), **{"id": "worker", "group": "gpu", "is_head": False} | fields)


def helper(namespace, name=None, node="head"):
    return Actor(namespace, name or namespace, detached=True, node=node)


class World:
    """A Ray cluster, its RayCluster and the clocks. It stands in for `Gcs` too."""

    def __init__(self, v2=True, in_head_pod=False, **state):
        self.now = 0.0
        self.cluster = {
            "metadata": {"uid": "uid-1", "annotations": {names.IDLE_SECONDS: str(THRESHOLD)}},
            "spec": {},
        }
        self.gcs_error = self.api_error = None
        self.reads = 0
        self.patches = []
        self._options = {"v2": v2, "in_head_pod": in_head_pod}
        self.set(**state)
        self.restart()

    def set(self, nodes=None, requests=(), gangs=0, constraints=(), session="one", group=None, **tables):
        self._load = Load(session, tuple([head()] if nodes is None else nodes), requests, gangs, constraints)
        self._tables = Tables(**tables)
        self.cluster["spec"]["workerGroupSpecs"] = [{"groupName": "gpu", **(group or {})}]

    def restart(self):
        clocks = {"monotonic": lambda: self.now, "wall": lambda: EPOCH + self.now}
        self.reporter = Reporter("gcs:6379", self.patch, connect=lambda _: self, **self._options, **clocks)

    def ray_version(self):
        return "2.61.0"

    def loop_interval(self):
        return LOOP

    def load(self, state):
        return self._load

    def tables(self):
        self.reads += 1
        if self.gcs_error:
            raise self.gcs_error
        return self._tables

    def patch(self, body):
        self.patches.append(body)
        if self.api_error:
            raise self.api_error
        assert body["metadata"]["uid"] == self.cluster["metadata"]["uid"]
        merged = self.annotations | body["metadata"]["annotations"]
        self.cluster["metadata"]["annotations"] = {key: text for key, text in merged.items() if text}

    @property
    def annotations(self):
        return self.cluster["metadata"]["annotations"]

    @property
    def expired(self):
        return self.annotations.get(names.IDLE_EXPIRED) == "true"

    @property
    def status(self):
        return parse_status(self.annotations[names.AUTOSCALER])

    def loop(self, fallback=ACTIVE, failed=False):
        self.now += LOOP
        self.reporter.report(None if failed else copy.deepcopy(self.cluster), fallback, "state")

    def run(self, seconds):
        for _ in range(seconds // LOOP):
            self.loop()
        return self

    def time_to_expiry(self):
        """None if it has not come in four thresholds."""
        start = self.now
        while self.now - start < 4 * THRESHOLD:
            self.loop()
            if self.expired:
                return self.now - start
        return None

    def expires_in_one_threshold(self):
        return THRESHOLD < self.time_to_expiry() <= THRESHOLD + 3 * LOOP


def expired_world():
    world = World()
    assert world.time_to_expiry()
    return world


USER = Driver("02000000", "etl", 41)
DASHBOARD = Driver("01000000", "_ray_internal_dashboard", 7)
CACHE = Actor("etl", "cache", "Cache", detached=True, node="head")
SUPERVISOR = Actor("SUPERVISOR_ACTOR_RAY_NAMESPACE", "_ray_internal_job_actor_a", detached=True)
SERVE = tuple(Actor("serve", name, detached=True, node="head") for name in ("controller", "proxy", "replica"))
DATA = helper("_dataset_stats_actor", "datasets_stats_actor"), helper("AutoscalingCoordinator")
SLIVER = {"node:__internal_head__": 0.001}
GANG = PlacementGroup("gang", detached=True)
RUNNING = [head("RUNNING")]
WORKING = [head("RUNNING", used={"CPU": 2})]


def submitted(status):
    return {"drivers": (DASHBOARD,), "submissions": (Submission("a", status),), "actors": (SUPERVISOR,)}


BUSY = {
    "sleeping driver": ({"drivers": (USER,)}, "driver of job 02000000 (pid 41)"),
    "Ray Client": ({"drivers": (DASHBOARD, Driver("03000000", pid=9))}, "driver of job 03000000 (pid 9)"),
    "running tasks": ({"nodes": WORKING, "drivers": (USER,)}, "driver of job 02000000 (pid 41); CPU in use"),
    "job installing its runtime env": (submitted("PENDING"), "submitted job `a` (PENDING)"),
    "shell job": ({"nodes": RUNNING, **submitted("RUNNING")}, "submitted job `a` (RUNNING)"),
    "shell job in its first seconds": (submitted("PENDING") | {"actors": ()}, "submitted job `a` (PENDING)"),
    "job awaiting a GPU": (
        {"requests": ({"GPU": 1},), **submitted("PENDING")},
        "submitted job `a` (PENDING); work waiting for GPU",
    ),
    "supervisor without a submission": (
        {"actors": (SUPERVISOR,)},
        "detached actor `_ray_internal_job_actor_a`",
    ),
    "standing request_resources": ({"constraints": (({"CPU": 1},),)}, "request_resources for CPU, until"),
    "detached actor of no CPUs": (
        {"nodes": RUNNING, "actors": (CACHE,)},
        "detached actor `cache` in namespace `etl`",
    ),
    "detached actor holding an object, beside helpers": (
        {"nodes": RUNNING, "actors": (*DATA, CACHE)},
        "detached actor `cache` in namespace `etl`",
    ),
    "detached placement group": (
        {"nodes": [head("RUNNING", used={"GPU": 1, "GPU_group_0_ab": 1})], "placement_groups": (GANG,)},
        "detached placement group `gang`; GPU in use",
    ),
    "infeasible detached placement group": (
        {"gangs": 1, "placement_groups": (GANG,)},
        "detached placement group `gang`; a placement group waiting for nodes",
    ),
    "placement group that shows in its table alone": (
        {"placement_groups": (PlacementGroup("ab"),)},
        "placement group `ab`",
    ),
    "infeasible task": (
        {"requests": ({"TPU": 4},), "drivers": (USER,)},
        "driver of job 02000000 (pid 41); work waiting for TPU",
    ),
    "detached actor that is infeasible or has lost its node": (
        {"requests": ({},), "actors": (replace(CACHE, node=""),)},
        "detached actor `cache` in namespace `etl`; work waiting for a node",
    ),
    "Serve app without traffic": ({"nodes": RUNNING, "actors": SERVE}, "Ray Serve"),
    "Serve app deleted": ({"nodes": RUNNING, "actors": SERVE[:2]}, "Ray Serve, until serve.shutdown()"),
    "a helper's name in a user's namespace": (
        {"nodes": RUNNING, "actors": (helper("etl", "datasets_stats_actor"),)},
        "detached actor `datasets_stats_actor` in namespace `etl`",
    ),
    "a user's actor in a helper's namespace": (
        {"nodes": RUNNING, "actors": (helper("_train_state_actor", "mine"),)},
        "detached actor `mine`",
    ),
    "running node that no helper explains": (
        {"nodes": [*RUNNING, worker("RUNNING")], "actors": DATA},
        "a node of worker group `gpu` is not idle",
    ),
    "node in a state that Ray adds later": (
        {"nodes": [head("7")], "actors": DATA},
        "the head node is not idle",
    ),
    "no head node": ({"nodes": []}, "Ray reports no live head node"),
    "replicas above the minimum": ({"group": {"replicas": 1}}, "worker group `gpu` is above minReplicas"),
    "nodes above the minimum": ({"nodes": [head(), worker()]}, "worker group `gpu` is above minReplicas"),
    "draining node": (
        {"nodes": [head(), worker("DRAINING")], "group": {"minReplicas": 1}},
        "a node of worker group `gpu` is draining",
    ),
    "huge name": (
        {"actors": (replace(CACHE, name="\n" + "x" * 10**6),)},
        f"detached actor `?{'x' * 60}...` in",
    ),
}

IDLE = {
    "nothing": {},
    "the dashboard's drivers after a submission": {"drivers": (DASHBOARD, replace(DASHBOARD, job="04"))},
    "request_resources cleared": {"constraints": ((),)},
    "request_resources of a zero bundle": {"constraints": (({"CPU": 0},),)},
    "Ray Data job finished": {"nodes": [head("RUNNING", used=SLIVER)], "actors": DATA, "constraints": ((),)},
    "Train's state actor": {
        "nodes": [head("RUNNING", used=SLIVER)],
        "actors": (helper("_train_state_actor", "train_v2_state_actor"),),
    },
    "every known helper": {"nodes": RUNNING, "actors": tuple(helper(*each) for each in HELPERS)},
    "helper that keeps a worker from scaling down": {
        "nodes": [head(), worker("RUNNING")],
        "actors": (helper("ActorLocationTracker", node="worker"),),
        "group": {"replicas": 1},
    },
    "idle minReplicas workers": {"nodes": [head(), worker()], "group": {"minReplicas": 1, "replicas": 1}},
    "idle multi-host replica at the minimum": {
        "nodes": [head(), worker(), worker(id="other")],
        "group": {"minReplicas": 1, "replicas": 1, "numOfHosts": 2},
    },
    "minReplicas workers that were never admitted": {"group": {"minReplicas": 2, "replicas": 2}},
    "suspended group": {"group": {"replicas": 3, "suspend": True}},
}


@pytest.mark.parametrize(("state", "reason"), BUSY.values(), ids=list(BUSY))
def test_busy_cluster_never_expires_and_says_why(state, reason):
    world = World(**state)
    assert world.time_to_expiry() is None
    assert world.status.busy.startswith(reason)
    assert (world.status.idle_since, len(world.patches)) == (None, 1)


@pytest.mark.parametrize("state", IDLE.values(), ids=list(IDLE))
def test_idle_cluster_expires_after_one_threshold(state):
    world = World(**state)
    assert world.expires_in_one_threshold()
    assert (world.status.busy, world.status.idle_since) == ("", EPOCH + LOOP)


@pytest.mark.parametrize("state", [state for state, _ in BUSY.values()], ids=list(BUSY))
def test_work_takes_the_flag_off_in_the_next_loop(state):
    world = expired_world()
    world.set(**state)
    world.loop()
    assert not world.expired
    assert (world.status.expired_at, world.status.confirmed_at) == (None, None)


def work_on_a_worker_that_leaves(world):
    world.set(nodes=[head(), worker("RUNNING", used={"GPU": 1})], group={"replicas": 1})
    world.loop()
    world.set()


def failed_read(world):
    world.gcs_error = TimeoutError("deadline exceeded")
    world.loop()
    world.gcs_error = None


def stall(world):
    world.now += 25


def gcs_restart(world):
    world.set(nodes=RUNNING)  # until the node reports again
    world.loop()
    world.set()


BREAKS = {
    "driver without tasks came and went": lambda world: world.set(endings=((1, 5.0),)),
    "work ran on a worker, which then left": work_on_a_worker_that_leaves,
    "GCS frozen: a read fails": failed_read,
    "GCS frozen: Ray's own loop blocks": stall,
    "Ray's update fails": lambda world: world.loop(failed=True),
    "autoscaler restart": World.restart,
    "GCS restart": gcs_restart,
    "new head node": lambda world: world.set(nodes=[head(id="other")]),
    "new Ray session": lambda world: world.set(session="two"),
}


@pytest.mark.parametrize("after", [THRESHOLD - LOOP, 2 * THRESHOLD], ids=["nearly expired", "expired"])
@pytest.mark.parametrize("event", BREAKS.values(), ids=list(BREAKS))
def test_timer_starts_over(event, after):
    world = World().run(after)
    event(world)
    assert world.expires_in_one_threshold()


@pytest.mark.parametrize("event", [failed_read, BREAKS["Ray's update fails"]])
def test_a_failure_withdraws_the_flag_at_once(event):
    world = expired_world()
    event(world)
    assert not world.expired
    assert world.status.busy.startswith("unknown: ")


def test_a_node_clock_holds_expiry_back():
    world = World(nodes=[head(idle_for=THRESHOLD)])
    assert world.time_to_expiry() is None
    world.set(nodes=[head(idle_for=THRESHOLD + 1)])
    assert world.time_to_expiry() == LOOP


def test_waiting_for_workers_to_scale_down_is_part_of_the_threshold():
    world = World(nodes=[head(), worker()], group={"replicas": 1}).run(THRESHOLD - 2 * LOOP)
    world.set()
    assert world.time_to_expiry() == 4 * LOOP


LONGEST_GAP = 15
LOOPS = st.floats(0.01, LONGEST_GAP)
# Quiet loops of one length, and then a loop with an event. The share says how long before its end that was.
STRETCHES = st.tuples(
    st.integers(0, 60),
    LOOPS,
    st.tuples(st.sampled_from(["busy", "ended", "node", "restart"]), LOOPS)
    | st.tuples(st.just("gap"), st.floats(LONGEST_GAP + 0.01, 500)),
    st.floats(0, 1),
)


@seeded(100)
@given(st.floats(5, 120), st.lists(STRETCHES, min_size=1, max_size=8))
def test_timer_expires_one_threshold_after_the_last_doubt_and_no_sooner(threshold, stretches):
    timer, now, history = Timer(), 0.0, 0
    doubt = 0.0  # the latest moment at which there may have been work
    node_work = -LONG
    loops = [
        loop
        for count, length, (event, step), share in stretches
        for loop in (*[("none", length, 0)] * count, (event, step, share))
    ]
    rounding = 1e-6
    for event, step, share in loops + [("none", LOOP, 0)] * 30:
        now += step
        if event in ("ended", "node"):
            doubt = now - share * step
        elif event != "none":
            doubt = now
        history += event == "ended"
        node_work = doubt if event == "node" else node_work
        timer = Timer() if event == "restart" else timer

        verdict = Busy("work or a failed read") if event == "busy" else Quiet(history, now - node_work)
        expired = timer.observe(verdict, now, LONGEST_GAP + rounding) > threshold
        if expired:
            assert now - doubt > threshold - rounding
        else:
            assert now - doubt <= threshold + LONGEST_GAP + rounding
    assert expired


# What it costs.

RUNNING_WORK = ["running tasks", "detached placement group", "infeasible task", "standing request_resources"]


@pytest.mark.parametrize("name", RUNNING_WORK)
def test_running_work_costs_one_look_at_the_tables(name):
    assert World(**BUSY[name][0]).run(7200).reads == 1


def test_changing_amounts_cost_no_looks_and_no_writes():
    world = World()
    for loop in range(500):
        world.set(nodes=[head("RUNNING", used={"CPU": 1 + loop % 7})], drivers=(USER,))
        world.loop()
    assert (world.reads, len(world.patches)) == (1, 1)


def test_new_work_is_named_once_the_load_has_settled():
    world = World(nodes=WORKING, drivers=(USER,)).run(60)
    world.set(nodes=[head("RUNNING", used={"CPU": 1})], actors=(CACHE,))
    assert world.run(90).status.busy == "detached actor `cache` in namespace `etl`; CPU in use"
    assert world.run(3600).reads == 2


def test_actor_without_resources_is_rechecked_rarely_and_its_end_is_seen_at_once():
    world = World(nodes=RUNNING, actors=(CACHE,)).run(500)
    assert world.reads == 1
    world.set()
    assert world.expires_in_one_threshold()


@pytest.mark.parametrize(("helpers", "delay"), [(DATA, 15), ((), 600)], ids=["known", "come unseen"])
def test_helpers_do_not_hide_the_end_of_an_actor_for_ever(helpers, delay):
    world = World(nodes=RUNNING, actors=(*helpers, CACHE)).run(20)
    world.set(nodes=RUNNING, actors=DATA)
    assert THRESHOLD < world.time_to_expiry() <= THRESHOLD + delay + LOOP


def test_evident_work_is_reported_even_if_the_tables_cannot_be_read():
    world = World(nodes=WORKING)
    world.gcs_error = TimeoutError()
    assert (world.run(3600).status.busy, world.reads) == ("CPU in use", 1)


def test_bursts_of_work_are_written_at_a_limited_rate():
    world = World()
    for loop in range(60):
        world.set(nodes=WORKING if loop % 2 else None)
        world.loop()
    assert 1 < len(world.patches) <= 60 * LOOP / 15


# The marks.


def test_record_is_kept_without_the_setting_and_costs_no_gcs_call():
    world = World()
    world.annotations.clear()
    world.run(3600)
    record = {"version": __version__, "rayVersion": "2.61.0", "uid": "uid-1", "fallback": ACTIVE}
    assert json.loads(world.annotations[names.AUTOSCALER]) == record
    assert (world.reads, len(world.patches)) == (0, 1)
    world.loop(fallback="this Ray has no seams")
    assert world.status.fallback == "this Ray has no seams"


def test_an_erased_record_is_put_back():
    world = World(nodes=WORKING).run(10)
    record = world.annotations.pop(names.AUTOSCALER)
    assert world.run(15).annotations[names.AUTOSCALER] == record


def test_expiry_is_confirmed_in_every_loop():
    world = expired_world()
    expired_at = EPOCH + world.now
    for _ in range(3):
        world.loop()
        assert (world.status.expired_at, world.status.confirmed_at) == (expired_at, EPOCH + world.now)
        assert list(world.patches[-1]["metadata"]["annotations"]) == [names.AUTOSCALER]


EDITS = {
    "setting removed": lambda world: world.annotations.pop(names.IDLE_SECONDS),
    "setting turned bad": lambda world: world.annotations.update({names.IDLE_SECONDS: "soon"}),
    "action turned bad": lambda world: world.annotations.update({names.IDLE_ACTION: "pause"}),
    "threshold raised": lambda world: world.annotations.update({names.IDLE_SECONDS: "3600"}),
    "Ray's own mechanism set": lambda world: world.cluster["spec"].update(idleTerminationOptions={}),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=list(EDITS))
def test_a_changed_setting_withdraws_the_flag_at_once(edit):
    world = expired_world()
    edit(world)
    world.loop()
    assert (world.expired, world.status.expired_at) == (False, None)


def test_turning_the_setting_on_starts_a_whole_threshold():
    world = expired_world()
    seconds = world.annotations.pop(names.IDLE_SECONDS)
    world.loop()
    world.annotations[names.IDLE_SECONDS] = seconds
    assert world.expires_in_one_threshold()


def test_removing_the_flag_by_hand_buys_a_whole_threshold():
    world = expired_world()
    del world.annotations[names.IDLE_EXPIRED]
    assert world.expires_in_one_threshold()


HANDS_OFF = {
    "ignored": lambda world: world.annotations.update({names.IGNORE: "true"}),
    "suspended": lambda world: world.cluster["spec"].update(suspend=True),
    "being deleted": lambda world: world.cluster["metadata"].update(deletionTimestamp="2027-01-15T08:00:00Z"),
}


@pytest.mark.parametrize("edit", HANDS_OFF.values(), ids=list(HANDS_OFF))
def test_both_marks_come_off_and_stay_off(edit):
    world = expired_world()
    edit(world)
    world.loop()
    cost = world.reads, len(world.patches)
    assert not {names.AUTOSCALER, names.IDLE_EXPIRED} & set(world.annotations)
    world.loop(failed=True)
    assert (world.run(2 * THRESHOLD).reads, len(world.patches)) == cost


def test_marks_copied_from_another_cluster_are_replaced_in_the_first_loop():
    world = World()
    world.annotations.update(expired_world().annotations)
    world.cluster["metadata"]["uid"] = "uid-2"
    world.loop()
    assert (world.expired, world.status.uid, world.status.expired_at) == (False, "uid-2", None)


def test_a_new_cluster_of_the_same_name_is_left_alone():
    world = expired_world()
    world.cluster["metadata"] = {"uid": "uid-2", "annotations": {names.IDLE_SECONDS: str(THRESHOLD)}}
    world.patches.clear()
    assert world.run(2 * THRESHOLD).patches == []
    world.loop(failed=True)
    assert {patch["metadata"]["uid"] for patch in world.patches} <= {"uid-1"}


def test_nothing_is_written_before_the_cluster_has_been_read():
    world = World()
    world.loop(failed=True)
    assert world.patches == []


def test_a_failed_withdrawal_is_tried_again_in_the_next_loop(caplog):
    world = expired_world()
    world.api_error = OSError("connection refused")
    world.set(drivers=(USER,))
    world.run(3 * LOOP)
    assert world.expired
    world.api_error = None
    world.set()
    world.loop(failed=True)
    assert not world.expired
    assert len([record for record in caplog.records if record.levelno == logging.WARNING]) == 1


@pytest.mark.parametrize(
    ("v2", "seconds", "warning"),
    [(False, "300", "needs autoscaler v2"), (True, "60", "not greater than idleTimeoutSeconds")],
    ids=["autoscaler v1", "bad value"],
)
def test_a_setting_that_cannot_work_gets_one_warning(v2, seconds, warning, caplog):
    world = World(v2=v2)
    world.annotations[names.IDLE_SECONDS] = seconds
    assert (world.time_to_expiry(), world.reads) == (None, 0)
    (message,) = caplog.messages
    assert warning in message


def test_the_record_says_when_the_cluster_will_expire():
    world = World().run(30)
    foretold = world.status.expires_at
    assert foretold == world.status.idle_since + THRESHOLD
    assert world.time_to_expiry()
    assert foretold <= world.status.expired_at <= foretold + LOOP


def test_keeping_takes_the_mark_off_and_the_timer_runs_on():
    world = expired_world()
    since, until = world.status.idle_since, EPOCH + world.now + 100
    world.annotations[names.KEEP_UNTIL] = format_time(until)
    world.loop()
    assert (world.expired, world.status.idle_since, world.status.expires_at) == (False, since, until)
    assert world.time_to_expiry() == 100 - LOOP


def test_a_keep_that_cannot_be_read_lasts_as_long_as_the_namespace_allows():
    world = World()
    world.annotations[names.KEEP_UNTIL] = "Monday"
    assert world.time_to_expiry() is None
    assert world.status.expires_at is None
    world.annotations[names.DEFAULTS] = format_defaults("uid-1", {names.MAX_KEEP: str(world.now + 100)}, {})
    assert world.time_to_expiry() == 100 + LOOP


def test_a_default_that_reaches_a_running_cluster_starts_a_whole_threshold():
    world = World()
    del world.annotations[names.IDLE_SECONDS]
    assert world.time_to_expiry() is None
    world.annotations[names.DEFAULTS] = format_defaults("uid-1", {names.IDLE_SECONDS: str(THRESHOLD)}, {})
    assert world.expires_in_one_threshold()


def test_an_ignore_that_cannot_be_read_takes_the_mark_off():
    world = expired_world()
    world.annotations[names.IGNORE] = "yes"
    assert world.time_to_expiry() is None


def test_a_placement_group_that_the_table_leaves_out_is_work_beside_a_helper():
    world = World(nodes=[head("RUNNING", used=SLIVER, has_bundle=True)], actors=DATA)
    assert world.time_to_expiry() is None
    assert world.status.busy == "a placement group holds a node"


def test_activity_outside_ray_is_busy_restarts_the_timer_or_is_unknown(monkeypatch):
    seen = [Use()]

    def look(*_):
        if isinstance(seen[0], Exception):
            raise seen[0]
        return seen[0]

    monkeypatch.setattr(outside.Jupyter, "use", lambda *_: Use())
    monkeypatch.setattr(outside, "terminal_use", look)
    world = World(in_head_pod=True)
    seen[0] = Use("`top` runs in a terminal")
    assert world.expires_in_one_threshold()  # without shareProcessNamespace, /proc is not the head's
    world.cluster["spec"]["headGroupSpec"] = {"template": {"spec": {"shareProcessNamespace": True}}}
    assert (world.time_to_expiry(), world.status.busy) == (None, "`top` runs in a terminal")
    for traces in ("a prompt",), ("a key",):
        seen[0] = Use(traces=traces)
        assert world.expires_in_one_threshold()
    seen[0] = OSError("no /proc")
    assert world.time_to_expiry() is None
    assert world.status.busy.startswith("unknown: cannot look for notebooks and terminals")
