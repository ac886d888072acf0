"""Withdrawals and drains against work that arrives at the worst moment, on Ray's real scheduler.

A seed decides when each other party acts: between any two of the autoscaler's requests, much later, or after
the autoscaler has died. SCALEGATE_TEST_RACES says how many seeds each race gets.
"""

import math
import random
from collections import Counter

import pytest

from scalegate.autoscaler.pods import is_fenced
from scalegate.contract import names
from scalegate.contract.gates import NO_CAPACITY
from tests.support.backend import setting
from tests.support.rayworld import World, group
from tests.support.returning import ReturningWorld

SEEDS = range(int(setting("RACES", "4")))
QUICK = {"options": {"idleTimeoutSeconds": 4}, "tick": 0.5}


class Killed(BaseException):
    """No `Exception`, which Ray and the extension would contain."""


class Race:
    """Runs `strike` before one of the autoscaler's next `within` writes, or else when that loop has ended."""

    def __init__(self, world, dice, strike, within):
        self.world, self.dice, self._strike = world, dice, strike
        self._strike_at = dice.randrange(within + 1)
        self._die_at = dice.choice([None, None, dice.randrange(within + 1)])
        self._writes, self._dead = 0, False

    def play(self):
        world, dice = self.world, self.dice
        world.actors.remove(world.kuberay)
        world.before_patch = world.before_pod_patch = self._before_write
        try:
            world.update()
        except Killed:
            world.restart()
        world.before_patch = world.before_pod_patch = lambda payload: None
        if self._writes <= self._strike_at:
            self._strike()
        for _ in range(dice.randrange(3)):  # KubeRay is behind
            world.sleep(dice.choice([0.5, 5]))
            if dice.random() < 0.3:
                world.restart()
            world.update()
        world.sleep(dice.choice([0, 1]))
        world.sync()
        world.actors.insert(0, world.kuberay)
        world.sleep(0.5)

    def _before_write(self, payload):
        if self._dead:  # a `finally` runs, which after a real kill it would not
            raise Killed
        self._writes += 1
        if self._writes - 1 == self._strike_at:
            self._strike()
        if self._writes - 1 == self._die_at:
            self._dead = True
            raise Killed
        for actor in self.world.kueue, self.world.scheduler, self.world.kubelet, self.world.sync:
            if self.dice.random() < 0.7:
                actor()


def pods(world):
    return Counter({name: count for name in world.groups if (count := len(world.pods_of(name)))})


def assert_nothing_is_lost_or_left(world):
    world.run(15)
    assert (world.ray.lost, world.ray.pending, world.failed_loops) == (0, 0, 0)
    assert not [pod for pod in world.deleted if is_fenced(pod) and pod["status"]["phase"] == "Running"]
    world.gcs.set_actors(0)
    world.gcs.set_tasks(0)
    world.run(25)
    assert (world.ray.lost, pods(world), world.replicas, world.loop.fallback) == (0, {}, {}, "active")


def refused(dice, elastic, hosts):
    """Four replicas are asked for where fewer fit. The gate is up, and the extension has yet to see it."""
    fit = dice.randrange(3)
    quota = fit * hosts + (0 if elastic else dice.randrange(hosts))
    groups = group("reserved", priority=10, numOfHosts=hosts), group("spot")
    world = World(*groups, quota={"reserved": quota}, elastic=elastic, **QUICK)
    world.gcs.set_actors(4 * hosts)
    world.update()
    world.sleep(0.5)
    assert world.held
    return world, (4 - fit) * hosts + 1


@pytest.mark.parametrize("seed", SEEDS)
def test_a_withdrawal_meets_an_admission(seed):
    dice = random.Random(seed)
    world, writes = refused(dice, elastic=seed % 2 == 0, hosts=1 + seed // 2 % 2)

    def admit():
        world.quota["reserved"] = 8
        world.kueue()

    Race(world, dice, admit, writes).play()
    assert_nothing_is_lost_or_left(world)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_withdrawal_meets_a_node(seed):
    dice = random.Random(seed)
    elastic, hosts = seed % 2 == 0, 1 + seed // 2 % 2
    world = World(group("reserved", priority=10, numOfHosts=hosts), group("spot"), elastic=elastic, **QUICK)
    world.actors.remove(world.controller)
    world.nodes["reserved"] = hosts
    world.gcs.set_actors(3 * hosts)
    world.run(10)
    world.gate("reserved", 1, reason=NO_CAPACITY, retry_in=3600)

    def add_nodes():
        world.nodes["reserved"] += dice.randint(1, 2 * hosts)
        world.scheduler()

    Race(world, dice, add_nodes, 2 * hosts + 1).play()
    assert_nothing_is_lost_or_left(world)


@pytest.mark.parametrize("seed", SEEDS)
def test_no_pod_runs_without_quota_when_others_take_what_a_withdrawal_frees(seed):
    dice = random.Random(seed)
    world, writes = refused(dice, elastic=True, hosts=1 + seed % 2)
    kueue = world.kueue

    def kueue_with_others_waiting():
        kueue()
        world.quota["reserved"] = min(world.quota["reserved"], max(world.charged["reserved"], fitted))

    def admit():
        world.quota["reserved"] = 8
        kueue()

    fitted = world.quota["reserved"]
    world.actors[world.actors.index(kueue)] = world.kueue = kueue_with_others_waiting
    Race(world, dice, admit, writes).play()
    world.gcs.set_actors(10)  # a refused slice would hold this up
    world.run(20)
    assert (pods(world) - world.charged, world.held, world.ray.pending) == ({}, {}, 0)
    assert_nothing_is_lost_or_left(world)


def idle_replica(hosts):
    world = World(group("slices", numOfHosts=hosts), **QUICK)
    world.gcs.set_actors(hosts)
    world.run(5)
    world.gcs.set_actors(0)
    return world


def before_drain(world, number, action):
    """Runs `action` once so many hosts have been drained."""
    drain, asked = world.gcs.drain_node, []

    def drain_node(**request):
        asked.append(request)
        if len(asked) == number + 1:
            action()
        return drain(**request)

    world.gcs.drain_node = drain_node


@pytest.mark.parametrize("seed", SEEDS)
def test_a_host_gets_work_when_another_of_its_replica_has_stopped(seed):
    dice = random.Random(seed)
    hosts = dice.randint(2, 4)
    world = idle_replica(hosts)
    before_drain(world, dice.randrange(1, hosts), lambda: world.gcs.set_actors(1))
    for _ in range(6):
        world.run(5)
        if dice.random() < 0.3:
            world.restart()
    assert (world.placed, world.ray.nodes, world.deleted) == ({"slices": 1}, {"slices": 1}, [])
    assert_nothing_is_lost_or_left(world)


@pytest.mark.parametrize(("work", "replaced"), [("tasks", True), ("actors", False)])
def test_tasks_leave_such_a_host_before_the_stopped_one_fails_its_liveness_probe(work, replaced):
    world = idle_replica(2)
    old = world.pods_of("slices")
    for pod in old:
        pod["spec"]["containers"][0]["livenessProbe"] = {}
    before_drain(world, 1, lambda: getattr(world.gcs, f"set_{work}")(1))
    world.run(45)
    assert (world.ray.lost, world.placed, world.deleted) == (0, {"slices": 1}, old if replaced else [])


def test_demand_does_not_wait_for_the_place_of_a_stopped_host():
    world = World(group("slices", priority=10, numOfHosts=2, maxReplicas=1), group("spot"), **QUICK)
    world.gcs.set_actors(2)
    world.run(5)
    world.gcs.set_actors(0)
    before_drain(world, 1, lambda: world.gcs.set_actors(1))
    world.run(15)
    world.gcs.set_actors(2)
    world.run(10)
    assert (world.placed, world.deleted) == ({"slices": 1, "spot": 1}, [])


def test_an_idle_scale_down_to_the_minimum_takes_one_whole_replica():
    world = World(group("slices", numOfHosts=3, minReplicas=2, replicas=2), **QUICK)
    world.gcs.set_actors(9)
    world.run(10)
    world.pods = dict(sorted(world.pods.items(), key=lambda pair: int(pair[0][-2:]) % 4))
    world.gcs._nodes = {name: world.gcs._nodes[name] for name in world.pods}
    world.restart()  # Ray now knows the hosts in mixed order, as their random names give it in a cluster
    world.gcs.set_actors(0)
    world.run(40)
    assert (world.replicas, world.ray.nodes, len(world.deleted)) == ({"slices": 2}, {"slices": 6}, 3)


@pytest.mark.parametrize("seed", SEEDS)
def test_ignore_is_set_during_a_drain_of_several_hosts_and_the_autoscaler_restarts(seed):
    dice = random.Random(seed)
    hosts = dice.randint(2, 3)
    groups = (group(name, numOfHosts=hosts) for name in ("first", "spot"))
    world = ReturningWorld(*groups, elastic=seed % 2 == 0, options=QUICK["options"])
    world.actors.remove(world.policy)
    world.gate("first", 0)
    world.gcs.set_tasks(hosts - 1, seconds=dice.uniform(1, 20))
    world.gcs.set_tasks(1, name="long", seconds=math.inf)
    world.run(5)
    world.quota["first"] = hosts
    world.write_gates({})
    world.actors.append(world.policy)
    world.until(lambda: world.moves == ["draining"])
    world.sleep(dice.uniform(0, 10))
    world.actors.remove(world.policy)
    world.annotate(names.IGNORE, "true")
    world.annotate(names.AUTOSCALER, None)
    world.restart()
    world.run(30)
    assert (world.ray.lost, len(world.pods_of("spot"))) == (0, hosts)
    world.gcs.set_tasks(0, name="long")
    world.run(10)
    assert (world.ray.lost, world.pods_of("spot"), world.replicas.get("spot")) == (0, [], None)
