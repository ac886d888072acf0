"""The real policy and the real extension together, through a long stock-out on a made-up clock."""

import math

import pytest

from scalegate.contract import names
from scalegate.policy.decide import decide, remember
from scalegate.policy.gates import Step
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from tests.support import objects
from tests.support.rayworld import World, group

WAIT = Timers().unschedulable_after
NO_NODE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/2 nodes"}


class Controller:
    """Takes the place of the world's model. Quota is ample, so Kueue admits everything at once."""

    def __init__(self, world):
        self.world = world
        self.steps = []
        self.restart()

    def restart(self):
        self._memory, self._decided_on, self._wake_at = Memory(), None, 0

    def __call__(self):
        world = self.world
        pods = [pod for name in world.groups for pod in world.pods_of(name)]
        state = (
            world.replicas,
            world.gates,
            [(pod["metadata"]["name"], pod["spec"]["nodeName"]) for pod in pods],
        )
        if state == self._decided_on and world.time() < self._wake_at:
            return
        view = objects.view_of(objects.queue(first=99, spot=99), *self._objects(pods))
        outcome = decide(view, whole_view(view), self._memory, world.time(), Timers())
        self._decided_on, self._wake_at = state, min(outcome.wake_at.values(), default=math.inf)
        (decision,) = outcome.decisions
        if decision.changes:
            world.write_gates(decision.gates)
            remember(self._memory, decision)
            self.steps += [change.step for change in decision.changes]

    def _objects(self, pods):
        world = self.world
        replicas = {name: spec["replicas"] for name, spec in world.groups.items()}
        groups = [
            objects.group(name, n, queue=None if world.elastic else "main") for name, n in replicas.items()
        ]
        yield objects.cluster(*groups, gates=world.gates, annotations={names.PRIORITIES: "first=10,spot=1"})
        if world.elastic:
            yield objects.slices(replicas)
        for pod in pods:
            name, labels = pod["metadata"]["name"], pod["metadata"]["labels"] | {"ray.io/cluster": "ray"}
            status = pod["status"] | {"conditions": [] if pod["spec"]["nodeName"] else [NO_NODE]}
            yield objects.obj("Pod", name, pod["spec"], labels=labels, status=status)
            if not world.elastic:
                pools = {"main": labels["ray.io/group"]}
                yield objects.workload(
                    f"wl-{name}", {"main": 1}, admitted=True, pools=pools, owner=("Pod", name)
                )


@pytest.fixture(params=[True, False], ids=["elastic", "pods"])
def start(request):
    def start(*groups):
        world = World(*groups, elastic=request.param, tick=0.5)
        world.nodes["first"] = 2
        world.actors[-1] = controller = Controller(world)
        return world, controller

    return start


def placed_by_one_loop(world, actors):
    world.gcs.set_actors(actors)
    world.update()
    world.sleep(0.5)
    return world.ray.pending == 0


def test_an_hour_of_it_flaps_nothing_and_delays_no_demand_after_the_first_wait(start):
    world, controller = start(group("first", priority=10), group("spot", priority=1))
    world.gcs.set_actors(4)
    world.run(WAIT - 1, interval=1)
    assert (world.replicas, world.gates) == ({"first": 4}, {})
    world.run(5, interval=1)
    assert world.placed == world.replicas == {"first": 2, "spot": 2}

    waiting = []
    world.actors.append(lambda: waiting.append(world.unscheduled["first"]))
    for actors in range(5, 20):
        assert placed_by_one_loop(world, actors)
        if actors % 5 == 0:
            controller.restart()
        if actors % 7 == 0:
            world.restart()
        world.run(20)
        world.run(220, interval=20)
    assert world.now > 3600
    assert world.placed == {"first": 2, "spot": 17}
    assert [step for step in controller.steps if step not in (Step.PROBING, Step.RENEWED)] == [Step.RAISED]
    # After the two of the first wait, one pod for each retry, and never two at once.
    assert (max(waiting), controller.steps.count(Step.PROBING), len(world.deleted)) == (1, 3, 2 + 3)
    assert not any(pod["spec"]["nodeName"] for pod in world.deleted)

    # Nodes can be had again, but only a pod can show that.
    world.nodes.clear()
    while not world.gates["first"].probe:
        world.run(60, interval=60)
    assert placed_by_one_loop(world, 20)
    world.run(15)
    assert (world.gates, world.replicas) == ({}, {"first": 3, "spot": 18})
    assert placed_by_one_loop(world, 23)
    assert world.placed == {"first": 5, "spot": 18}
    assert (world.ray.lost, world.ray.ever_infeasible, world.failed_loops) == (0, False, 0)


def test_with_no_other_group_the_same_pods_wait_through_every_retry(start):
    world, controller = start(group("first", priority=10), group("spot", priority=1, maxReplicas=0))
    world.gcs.set_actors(4)
    world.run(3000, interval=60)
    assert (world.gates["first"].allow, world.unscheduled, world.deleted) == (2, {"first": 2}, [])
    world.nodes.clear()
    world.run(5)
    assert world.placed == {"first": 4}
    assert [step for step in controller.steps if step is not Step.RENEWED] == [Step.RAISED, Step.CLEARED]
