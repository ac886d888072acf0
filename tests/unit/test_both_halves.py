"""The real policy and the real extension together, over random histories with restarts and stale reads."""

import itertools
from collections import deque

import pytest
from hypothesis import given
from hypothesis import strategies as st

from scalegate.contract import names
from scalegate.policy.decide import decide, remember
from scalegate.policy.gates import Step
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from tests.support import objects
from tests.support.rayworld import REPLICA, World, group
from tests.support.seeded import seeded

NAMES = ("a", "b", "c")
AMPLE = 40


class Controller:
    """Takes the place of the world's model. Its view of Kueue and its view of the RayCluster lag apart."""

    def __init__(self, world):
        self.world = world
        self.memory = Memory()
        self.changes = []  # (time, group, step)
        self.kueue_lag = self.cluster_lag = 0  # in ticks
        self._past = deque(maxlen=12)
        self._decided_on = self._wake_at = None

    def __call__(self):
        world = self.world
        replicas = {name: spec["replicas"] for name, spec in world.groups.items()}
        pods = {
            name: (len(world.pods_of(name, held=False)), len(world.pods_of(name, held=True)))
            for name in NAMES
        }
        self._past.appendleft(
            ((dict(world.quota), dict(world.charged), replicas, pods), (replicas, world.gates))
        )
        last = len(self._past) - 1
        seen = self._past[min(last, self.kueue_lag)][0], self._past[min(last, self.cluster_lag)][1]
        if seen == self._decided_on and world.time() < self._wake_at:
            return
        view = objects.view_of(self._kueue(*seen[0]), self._cluster(*seen[1]))
        outcome = decide(view, whole_view(view), self.memory, world.time(), Timers())
        self._decided_on, self._wake_at = seen, min(outcome.wake_at.values(), default=float("inf"))
        (decision,) = outcome.decisions
        if decision.changes and seen[1] == (replicas, world.gates):  # the patch's preconditions
            world.write_gates(decision.gates)
            remember(self.memory, decision)
            self.changes += [(world.now, change.group, change.step) for change in decision.changes]

    def restart(self):
        self.memory, self._decided_on = Memory(), None

    def _hosts(self, name):
        return self.world.groups[name]["numOfHosts"]

    def _cluster(self, replicas, gates):
        queue = None if self.world.elastic else "main"
        groups = [
            objects.group(name, n, hosts=self._hosts(name), queue=queue) for name, n in replicas.items()
        ]
        return objects.cluster(*groups, gates=gates, annotations={names.PRIORITIES: "a=3,b=2,c=1"})

    def _kueue(self, quota, charged, replicas, pods):
        made = objects.queue(**quota)
        if not self.world.elastic:
            for name, (admitted, waiting) in pods.items():
                made += objects.pod_workloads(name, admitted=admitted, waiting=waiting)
            return made
        held = {name: charged.get(name, 0) for name in NAMES}
        asked = {name: n * self._hosts(name) for name, n in replicas.items()}
        return made + objects.slices(held, None if asked == held else asked)


def withdrawn_admitted_replicas(world):
    replicas = {}
    for pod in world.deleted:
        replicas.setdefault(pod["metadata"]["labels"][REPLICA], []).append(pod)
    return [
        name for name, pods in replicas.items() if not any(pod["spec"]["schedulingGates"] for pod in pods)
    ]


LAGS = st.sampled_from([0, 0, 2, 6])
DEMANDS = st.tuples(st.just("demand"), st.sampled_from(range(12, -1, -1)))
QUOTAS = st.tuples(st.sampled_from(NAMES), st.integers(0, 6))
RESTARTS = st.sampled_from([("controller", 0), ("extension", 0)])
STIRS = st.tuples(
    DEMANDS | QUOTAS | RESTARTS,
    st.tuples(LAGS, LAGS),
    st.sampled_from([0.5, 2, 6]),
    st.sampled_from([0.5, 2]),
)


def stir(world, controller, history):
    """Returns the demand at the end."""
    demand = 0
    for (what, amount), lags, seconds, interval in history:
        controller.kueue_lag, controller.cluster_lag = lags
        match what:
            case "demand":
                demand = amount
                world.gcs.set_actors(demand)
            case "controller":
                controller.restart()
            case "extension":
                world.restart()
            case name:
                world.quota[name] = amount
        world.run(seconds, interval=interval)
    return demand


@pytest.mark.parametrize("elastic", [True, False], ids=["elastic", "pod mode"])
@seeded(8, shrink=False)
@given(
    st.fixed_dictionaries(dict.fromkeys(NAMES, st.sampled_from([1, 1, 2]))),
    st.fixed_dictionaries(dict.fromkeys(NAMES, st.integers(0, 4))),
    st.lists(STIRS, min_size=10, max_size=10),
)
def test_they_settle_never_flap_and_withdraw_nothing_admitted(elastic, hosts, quota, history):
    world = World(
        *(group(name, numOfHosts=hosts[name]) for name in NAMES),
        quota=dict(quota),
        elastic=elastic,
        options={"idleTimeoutSeconds": 10**6},  # so that every deletion is a withdrawal
    )
    world.annotate(names.PRIORITIES, "a=3,b=2,c=1")
    controller = world.actors[-1] = Controller(world)
    demand = stir(world, controller, history)

    world.run(40)
    settled, workers = world.now, world.ray.nodes
    room = sum(max(world.quota[name], world.charged[name]) // n * n for name, n in hosts.items())
    assert sum(world.placed.values()) >= min(demand, room), (world.quota, world.replicas, world.gates)

    # From here a gate may only be renewed, or lifted for a retry and raised again by its failure.
    world.run(70)
    assert world.ray.nodes == workers
    for name in NAMES:
        steps = [(0, None)] + [(time, step) for time, each, step in controller.changes if each == name]
        late = [(last, step) for (_, last), (time, step) in itertools.pairwise(steps) if time > settled]
        assert all(
            step in (Step.RENEWED, Step.LIFTED) or (last, step) == (Step.LIFTED, Step.RAISED)
            for last, step in late
        ), steps
        assert len(late) <= 3, steps

    world.quota = dict.fromkeys(NAMES, AMPLE)
    world.run(20)
    assert (world.gates, world.held, sum(world.placed.values())) == ({}, {}, demand)
    assert withdrawn_admitted_replicas(world) == []
    assert not world.ray.lost
    assert not world.ray.ever_infeasible
    assert world.failed_loops == 0
