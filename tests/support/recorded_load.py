"""A seeded load for a live cluster: two teams in a cohort, whose work competes for reserved quota."""

import contextlib
import random
import sched
import time

from scalegate.contract import names
from scalegate.experiment.standin import StandIn
from scalegate.kube.kinds import POD, RAY_CLUSTER, RAY_JOB
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.shipping import bundle
from scalegate.sandbox import names as sandbox
from scalegate.sandbox.reader import is_starting
from tests.support.recorder import batch_job
from tests.support.scene import Group

SCALE_DOWN = {"autoscalerOptions": {"idleTimeoutSeconds": 20}}
# The pods of stand-ins would be ready at once, so the load holds each for about as long as Ray's take.
SLOW_GROUPS = (
    Group("reserved", priority=10, pods=sandbox.PENDING),
    Group("spot", priority=1, pods=sandbox.PENDING),
)
SLOW_HEAD = SCALE_DOWN | {
    "headGroupSpec": {"template": {"metadata": {"annotations": {sandbox.PODS: sandbox.PENDING}}}}
}
START_SECONDS = 5, 15


class RecordedLoad(contextlib.ExitStack):
    """A context manager. One cluster runs live Ray; the others run Ray's autoscaler on a stand-in."""

    def __init__(self, stage, seed):
        super().__init__()
        self._stage, self._scene = stage, stage.scene
        self._random = random.Random(seed)
        self._start_times = random.Random(seed)  # apart, since the order of pods is not seeded
        self._timetable = sched.scheduler(time.monotonic, time.sleep)
        self._stand_ins = {}
        self._starting = set()
        self._driver = None

    def set_up(self):
        """What exists before the recording begins."""
        scene = self._scene
        scene.queue({"reserved": 4, "spot": 20}, "a", cohort="lab", borrowing={"reserved": 1})
        scene.queue({"reserved": 3, "spot": 20}, "b", cohort="lab", borrowing={"reserved": 1})
        scene.apply(bundle.config_map())
        scene.apply(enable(scene.ray_cluster(name="live", queue="a", real=True, cluster=SCALE_DOWN)))
        self._start("tasks", queue="a", annotations={names.RETURN_AFTER: "20"})
        self._finish_starting(
            scene.wait_for(lambda: scene.pods("tasks", role="head"), "a head")[0]["metadata"]["name"]
        )
        self._driver = self._stage.connect("live")

    def at(self, seconds, action, *args, **options):
        self._timetable.enter(seconds, 0, action, args, options)

    def play(self, seconds):
        """All work comes after the recording has begun, and some is still running at its end."""
        begin = 0.03 * seconds
        self._vary(begin, seconds, range(4), self._set_live_actors)
        self._vary(begin, seconds, range(6, 11), lambda count: self._stand_ins["tasks"].gcs.set_tasks(count))
        self.at(0.1 * seconds, self._start, "pods", queue="b", mode="pod")
        self._vary(
            0.12 * seconds,
            0.8 * seconds,
            range(2, 11),
            lambda count: self._stand_ins["pods"].gcs.set_actors(count),
        )
        self.at(0.85 * seconds, self._delete, RAY_CLUSTER, "pods")
        for number, submitted in enumerate((0.2 * seconds, 0.6 * seconds)):
            self.at(submitted, self._start_job, f"job-{number}", self._random.randint(2, 3))
            self.at(submitted + self._random.uniform(90, 150), self._delete, RAY_JOB, f"job-{number}")
        for number in range(6):
            pool, queue = self._random.choice(["reserved", "reserved", "spot"]), self._random.choice("ab")
            count, duration = self._random.randint(1, 2), self._random.randint(30, 90)
            job = batch_job(self._scene, f"batch-{number}", pool, 1, count, queue, duration)
            self.at(self._random.uniform(0, 0.8 * seconds), self._scene.apply, job)
        self.at(0.5 * seconds, self._scene.set_quota, "reserved", 8, "a")
        for tick in range(int(seconds) + 1):
            self.at(tick, self._let_pods_start)
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline:
            time.sleep(min(1, self._timetable.run(blocking=False) or 0.1))

    def _vary(self, begin, end, counts, set_count):
        count = 0
        while begin < end:
            count = self._random.choice([each for each in counts if each != count])
            self.at(begin, set_count, count)
            begin += self._random.uniform(50, 110)

    def _set_live_actors(self, count):
        self._driver.evaluate(
            f"[ray.kill(actors.pop()[0]) for _ in range(len(actors) - {count})], add({count} - len(actors))"
        )

    def _start(self, name, **options):
        self._scene.apply(
            enable(self._scene.ray_cluster(*SLOW_GROUPS, name=name, cluster=SLOW_HEAD, **options))
        )
        self._stand_in(name, name)

    def _start_job(self, name, actors):
        """It waits for a submission that never comes, so KubeRay asks no dashboard about it."""
        spec = {"submissionMode": "InteractiveMode", "entrypoint": None}
        job = self._scene.ray_job(*SLOW_GROUPS, name=name, queue="b", cluster=SLOW_HEAD, spec=spec)
        self._scene.apply(enable(job))

        def begin():
            cluster = self._scene.get(RAY_JOB, name).get("status", {}).get("rayClusterName")
            if cluster and self._scene.cluster(cluster):
                self._stand_in(name, cluster).gcs.set_actors(actors)
            else:
                self.at(1, begin)

        begin()

    def _stand_in(self, name, cluster):
        self._stand_ins[name] = self.enter_context(
            StandIn(self._scene.client, self._scene.namespace, cluster)
        )
        return self._stand_ins[name]

    def _delete(self, kind, name):
        self._stand_ins[name].stop()
        self._scene.delete(kind, name)

    def _let_pods_start(self):
        for name, pod in {each.name: each.obj for each in self._stage.pods.versions()}.items():
            held = pod["metadata"]["annotations"].get(sandbox.PODS) == sandbox.PENDING
            if held and is_starting(pod) and name not in self._starting:
                self._starting.add(name)
                self.at(self._start_times.uniform(*START_SECONDS), self._finish_starting, name)

    def _finish_starting(self, pod):
        if self._scene.get(POD, pod):
            self._scene.patch(POD, pod, {"metadata": {"annotations": {sandbox.PODS: sandbox.MARK}}})
