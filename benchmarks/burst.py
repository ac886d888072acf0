"""60 elastic clusters of one cohort are refused at once, on real Kueue and KubeRay."""

import time
from collections import defaultdict

from benchmarks.run import in_parallel
from scalegate.contract import names
from scalegate.contract.fields import annotations, dig
from scalegate.contract.gates import parse_gates
from scalegate.kube.kinds import POD, RAY_CLUSTER
from scalegate.sandbox.history import History
from tests.support.scene import Group

CLUSTERS = 60
FITS, TOO_MANY = 2, 4
GROUPS = ("spot", "reserved")  # one for each side, each with quota of its own
_TIMEOUT = 300


def measure(run):
    clusters = [f"ray{number}" for number in range(run.scaled(CLUSTERS, 3))]
    with run.scene() as scene, run.controller(scene) as controller:
        _set_up(scene, clusters)
        controller.start()
        with (
            History(run.client, POD, scene.namespace) as pods,
            History(run.client, RAY_CLUSTER, scene.namespace) as rays,
        ):
            burst = _Burst(run.client, scene, clusters, pods, rays)
            direct = burst.ask(0, FITS)
            time.sleep(run.scaled(5))  # KubeRay and Kueue finish their statuses
            cpu = controller.metric("process_cpu_seconds_total")
            ours = burst.ask(1, TOO_MANY)
            cpu = controller.metric("process_cpu_seconds_total") - cpu
    scene.wait_for(lambda: not run.client.list(POD, scene.namespace), "the pods to go", _TIMEOUT)
    return {"burst_vs_kueue": ours / direct, "burst_s": ours, "burst_kueue_s": direct, "burst_cpu_s": cpu}


def _set_up(scene, clusters):
    """No queue may borrow, or half of the clusters would get all that they ask for."""

    def queue(name):
        scene.queue(dict.fromkeys(GROUPS, FITS), name, cohort="all", borrowing=dict.fromkeys(GROUPS, 0))

    def ready():
        listed = scene.client.list(RAY_CLUSTER, scene.namespace)
        return [dig(each, "status", "state") for each in listed] == ["ready"] * len(clusters)

    queue(clusters[0])  # it makes the flavors
    in_parallel(queue, clusters[1:])
    groups = [Group(name) for name in GROUPS]
    in_parallel(lambda name: scene.apply(scene.ray_cluster(*groups, name=name, queue=name)), clusters)
    scene.wait_for(lambda: time.sleep(1) or ready(), "the heads", _TIMEOUT)


class _Burst:
    """Plays every cluster's autoscaler. Sixty real ones would leave no CPU for what is measured."""

    def __init__(self, client, scene, clusters, pods, rays):
        self._client, self._scene, self._clusters = client, scene, clusters
        self._pods, self._rays = pods, rays
        self._doomed = set()

    def ask(self, index, replicas):
        """Returns the seconds until the group at `index` runs what fits in every cluster."""
        group, withdrawn, started = GROUPS[index], set(), time.time()
        in_parallel(lambda name: self._scale(name, index, replicas), self._clusters)

        def withdraw(name, allow, pods):
            surplus = list(pods)[allow:]
            self._doomed.update(surplus)
            self._scale(name, index, allow, surplus)
            withdrawn.add(name)

        def running_since():
            pods, running_at = self._pods_of(group)
            due = [
                (name, allow, pods[name])
                for name, allow in self._allowances(group).items()
                if name not in withdrawn and len(pods[name]) == replicas  # Ray ends none that has no pod
            ]
            assert all(allow == FITS for _, allow, _ in due), due
            in_parallel(lambda each: withdraw(*each), due)
            done = all(len(running_at[name]) == FITS for name in self._clusters)
            return done and max(at for each in running_at.values() for at in each.values())

        while not (ended := running_since()):
            assert time.time() < started + _TIMEOUT, self._scene.describe()
            time.sleep(0.1)
        return ended - started

    def _pods_of(self, group):
        """By cluster: the names of its pods, and when each one that was not withdrawn first ran."""
        pods, running_at = defaultdict(set), defaultdict(dict)
        for version in self._pods.versions():
            labels = version.obj["metadata"]["labels"]
            if labels["ray.io/group"] == group:
                pods[labels["ray.io/cluster"]].add(version.name)
                if version.obj["status"]["phase"] == "Running" and version.name not in self._doomed:
                    running_at[labels["ray.io/cluster"]].setdefault(version.name, version.at)
        return pods, running_at

    def _allowances(self, group):
        latest = {each.name: annotations(each.obj).get(names.GATES) for each in self._rays.versions()}
        return {name: gate.allow for name, text in latest.items() if (gate := parse_gates(text).get(group))}

    def _scale(self, name, index, replicas, doomed=()):
        path = f"/spec/workerGroupSpecs/{index}"
        patch = [{"op": "add", "path": f"{path}/replicas", "value": replicas}]
        if doomed:
            patch.append({"op": "add", "path": f"{path}/scaleStrategy/workersToDelete", "value": doomed})
        self._client.patch(RAY_CLUSTER, self._scene.namespace, name, patch)
