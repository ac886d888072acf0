"""Real Ray under kills and shortages, with a workload that would notice any loss.

The webhook gives the cluster its extension. Each of Kueue's two modes gets half of SCALEGATE_TEST_SOAK,
and about half of that goes into the start and a first round through the features.
"""

import random
import signal
import time

import pytest

from scalegate.contract import names
from scalegate.contract.times import format_time
from scalegate.demo.driver import Driver
from scalegate.kube.kinds import RAY_CLUSTER
from tests.soak.settings import SEED, SOAK
from tests.support.scene import Group
from tests.support.streams import run
from tests.support.webhook import External, label_namespace

pytestmark = [pytest.mark.live_ray, pytest.mark.sandbox_only]

PATIENCE = 180
SEAT = "example.com/seat"  # only reserved pods ask for it, so the ResourceQuota leaves spot alone
SIZE = {"cpu": 1, SEAT: 1}
MOST = 3  # workers with work, since all of them share this machine
FLAGS = ["--unschedulable-after=3s", "--steady-room=2s", "--idle-grace=2s"]
OPTIONS = {"idleTimeoutSeconds": 5, "env": [{"name": "AUTOSCALER_UPDATE_INTERVAL_S", "value": "1"}]}

# Ray retries nothing here, so a task or an actor that is lost with its worker shows in `failures`.
WORKLOAD = """
    import collections, itertools

    @ray.remote(num_cpus=1, max_retries=0)
    def echo(number):
        time.sleep(1)
        return number, os.environ["RAY_NODE_TYPE_NAME"]

    @ray.remote(num_cpus=1, max_restarts=0)
    class Tally:
        count = 0

        def add(self):
            time.sleep(0.2)
            self.count += 1
            return self.count, os.environ["RAY_NODE_TYPE_NAME"]

    numbers, sent, done, tallies, failures = itertools.count(), [], [], [], []
    lanes = {"tasks": [], "actors": []}
    ran_in = collections.Counter()

    class Lane(threading.Thread):
        '''Keeps one CPU in use, with one task after the other or with one actor.'''

        def __init__(self, kind):
            super().__init__(daemon=True)
            self.kind, self.wanted, self.group = kind, True, None
            self.start()

        def run(self):
            try:
                self.send_tasks() if self.kind == "tasks" else self.count()
            except Exception as error:
                failures.append(repr(error))

        def send_tasks(self):
            while self.wanted:
                sent.append(number := next(numbers))
                answer, self.group = ray.get(echo.remote(number))
                done.append(answer)
                ran_in[self.group] += 1

        def count(self):
            tally = Tally.remote()
            for calls in itertools.count(1):
                count, self.group = ray.get(tally.add.remote())
                assert count == calls, f"an actor counted {count} of {calls} calls"
                if not self.wanted:
                    return tallies.append(count), ray.kill(tally)

    def want(**counts):
        for kind, count in counts.items():
            while len(lanes[kind]) > count:
                lanes[kind][-1].wanted = False
                lanes[kind].pop().join()
            lanes[kind] += [Lane(kind) for _ in range(count - len(lanes[kind]))]

    def groups():
        return [lane.group for lane in lanes["tasks"] + lanes["actors"]]
"""


class Soak:
    def __init__(self, scene, controller, driver, seed):
        self.scene, self.controller, self.driver = scene, controller, driver
        self.random = random.Random(seed)

    def limit(self, quota=MOST + 1, nodes=MOST + 1, seats=MOST + 1):
        """Only empty Nodes go, since work that is lost with its machine proves nothing."""
        scene = self.scene
        in_use = sum(bool(pod["spec"].get("nodeName")) for pod in scene.pods(group="reserved"))
        scene.nodes("reserved", max(nodes, in_use), SIZE)
        scene.resource_quota({f"requests.{SEAT}": seats})
        scene.set_quota("reserved", quota)

    def want(self, tasks, actors):
        self.driver.evaluate(f"want(tasks={tasks}, actors={actors})")

    def kill_controller(self):
        self.controller.restart()

    def kill_autoscaler(self):
        scene = self.scene
        starts = scene.autoscaler_log().count("extends the autoscaler")
        scene.backend.signal(scene.namespace, scene.head(), signal.SIGKILL, "autoscaler")
        self.see(lambda: scene.autoscaler_log().count("extends the autoscaler") > starts, "its restart")

    def see(self, condition, what):
        def unharmed():
            assert self.driver.evaluate("failures") == []
            return condition()

        self.scene.wait_for(unharmed, what, PATIENCE)

    def see_work_on(self, *groups):
        self.see(lambda: self.driver.evaluate("groups()") == list(groups), f"work on {groups}")

    def settle(self):
        def is_served():
            asked = {group: count for group, count in self.scene.replicas().items() if count}
            return all(self.driver.evaluate("groups()")) and self.scene.ready() == asked

        self.see(lambda: is_served() and not self.scene.gated(), "all work to run, and no pod to wait")

    def play_each_feature(self):
        self.limit(quota=0)
        self.want(tasks=1, actors=0)
        self.see_work_on("spot")
        self.limit(nodes=1)
        self.see(lambda: self.scene.events("ReturnStarted"), "a move")
        self.kill_autoscaler()
        self.see_work_on("reserved")
        self.see(lambda: self.scene.ready() == {"reserved": 1}, "the old worker to go")
        self.want(tasks=0, actors=2)
        self.see(self.scene.unschedulable, "a stock-out")
        self.kill_controller()
        self.see(lambda: set(self.driver.evaluate("groups()")) == {"reserved", "spot"}, "the fallback")

    def strike(self):
        dice = self.random
        limits = {dice.choice(["quota", "nodes", "seats"]): dice.randint(0, MOST)}
        actors = dice.randint(0, MOST - 1)
        tasks = dice.randint(0, MOST - actors)
        kill = dice.choice([self.kill_controller, self.kill_autoscaler])
        print(f"seed {SEED}: {limits}, {tasks} stream(s) of tasks, {actors} actor(s), {kill.__name__}")
        self.limit(**limits)
        self.want(tasks, actors)
        time.sleep(dice.uniform(0, 4))  # so that the kill finds the cluster at any point of its answer
        kill()


@pytest.mark.timeout(SOAK + 900)
@pytest.mark.parametrize("mode", ["elastic", "pod"])
def test_every_task_ends_and_every_actor_keeps_its_state(scene, tmp_path, mode):
    scene.nodes("reserved", 0)
    scene.queue({"reserved": {"cpu": 0, SEAT: 99}, "spot": 4 * MOST})
    groups = Group("reserved", priority=10, size=SIZE), Group("spot", priority=1)
    # The webhook saves the priorities. And the cluster must not be ended before the driver has connected.
    marks = {names.PRIORITIES: None, names.KEEP_UNTIL: format_time(time.time() + 3600)}
    with External(tmp_path, scene, flags=FLAGS) as controller:
        label_namespace(scene, {names.RETURN_AFTER: "1", names.BORROWING: "last", names.IDLE_SECONDS: "8"})
        options = {"mode": mode, "annotations": marks, "cluster": {"autoscalerOptions": OPTIONS}}
        scene.start(scene.ray_cluster(*groups, real=True, **options), PATIENCE)
        with Driver(scene.backend, scene.namespace, scene.head()) as driver:
            run(driver, WORKLOAD)
            scene.patch(RAY_CLUSTER, "ray", {"metadata": {"annotations": {names.KEEP_UNTIL: None}}})
            soak = Soak(scene, controller, driver, f"{SEED} {mode}")
            soak.play_each_feature()
            soak.settle()
            started = time.monotonic()
            while time.monotonic() - started < SOAK / 4:
                soak.strike()
                soak.settle()
            soak.want(tasks=0, actors=0)
            sent, done, tallies, ran_in, failures = driver.evaluate("sent, done, tallies, ran_in, failures")
            print(f"{len(done)} tasks in {ran_in}; {len(tallies)} actors counted {sum(tallies)} calls")
            assert (sorted(done), failures) == (sorted(sent), [])
            log = scene.autoscaler_log().splitlines()
            assert [line for line in log if "WARNING" in line and "scalegate:" in line] == []
            driver.evaluate("ray.shutdown()")
        scene.wait_for(lambda: not scene.cluster(), "the idle cluster to be ended", PATIENCE)
        assert "Traceback" not in controller.log
