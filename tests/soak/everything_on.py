"""`Chaos` with two more clusters, which use every feature that moves work between groups.

Each prefers a group whose quota, loan, nodes and ResourceQuota change at every `stir`, and falls back to a
group with plenty of all. Their work is tasks, so their workers can move back.
"""

import time

from scalegate.autoscaler.pods import is_fenced
from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.gates import KUEUE_DISAGREES
from scalegate.contract.returns import UNDER_WAY
from scalegate.contract.status import parse_status
from scalegate.experiment.standin import StandIn
from scalegate.experiment.standin_gcs import Bundle
from scalegate.kube.kinds import POD
from tests.support.chaos import MOST_ACTORS, TIMERS, Chaos
from tests.support.scene import Group

MOVERS = {"mover-elastic": "elastic", "mover-pod": "pod"}
ONLY_FIRST = Bundle(labels={"group": "first"})
PATIENCE = 180  # a move that is given up is tried again after a minute
LOW, OURS, HIGH = 1, 100, 1000


class Mover:
    """One such cluster. Its pool, its queue and the resource that its ResourceQuota counts bear its name."""

    def __init__(self, scene, name):
        self.scene, self.name = scene, name
        self._seat = f"example.com/{name}"
        self._size = {"cpu": 1, self._seat: 1}
        self.limits = {}
        scene.nodes(name, 0)
        quotas = {name: {"cpu": 0, self._seat: 99}, "spot": 4 * MOST_ACTORS}
        scene.queue(quotas, name, cohort=name, preemption={"withinClusterQueue": "LowerPriority"})
        scene.queue({name: 0}, f"{name}-lender", cohort=name)
        first = Group("first", priority=10, pool=name, size=self._size, spec={"labels": ONLY_FIRST.labels})
        manifest = scene.ray_cluster(
            first,
            Group("spot", priority=1),
            name=name,
            mode=MOVERS[name],
            queue=name,
            priority_class=scene.priority_class(OURS),
            annotations={names.RETURN_AFTER: "0", names.BORROWING: "last"},
            cluster={"autoscalerOptions": {"idleTimeoutSeconds": 1}},
        )
        scene.start(manifest)
        self.start_ray()

    def start_ray(self):
        self.ray = StandIn(self.scene.client, self.scene.namespace, self.name, interval=0.5)
        self.ray.start()

    def limit(self, *, quota, loan, nodes, seats):
        """Only empty Nodes go, since work that is lost with its machine proves nothing."""
        scene = self.scene
        in_use = sum(bool(pod["spec"].get("nodeName")) for pod in scene.pods(self.name, "first"))
        nodes = len(scene.nodes(self.name, max(nodes, in_use), self._size))
        scene.resource_quota({f"requests.{self._seat}": seats}, self.name)
        scene.set_quota(self.name, quota, self.name)
        scene.set_quota(self.name, loan, f"{self.name}-lender")
        self.limits = {"quota": quota + loan, "nodes": nodes, "seats": seats}

    def start_afresh(self, quota):
        """With no worker, and nothing but that quota in the way of two."""
        self.ray.gcs.set_tasks(0)
        self.scene.wait_for(lambda: not self.scene.pods(self.name), "the workers to go")
        self.limit(quota=quota, loan=0, nodes=0, seats=2)
        self.limit(quota=quota, loan=0, nodes=2, seats=2)
        self.see(lambda: not self.moves(), "no move")
        self.ray.restart()  # it pauses moves after one that was given up

    def see_work_on(self, **placed):
        self.see(lambda: self.ray.snapshot().placed == placed, f"work on {placed}")

    def see(self, condition, what):
        """Prints what happens meanwhile, which is what a failure needs."""
        started, said = time.monotonic(), [None]

        def narrated():
            returns = self._returns()
            gates = {name: (gate.allow, gate.reasons) for name, gate in self.scene.gates(self.name).items()}
            state = gates, [(each.state, each.detail) for each in (*returns.moves, *returns.waiting)]
            if state != said[-1]:
                said.append(state)
                print(f"after {time.monotonic() - started:.1f} s of waiting for {what}: {state}")
            return condition()

        self.scene.wait_for(narrated, f"{what} in {self.name}", PATIENCE)

    def _returns(self):
        return parse_status(annotations(self.scene.cluster(self.name)).get(names.AUTOSCALER, "{}")).returns

    def moves(self):
        return [move.state for move in self._returns().moves if move.state in UNDER_WAY]

    def assert_no_harm(self):
        snapshot = self.ray.gcs.snapshot()
        assert not snapshot.lost, f"{self.name} lost a running worker"
        assert not snapshot.ever_infeasible, f"{self.name} called work infeasible"

    def whats_wrong(self):
        scene, name = self.scene, self.name
        snapshot = self.ray.snapshot()
        if snapshot.pending:
            yield f"work waits on {name}"
        asked = {group: count for group, count in scene.replicas(name).items() if count}
        if not asked == scene.admitted(name) == snapshot.placed or scene.gated(name):
            yield f"{name} asks for {asked}, and has work on {snapshot.placed}"
        if any(map(is_fenced, scene.pods(name))):
            yield f"{name} has a withdrawn pod"
        if moves := self.moves():
            yield f"{name} has moves: {moves}"
        for group, gate in scene.gates(name).items():
            if gate.reason != KUEUE_DISAGREES and (group == "spot" or gate.allow < min(self.limits.values())):
                yield f"{group} of {name} is gated at {gate.allow} for {gate.reasons}, under {self.limits}"


class EverythingOn(Chaos):
    timers = (*TIMERS, "--unschedulable-after=3s", "--steady-room=2s")

    def _start_more(self, stack):
        self.movers = []
        stack.callback(lambda: [each.ray.stop() for each in self.movers])
        for name in MOVERS:
            self.movers.append(Mover(self.scene, name))
            self.uids[name] = self.scene.cluster(name)["metadata"]["uid"]

    def stir(self):
        def some():
            return self.random.randint(0, MOST_ACTORS)

        for each in self.movers:
            each.limit(quota=some(), loan=self.random.randint(0, 1), nodes=some(), seats=some() + 1)
            each.ray.gcs.set_tasks(some())
        super().stir()

    def _assert_no_harm(self):
        for each in self.movers:
            each.assert_no_harm()
        super()._assert_no_harm()

    def _wrong_autoscaled(self):
        yield from super()._wrong_autoscaled()
        for each in self.movers:
            yield from each.whats_wrong()


def moves_back(chaos):
    """The autoscaler restarts during the first move."""
    mover = chaos.random.choice(chaos.movers)
    mover.start_afresh(quota=0)
    mover.ray.gcs.set_tasks(2)
    mover.see_work_on(spot=2)
    mover.limit(quota=2, loan=0, nodes=2, seats=2)
    mover.see(mover.moves, "a move")
    mover.ray.restart()
    mover.see_work_on(first=2)


def preempts(chaos):
    """No gate may keep a cluster from the quota that Kueue would take back for it."""
    scene, mover = chaos.scene, chaos.random.choice(chaos.movers)
    mover.start_afresh(quota=2)
    scene.neighbour(mover.name, 2, name="victim", queue=mover.name, priority=LOW)
    mover.ray.gcs.set_actors(2, ONLY_FIRST)
    mover.see_work_on(first=2)
    scene.wait_for(lambda: not scene.get(POD, "victim"), "the victim to go")
    mover.ray.gcs.set_actors(0)


def is_preempted(chaos):
    """Its workers are idle, since Kueue would end their work. An elastic cluster loses its head too."""
    scene, mover = chaos.scene, chaos.random.choice(chaos.movers)
    mover.start_afresh(quota=2)
    mover.ray.gcs.request_resources([ONLY_FIRST] * 2)
    scene.wait_for(lambda: scene.ready(mover.name) == {"first": 2}, "two workers")
    scene.neighbour(mover.name, 2, name="preemptor", queue=mover.name, priority=HIGH)
    scene.wait_for(lambda: scene.allowances(mover.name).get("first") == 0, "the gate")
    if MOVERS[mover.name] == "elastic":
        scene.wait_for(lambda: not scene.pods(mover.name, role=None), "the cluster's pods to go")
        mover.ray.stop()
        mover.assert_no_harm()
        mover.start_ray()
    mover.ray.gcs.request_resources([])
    scene.delete(POD, "preemptor")
    scene.wait_for(lambda: not scene.get(POD, "preemptor"), "the preemptor to go")
    scene.head(mover.name)


FEATURES = [moves_back, preempts, is_preempted]
