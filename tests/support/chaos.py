"""Ray clusters under changing demand and quota, and what must hold for them whatever goes wrong.

Two clusters have Ray's autoscaler and share a pool. Two witnesses are scaled by hand, in pools of their own,
so their right gate is known exactly: every `stir` makes one of them need a new gate, and the other lose one.
"""

import contextlib
import logging
import random
import threading
import time
from collections import Counter

from scalegate.contract import names
from scalegate.contract.fields import annotations
from scalegate.contract.gates import KUEUE_DISAGREES
from scalegate.contract.status import AutoscalerStatus, format_status
from scalegate.experiment.standin import StandIn
from scalegate.kube.client import Client
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.sandbox.reader import is_gated
from scalegate.sandbox.waiting import Unmet
from tests.support.install import chart_rights
from tests.support.proxy import Replica
from tests.support.scene import Group

FOREIGN = "example.com/maintenance"
AUTOSCALED = {"ray-elastic": "elastic", "ray-pod": "pod"}
WITNESSES = {"witness-elastic": "elastic", "witness-pod": "pod"}
MOST_ACTORS = 4
# Gates must be right again sooner than a retry would lift them, which would hide one that is stuck.
BOUND, TIMERS = 90, ["--retry-after=3m", "--idle-grace=1s"]
ENDS_WHEN_IDLE = {
    "annotations": {names.IDLE_SECONDS: "2"},
    "cluster": {"autoscalerOptions": {"idleTimeoutSeconds": 1}},
}


class Tripwire(Client):
    """An autoscaler's client. `on_withdrawal` runs right after a patch that names workers to delete."""

    before_patch = on_withdrawal = None

    def request(self, method, path, body=None, **options):
        if self.before_patch and method == "PATCH":
            self.before_patch(path, body)
        answer = super().request(method, path, body, **options)
        if self.on_withdrawal and method == "PATCH" and "rayclusters" in path and "-worker-" in str(body):
            self.on_withdrawal()
        return answer


class Chaos:
    timers = TIMERS

    def __init__(self, scene, directory, seed):
        self.scene = scene
        self.random = random.Random(seed)
        self.quota = {"reserved": 3, "spot": 4 * MOST_ACTORS} | dict.fromkeys(WITNESSES, 1)
        self.rays, self.clients, self.uids = {}, {}, {}
        self.short = next(iter(WITNESSES))  # the one that asks for more than its quota
        self._directory, self._seed = directory, seed

    def __enter__(self):
        scene = self.scene
        with contextlib.ExitStack() as stack:
            values = {
                "scope": {"namespaces": [scene.namespace]},
                "replicas": 1,
                "leaderElection": {"enabled": False},
                "idleActions": {"enabled": True},
            }
            rights = chart_rights(scene.backend.kubeconfig, self._directory, values, scene.namespace)
            self.installed = stack.enter_context(rights)
            self.controller = Replica(scene, self._directory, self.installed, self._seed)
            self.proxy = self.controller.proxy
            stack.callback(self.controller.close)
            self.controller.start(*self.timers, wait=False)
            ray_log = logging.getLogger("ray.autoscaler")  # several lines for every loop
            stack.callback(ray_log.setLevel, ray_log.level)
            ray_log.setLevel(logging.WARNING)
            scene.queue(self.quota)
            self.create(*AUTOSCALED, *WITNESSES)
            for name in AUTOSCALED:
                client = self.clients[name] = Tripwire(scene.backend.kubeconfig)
                self.rays[name] = stack.enter_context(StandIn(client, scene.namespace, name, interval=0.5))
            self._start_more(stack)
            scene.wait_for(self.controller.is_ready, "the controller")
            self.stir()
            self.settle()
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def _start_more(self, stack):
        """For a subclass with more clusters."""

    def create(self, *clusters):
        scene = self.scene
        for name in clusters:
            groups = [Group("reserved", pool=name)] if name in WITNESSES else []
            mode = (AUTOSCALED | WITNESSES)[name]
            made = scene.apply(scene.ray_cluster(*groups, name=name, mode=mode, **ENDS_WHEN_IDLE))
            self.uids[name] = made["metadata"]["uid"]
        for name in clusters:
            scene.wait_for(
                lambda name=name: scene.cluster(name).get("status", {}).get("state") == "ready", name
            )
            self._mark_as_a_hung_extension_would(name)
            if name in WITNESSES:
                self._add_foreign_gate(name)

    def _mark_as_a_hung_extension_would(self, name):
        """Work has come back since, so ending the cluster would destroy it."""
        record = AutoscalerStatus(
            uid=self.uids[name], expired_at=time.time() - 60, confirmed_at=time.time() - 30
        )
        marks = {names.IDLE_EXPIRED: "true", names.AUTOSCALER: format_status(record)}
        self.scene.patch(RAY_CLUSTER, name, {"metadata": {"annotations": marks}})

    def _add_foreign_gate(self, name):
        """To the group that our gate comes and goes on."""
        path = "/spec/workerGroupSpecs/0/scaleStrategy"
        self.scene.patch(
            RAY_CLUSTER, name, [{"op": "add", "path": path, "value": {"scaleGate": [{"type": FOREIGN}]}}]
        )

    def set_quota(self, pool, amount):
        self.quota[pool] = amount
        self.scene.set_quota(pool, amount)

    def stir_witnesses(self):
        eased, self.short = self.short, next(name for name in WITNESSES if name != self.short)
        self.scene.scale({"reserved": 0}, eased)
        self.set_quota(self.short, self.random.randint(1, 2))
        self.scene.scale({"reserved": 3}, self.short)

    def stir(self):
        self.stir_witnesses()
        self.set_quota("reserved", self.random.randint(0, 6))
        for ray in self.rays.values():
            ray.gcs.set_actors(self.random.randint(0, MOST_ACTORS))

    def restart_autoscaler_in_a_withdrawal(self, name):
        ray, withdrawing = self.rays[name], threading.Event()
        self.set_quota("reserved", 1)
        for each in self.rays.values():
            each.gcs.set_actors(0)
        self.scene.wait_for(lambda: not any(map(self.scene.pods, AUTOSCALED)), "the workers to go")
        self.scene.wait_for(lambda: not self.scene.gates(name), "an open gate")

        def stop():
            ray.clock.stopping.set()
            withdrawing.set()

        self.clients[name].on_withdrawal = stop
        ray.gcs.set_actors(MOST_ACTORS)
        self.scene.wait_for(withdrawing.is_set, "a withdrawal")
        self.clients[name].on_withdrawal = None
        ray.restart()

    def settle(self):
        """Waits until every gate is right, and checks meanwhile that no harm is done."""
        wrong, started = [], time.monotonic()

        def all_right():
            self._assert_no_harm()
            found = [*self._wrong_witnesses()] or [*self._wrong_autoscaled()]
            if found != wrong:
                print(f"after {time.monotonic() - started:.1f} s: {found or 'all is right'}")
            wrong[:] = found
            return not wrong and self.controller.is_ready()

        try:
            self.scene.wait_for(all_right, "every gate to be right", BOUND)
        except Unmet as error:
            log = "\n".join(self.controller.log.splitlines()[-40:])
            error.add_note(f"quota: {self.quota}\n{log}")
            raise

    def _assert_no_harm(self):
        for name, ray in self.rays.items():
            snapshot = ray.gcs.snapshot()
            assert not snapshot.lost, f"{name} lost a running worker"
            assert not snapshot.ever_infeasible, f"{name} called work infeasible"
        clusters = self.scene.client.list(RAY_CLUSTER, self.scene.namespace)
        assert {each["metadata"]["name"]: each["metadata"]["uid"] for each in clusters} == self.uids
        for each in clusters:
            if each["metadata"]["name"] in AUTOSCALED | WITNESSES:
                assert names.IDLE_EXPIRED in annotations(each), "a busy cluster was suspended"
        for name in WITNESSES:
            assert self.scene.scale_gates(name).get("reserved", ()).count(FOREIGN) == 1
        assert "Traceback" not in self.controller.log, self.controller.log

    def _wrong_witnesses(self):
        for name in WITNESSES:
            short = name == self.short
            found = self.scene.allowances(name), names.QUOTA_GATE in self.scene.scale_gates(name)["reserved"]
            # Kueue can admit past the quota around an outage, and a gate counts what is admitted.
            allow = max(self.quota[name], self.scene.admitted(name).get("reserved", 0))
            if found != ({"reserved": allow} if short else {}, short):
                yield f"{name} has {found}"
            elif not short and self.scene.pods(name):
                yield f"{name} still has workers"

    def _wrong_autoscaled(self):
        """Which of the two gets the room is open, but no gate may stand while there is some left."""
        pods = {name: self.scene.pods(name) for name in AUTOSCALED}
        running = {
            name: Counter(pod["metadata"]["labels"]["ray.io/group"] for pod in pods[name]) for name in pods
        }
        room = self.quota["reserved"] - sum(each["reserved"] for each in running.values())
        for name, ray in self.rays.items():
            gates = self.scene.gates(name)
            if ray.snapshot().pending or any(map(is_gated, pods[name])):
                yield f"work waits on {name}"
            if self.scene.scale_gates(name) != dict.fromkeys(gates, (names.QUOTA_GATE,)):
                yield f"the field and the annotation of {name} differ"
            for group, gate in gates.items():
                if gate.reason != KUEUE_DISAGREES and (group == "spot" or room > 0):
                    yield f"{group} of {name} is gated, with room to spare"
