"""The steps of the story. Each tells only what it has seen happen, and raises if that does not come."""

import time
from collections.abc import Callable, Mapping

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.gates import NO_CAPACITY, Gate, parse_gates
from scalegate.contract.priorities import field_priorities
from scalegate.contract.returns import DRAINING, MOVED, STARTING
from scalegate.contract.status import parse_status
from scalegate.demo.driver import Driver
from scalegate.demo.stage import Stage
from scalegate.kube.kinds import NODE, RAY_CLUSTER
from scalegate.sandbox.builders import Group, Mode
from scalegate.sandbox.history import Version
from scalegate.sandbox.reader import condition, is_gated, is_unschedulable
from scalegate.sandbox.waiting import Unmet

TRAIN, NOTEBOOK = "train", "notebook"
IDLE_SECONDS, IDLE_GRACE, UNSCHEDULABLE_AFTER, STEADY_ROOM = 5, 3, 3, 2

# With the retry far off, only quota can take a gate away, however slow the machine is.
CONTROLLER_FLAGS = ("--retry-after=30m", f"--idle-grace={IDLE_GRACE}s")
STEADY_ROOM_FLAG = f"--steady-room={STEADY_ROOM}s"
STOCK_OUT_FLAG = f"--unschedulable-after={UNSCHEDULABLE_AFTER}s"


def gates_of(version: Version) -> dict[str, Gate]:
    return parse_gates(annotations(version.obj).get(names.GATES))


def _listed(counts: Mapping[str, int]) -> str:
    return " + ".join(f"{count} {group}" for group, count in sorted(counts.items()))


class Story:
    """Call the steps in their order."""

    driver: Driver

    def __init__(self, stage: Stage, mode: Mode = "elastic") -> None:
        self._stage = stage
        self._scene = stage.scene
        self._mode = mode
        self._say = stage.narrator.say
        self._measured = stage.narrator.measured

    def set_up(self) -> None:
        self._stage.narrator.chapter("1. A job wants more workers than its preferred group has quota for")
        self._scene.queue({"reserved": 2, "spot": 8})
        self._say("you", "Give Kueue quota for 2 reserved and 8 spot workers.")
        manifest = self._scene.ray_cluster(name=TRAIN, mode=self._mode, real=True)
        if field_priorities(manifest):  # from Ray 2.56 on, and then `enable` has to save them
            del manifest["metadata"]["annotations"][names.PRIORITIES]
        self._say(
            "you",
            f"Start RayCluster {TRAIN}, which prefers reserved to spot.",
            f"scalegate enable -f {TRAIN}.yaml | kubectl apply -f -",
        )
        self._stage.apply_enabled(manifest)
        self._stage.wait_until_ready(TRAIN)
        self.driver = self._stage.connect(TRAIN)
        self._say("Ray", "The head is up, and a driver is connected.")

    def fall_back(self) -> None:
        refused, gated = self._ask_too_much(4, "Ask for 4 actors. Each needs a worker.", allow=2)
        self._measured("from Kueue's refusal to the gate", gated - refused)
        admitted = self._see_admitted({"reserved": 2, "spot": 2})
        self._measured("from Kueue's refusal to 2 + 2 admitted workers", admitted - refused)
        self._see_answers({"reserved": 2, "spot": 2}, "All 4 actors answer")
        self._measured("from Kueue's refusal to 4 answers, with Ray's start-up", time.time() - refused)
        self._stage.narrator.remark(
            "\nStock Ray would wait an hour for the refused pods before it tried spot."
        )

    def raise_quota(self) -> None:
        self._stage.narrator.chapter("2. Quota comes, and so does the preferred group")
        raised = time.time()
        self._say("you", "Raise the reserved quota from 2 to 4.")
        self._scene.set_quota("reserved", 4)
        self._measured("from more quota to the cleared gate", self._see_cleared(raised) - raised)
        self._ask(1, "Ask for a fifth actor.")
        self._see_answers({"reserved": 3, "spot": 2}, "It lands in reserved")

    def end_idle_cluster(self) -> None:
        self._stage.narrator.chapter("3. A forgotten cluster gives its quota back")
        self._start_notebook()
        self._ask_too_much(1, f"Ask {TRAIN} for a sixth actor.", allow=3)
        self._see_answers({"reserved": 3, "spot": 3}, "It lands in spot")

        opted_in = time.time()
        self._say(
            "you",
            f"Let {NOTEBOOK} be idle for {IDLE_SECONDS} s at most.",
            f"{names.IDLE_SECONDS}: {IDLE_SECONDS}",
        )
        limit = {names.IDLE_SECONDS: str(IDLE_SECONDS)}
        self._scene.patch(RAY_CLUSTER, NOTEBOOK, {"metadata": {"annotations": limit}})
        expired = self._see(
            NOTEBOOK, lambda each: names.IDLE_EXPIRED in annotations(each.obj), "the idle mark", opted_in
        )
        self._say(
            "scalegate",
            f"Finds no driver, job, actor or request in {NOTEBOOK}.",
            f"{names.IDLE_EXPIRED}: true",
            expired.at,
        )
        ended = self._see(NOTEBOOK, lambda each: each.deleted, f"the end of {NOTEBOOK}", opted_in)
        self._say("scalegate", f"Deletes it, as no work came in a grace of {IDLE_GRACE} s.", at=ended.at)
        self._measured(
            "from the idle cluster's end to the cleared gate", self._see_cleared(opted_in) - ended.at
        )
        self._ask(1, f"Ask {TRAIN} for a seventh actor.")
        self._see_answers({"reserved": 4, "spot": 3}, "It lands in reserved")

    def run_out_of_nodes(self) -> None:
        """It cordons the Nodes of the reserved workers, so these must be the demo's own."""

        def is_held(cluster: Version) -> bool:
            return [gate.reason for gate in gates_of(cluster).values()] == [NO_CAPACITY]

        self._stage.narrator.chapter("4. There is quota, but the machines are sold out")
        self._say(
            "you", "Raise the reserved quota to 8, and let its nodes take no more pods.", "kubectl cordon"
        )
        for node in {pod["spec"]["nodeName"] for pod in self._scene.pods(group="reserved")}:
            self._scene.client.patch(NODE, None, node, {"spec": {"unschedulable": True}})
        self._scene.set_quota("reserved", 8)
        asked = time.time()
        self._ask(1, "Ask for an eighth actor.")
        stuck = self._stage.wait_for(
            lambda: self._stage.pods.first(lambda pod: is_unschedulable(pod.obj), since=asked),
            "the scheduler",
        )
        self._say("Kueue", "Admits a reserved worker, for which the scheduler finds no node.", at=stuck.at)
        gated = self._see(TRAIN, is_held, "a gate for the stock-out", asked)
        self._say(
            "scalegate",
            f"Waits {UNSCHEDULABLE_AFTER} s for a node, then gates reserved.",
            f"reason: {NO_CAPACITY}; by default it waits 2 minutes",
            gated.at,
        )
        self._measured(
            f"from the pod without a node to the gate, with a wait of {UNSCHEDULABLE_AFTER} s",
            gated.at - stuck.at,
        )
        self._see_answers({"reserved": 4, "spot": 4}, "It lands in spot")

    def move_back(self) -> None:
        """It adds a Node, so the reserved pool must be the demo's own."""

        def see(state: str, words: str) -> float:
            def has_move(cluster: Version) -> bool:
                record = parse_status(annotations(cluster.obj).get(names.AUTOSCALER, "{}"))
                return any(move.state == state for move in record.returns.moves)

            at = self._see(TRAIN, has_move, f"a worker that is {state}", began).at
            self._say("scalegate", words, at=at)
            return at

        self._stage.narrator.chapter("5. Machines come back, and so does the work")
        self._say("you", "End the eighth actor, and run tasks with no retries on its spot worker.")
        self.driver.swap_newest_actor_for_tasks()
        self._stage.wait_for(self.driver.tasks, "the first task")
        began = time.time()
        self._say("you", "Add a reserved node, and let workers move back.", f"{names.RETURN_AFTER}: 0")
        self._scene.patch(RAY_CLUSTER, TRAIN, {"metadata": {"annotations": {names.RETURN_AFTER: "0"}}})
        self._scene.nodes("reserved", 2, size=8)
        started = see(STARTING, "Starts a replacement in reserved. The 3 spot workers with actors stay.")
        see(DRAINING, "Drains the spot worker, now that Ray runs on the replacement.")
        moved = see(MOVED, "Deletes its pod, as its last task has ended.")
        self._measured("from the start of a replacement to the end of the old worker", moved - started)
        self._stage.wait_for(lambda: self.driver.tasks()[-1] != "spot", "a task in reserved")
        if failed := set(tasks := self.driver.tasks()) - {"reserved", "spot"}:
            raise Unmet(f"a task failed: {failed.pop()}")
        self._see_answers(
            {"reserved": 4, "spot": 3}, f"None of {len(tasks)} tasks failed, and every actor answers"
        )

    def _start_notebook(self) -> None:
        self._say("you", f"Start RayCluster {NOTEBOOK} with 1 reserved worker.")
        often = [{"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}]
        manifest = self._scene.ray_cluster(
            Group("reserved", replicas=1, min=1),
            name=NOTEBOOK,
            mode=self._mode,
            real=True,
            cluster={"autoscalerOptions": {"idleTimeoutSeconds": 1, "env": often}},
        )
        self._stage.apply_enabled(manifest)
        self._stage.wait_until_ready(NOTEBOOK)
        self._stage.wait_for(lambda: self._scene.reservation().get("reserved") == 4, "a full quota")
        self._say("Kueue", "Admits it. All of the reserved quota is now in use.")

    def _ask(self, actors: int, words: str) -> None:
        self._say("you", words)
        self.driver.add_actors(actors)

    def _ask_too_much(self, actors: int, words: str, allow: int) -> tuple[float, float]:
        """Returns the times of the refusal and of the gate."""

        def is_refused(workload: Version) -> bool:
            return condition(workload.obj, "QuotaReserved").get("status") == "False"

        def is_held(cluster: Version) -> bool:
            return {group: gate.allow for group, gate in gates_of(cluster).items()} == {"reserved": allow}

        asked = time.time()
        self._ask(actors, words)
        refused = self._stage.wait_for(
            lambda: self._stage.workloads.first(is_refused, since=asked), "Ray to ask Kueue for workers"
        )
        self._say("Kueue", "Refuses: there is too little reserved quota.", at=refused.at)
        gated = self._see(TRAIN, is_held, f"a gate that allows {allow} reserved workers", asked)
        self._say(
            "scalegate",
            f"Gates reserved, with an allowance of {allow} workers.",
            f"scaleGate: {names.QUOTA_GATE}",
            gated.at,
        )
        return refused.at, gated.at

    def _see(self, cluster: str, test: Callable[[Version], object], what: str, since: float) -> Version:
        return self._stage.wait_for(lambda: self._stage.clusters.first(test, cluster, since), what)

    def _see_admitted(self, workers: Mapping[str, int]) -> float:
        def moment() -> float | None:
            admitted: dict[str, str] = {}
            for pod in self._stage.pods.versions():
                labels = pod.obj["metadata"]["labels"]
                if pod.deleted or "deletionTimestamp" in pod.obj["metadata"]:
                    admitted.pop(pod.name, None)
                elif labels.get("ray.io/node-type") == "worker" and not is_gated(pod.obj):
                    admitted[pod.name] = labels["ray.io/group"]
                    if all([*admitted.values()].count(group) == n for group, n in workers.items()):
                        return pod.at
            return None

        def has_moved(cluster: Version) -> bool:
            groups = cluster.obj["spec"]["workerGroupSpecs"]
            return {group["groupName"]: group["replicas"] for group in groups} == workers

        moved = self._see(TRAIN, has_moved, "the autoscaler to fall back", 0)
        self._say("scalegate", "Withdraws the 2 that cannot fit, and asks for 2 in spot.", at=moved.at)
        at = self._stage.wait_for(moment, f"Kueue to admit {_listed(workers)} workers")
        self._say("Kueue", f"Admits {_listed(workers)} workers.", at=at)
        return at

    def _see_answers(self, actors: Mapping[str, int], words: str) -> None:
        def complete() -> dict[str, int] | None:
            answers = self.driver.answers()
            return answers if sum(answers.values()) >= sum(actors.values()) else None

        answers = self._stage.wait_for(complete, "every actor to answer")
        if answers != actors:
            raise Unmet(f"the actors should run on {_listed(actors)} workers, not {_listed(answers)}")
        self._say("Ray", f"{words}: {_listed(answers)}.")

    def _see_cleared(self, since: float) -> float:
        cleared = self._see(TRAIN, lambda each: not gates_of(each), "the gate to clear", since)
        self._say("scalegate", f"Sees room in reserved, and clears the gate of {TRAIN}.", at=cleared.at)
        return cleared.at
