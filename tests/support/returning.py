"""A `World` whose controller is the real policy, with a worker or more on the fallback group."""

import math

from scalegate.contract import names
from scalegate.contract.status import parse_status
from scalegate.policy.decide import decide, remember
from scalegate.policy.memory import Memory, Timers
from scalegate.policy.scope import whole_view
from tests.support import objects
from tests.support.rayworld import World, group

STEADY = Timers().steady_room
NO_NODE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "0/2 nodes"}
COHORT = {"cohortName": "all"}


class Controller:
    """`nominal` is the queue's own quota where the world's includes a loan. `others` are more objects."""

    def __init__(self, world):
        self.world = world
        self.nominal, self.queue_spec, self.others = {}, {}, []
        self.restart()

    def restart(self):
        self._memory, self._decided_on, self._wake_at = Memory(), None, 0

    def __call__(self):
        world = self.world
        pods = [pod for name in world.groups for pod in world.pods_of(name)]
        state = repr((world.cluster["metadata"], world.quota, world.charged, self.nominal, pods, self.others))
        if state == self._decided_on and world.time() < self._wake_at:
            return
        view = objects.view_of(*self._objects(pods))
        outcome = decide(view, whole_view(view), self._memory, world.time(), Timers())
        self._decided_on, self._wake_at = state, min(outcome.wake_at.values(), default=math.inf)
        (decision,) = outcome.decisions
        if decision.changes:
            world.write_gates(decision.gates)
        for key, value in decision.marks.items():
            world.annotate(key, value)
        remember(self._memory, decision)

    def _objects(self, pods):
        world = self.world
        yield objects.queue(
            spec=self.queue_spec, **(dict.fromkeys(world.groups, 99) | world.quota | self.nominal)
        )
        yield from self.others
        groups = [
            objects.group(
                name, each["replicas"], hosts=each["numOfHosts"], queue=None if world.elastic else "main"
            )
            | {key: each[key] for key in ("minReplicas", "maxReplicas")}
            for name, each in world.groups.items()
        ]
        yield objects.cluster(*groups, annotations=world.cluster["metadata"]["annotations"])
        if world.elastic:
            held = {name: world.charged[name] for name in world.groups}
            asked = {name: each["replicas"] * each["numOfHosts"] for name, each in world.groups.items()}
            fits = all(
                count <= max(world.quota.get(name, count), held[name]) for name, count in asked.items()
            )
            yield objects.slices(
                held, None if asked == held else asked, verdict=None if fits else objects.NO_ROOM
            )
        for pod in pods:
            name, labels = pod["metadata"]["name"], pod["metadata"]["labels"] | {"ray.io/cluster": "ray"}
            admitted = not pod["spec"]["schedulingGates"]
            status = pod["status"] | {
                "conditions": [NO_NODE] if admitted and not pod["spec"]["nodeName"] else []
            }
            yield objects.obj("Pod", name, pod["spec"], labels=labels, status=status)
            if not world.elastic:
                how = {
                    "admitted": admitted,
                    "pools": {"main": labels["ray.io/group"]},
                    "owner": ("Pod", name),
                }
                yield objects.workload(f"wl-{name}", {"main": 1}, **how)


class ReturningWorld(World):
    """`fewest` is the lowest number of nodes that took tasks at any tick since it was last set."""

    def __init__(self, *groups, settings=None, quota=None, **options):
        groups = groups or (group("first"), group("spot"))
        super().__init__(*groups, quota={"first": 0} if quota is None else quota, tick=0.25, **options)
        self.cluster["metadata"]["uid"] = "ray"
        ranked = ",".join(f"{each['groupName']}={-rank}" for rank, each in enumerate(groups, -len(groups)))
        settings = {names.RETURN_AFTER: "0"} if settings is None else settings
        for key, value in {names.PRIORITIES: ranked, **settings}.items():
            self.annotate(key, value)
        self.policy = self.actors[-1] = Controller(self)
        self.actors.append(self._watch)
        self.fewest = math.inf
        self.most_pods = 0
        self.has_moved = False  # or begun to

    def _watch(self):
        self.sync()
        workers = [node for node in self.gcs._alive() if node.group in self.groups]
        self.fewest = min(self.fewest, sum(node.draining_since is None for node in workers))
        self.most_pods = max(self.most_pods, len(self.pods) - 1)
        self.has_moved |= '"moves"' in self.cluster["metadata"]["annotations"].get(names.AUTOSCALER, "")

    def fall_back(self, tasks=1, **options):
        self.gcs.set_tasks(tasks, **options)
        self.settle()

    def settle(self):
        self.run(20)
        assert self.ray.pending == 0
        self.fewest, self.most_pods = math.inf, 0
        self.deleted.clear()

    def until(self, condition, seconds=120):
        """Stops between two loops."""
        end = self.now + seconds
        while True:
            self.update()
            if condition():
                return
            assert self.now < end, (self.status, self.replicas, self.gates, self.cluster["metadata"])
            self.loop.wait(5)

    @property
    def status(self):
        return parse_status(self.cluster["metadata"]["annotations"].get(names.AUTOSCALER, "{}"))

    @property
    def moves(self):
        return [move.state for move in self.status.returns.moves]

    @property
    def waiting(self):
        return [(each.state, each.detail) for each in self.status.returns.waiting]

    def assert_at_rest(self, **workers):
        """With these pods, all of them running Ray, and no other pod or quota."""
        pods = {name: len(self.pods_of(name)) for name in self.groups if self.pods_of(name)}
        asked = {name: count * self.groups[name]["numOfHosts"] for name, count in self.replicas.items()}
        assert pods == asked == self.ray.nodes == +self.charged == workers, (pods, asked, self.status)
        assert (self.ray.lost, self.ray.pending, self.ray.ever_infeasible) == (0, 0, False)
        assert (self.failed_loops, self.loop.fallback) == (0, "active")
