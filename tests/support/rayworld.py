"""Ray's real autoscaler and the extension, on a Kubernetes in memory and a clock that only sleeping moves.

    world = World(group("reserved", priority=10), group("spot"), quota={"reserved": 2})
    world.gcs.set_actors(4)
    world.run(10)
    assert world.placed == {"reserved": 2, "spot": 2}

Every TICK the callables in `world.actors` run in order: small models of KubeRay, Kueue, the scheduler, the
kubelet and the controller. A test removes one to stop it, or puts in its own.
"""

import copy
import itertools
import json
import math
from collections import Counter
from types import SimpleNamespace

import jsonpatch

from scalegate.autoscaler.api import JSON_PATCH, MERGE_PATCH
from scalegate.autoscaler.pods import ELASTIC_GATE, desired_pods
from scalegate.contract import names
from scalegate.contract.gates import QUOTA_EXCEEDED, Gate, format_gates, parse_gates
from scalegate.experiment.standin_gcs import HEAD, Gcs
from scalegate.experiment.standin_loop import Loop

NAME = "ray"
TICK = 0.05
INTERVAL = 5.0
EPOCH = 1_800_000_000.0
POD_GATE = "kueue.x-k8s.io/admission"
REPLICA = "ray.io/worker-group-replica-name"
IMAGE = "ray"


def group(name, *, cpus=1, gpus=0, **fields):
    limits = {"cpu": str(cpus)} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    template = {"spec": {"containers": [{"name": "ray", "resources": {"limits": limits}}]}}
    counts = {"replicas": 0, "minReplicas": 0, "maxReplicas": 50, "numOfHosts": 1}
    return {"groupName": name, "template": template, "scaleStrategy": {}, **counts, **fields}


class HttpError(Exception):
    def __init__(self, status):
        super().__init__(f"HTTP {status}")
        self.response = SimpleNamespace(status_code=status)


def _applied(obj, operations):
    try:
        return jsonpatch.apply_patch(obj, operations)
    except (jsonpatch.JsonPatchException, jsonpatch.JsonPointerException):
        raise HttpError(422) from None


def _can_start(spec):
    """A deadline of a second ends a pod during its init container."""
    return spec["containers"][0]["image"] == IMAGE and "activeDeadlineSeconds" not in spec


class World:
    """`quota` counts pods by group, and other groups have no limit. `shape` is that of `scaleGate`.

    `nodes` and `resource_quota` limit in the same way the pods that get a node, and those that get made.
    """

    def __init__(
        self, *groups, quota=None, elastic=True, shape="objects", options=None, tick=TICK, **loop_options
    ):
        self.cluster = {
            "metadata": {
                "name": NAME,
                "namespace": "team",
                "uid": "u",
                "resourceVersion": "1",
                "annotations": {ELASTIC_GATE: "true"} if elastic else {},
            },
            "spec": {
                "headGroupSpec": group(HEAD, cpus=0),
                "workerGroupSpecs": copy.deepcopy(list(groups)),
                "autoscalerOptions": options or {},
            },
        }
        self.quota = dict(quota or {})
        self.nodes, self.resource_quota = {}, {}
        self.stops_at_refused_pod = False  # as KubeRay 1.7 does, leaving all later groups as they are
        self.elastic = elastic
        self.shape = shape
        self.pods = {}
        self.charged = Counter()  # pods by group that Kueue has admitted
        self.deleted = []  # pods, as they were at their end
        self.requests = []  # (method, path) of the autoscaler
        self.before_patch = lambda payload: None  # may change the world, or raise HttpError
        self.before_pod_patch = lambda payload: None  # likewise
        self.actors = [self.kuberay, self.kueue, self.scheduler, self.kubelet, self.controller]
        self.now = 0.0
        self.loops = self.failed_loops = 0
        self.gcs = Gcs(self)
        self._serial = itertools.count()
        self._tick, self._ticks = tick, 0
        self._loop_options = loop_options
        self._add_pod(HEAD, "", [])
        self.kuberay()
        self.scheduler()
        self.kubelet()
        self.restart()

    # Driving it

    def restart(self, **loop_options):
        self._loop_options |= loop_options
        self.loop = Loop(NAME, "team", self, self.gcs, self, **self._loop_options)

    def sync(self):
        """Ray starts on every Running pod. `Gcs` would leave out those that it finds in workersToDelete."""
        groups = [each | {"scaleStrategy": {}} for each in self.groups.values()]
        self.gcs.sync({"spec": self.cluster["spec"] | {"workerGroupSpecs": groups}}, self.pods.values())

    def update(self):
        self.sync()
        self.loops += 1
        self.failed_loops += not self.loop.update()

    def run(self, seconds, interval=INTERVAL):
        """Whole loops, until at least this much time has passed."""
        end = self.now + seconds
        while self.now < end - 1e-6:
            self.update()
            self.loop.wait(interval)

    def gate(self, name, allow, *, reason=QUOTA_EXCEEDED, retry_in=60, **more):
        record = Gate(allow, reason, self.time(), self.time() + retry_in, **more)
        self.write_gates(self.gates | {name: record})

    def write_gates(self, gates):
        """Our annotation and our entries in the field, as the controller writes them."""
        self.annotate(names.GATES, format_gates(gates))
        for name in self.groups:
            self.set_field(name, names.QUOTA_GATE, name in gates and gates[name].is_kueues)

    def set_field(self, name, gate, present=True):
        if self.shape:
            entry = {"type": gate} if self.shape == "objects" else gate
            strategy = self.groups[name].setdefault("scaleStrategy", {})
            others = [each for each in strategy.pop("scaleGate", []) if each != entry]
            if entries := others + [entry] * present:
                strategy["scaleGate"] = entries
            self._changed()

    def refuse_fences(self):
        """As an admission policy can, or a Role of the user's own."""

        def forbidden(payload):
            raise HttpError(403)

        self.before_pod_patch = forbidden

    def annotate(self, key, value):
        annotations = self.cluster["metadata"]["annotations"]
        annotations.pop(key, None)
        annotations.update({} if value is None else {key: value})
        self._changed()

    # Looking at it

    @property
    def groups(self):
        return {each["groupName"]: each for each in self.cluster["spec"]["workerGroupSpecs"]}

    @property
    def gates(self):
        return parse_gates(self.cluster["metadata"]["annotations"].get(names.GATES))

    @property
    def replicas(self):
        return {name: each["replicas"] for name, each in self.groups.items() if each["replicas"]}

    @property
    def held(self):
        return {name: count for name in self.groups if (count := len(self.pods_of(name, held=True)))}

    @property
    def unscheduled(self):
        pods = [pod for pod in self.pods.values() if not pod["spec"]["schedulingGates"]]
        return Counter(
            pod["metadata"]["labels"]["ray.io/group"] for pod in pods if not pod["spec"]["nodeName"]
        )

    @property
    def ray(self):
        self.sync()
        return self.gcs.snapshot()

    @property
    def placed(self):
        return self.ray.placed

    @property
    def patches(self):
        """How many the RayCluster has got."""
        return self.requests.count(("PATCH", f"rayclusters/{NAME}"))

    def pods_of(self, name, held=None):
        pods = [pod for pod in self.pods.values() if pod["metadata"]["labels"]["ray.io/group"] == name]
        return [pod for pod in pods if held in (None, bool(pod["spec"]["schedulingGates"]))]

    # The clock

    def time(self):
        return EPOCH + self.now

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        end = self.now + seconds
        while (self._ticks + 1) * self._tick <= end + 1e-9:
            self._ticks += 1
            self.now = self._ticks * self._tick
            for actor in list(self.actors):
                actor()
        self.now = end

    # The API server

    def get(self, path):
        self.requests.append(("GET", path))
        if path.startswith("pods?"):
            found = {"metadata": {"resourceVersion": "1"}, "items": [*map(self._served, self.pods)]}
        else:
            found = self._served(path.removeprefix("pods/")) if path.startswith("pods/") else self.cluster
        return json.loads(json.dumps(found))

    def _served(self, name):
        if name not in self.pods:
            raise HttpError(404)
        pod = self.pods[name]
        version = hash(repr((pod["spec"], pod["status"])))
        return pod | {"metadata": pod["metadata"] | {"resourceVersion": str(version)}}

    def _patch_pod(self, name, payload):
        self.before_pod_patch(payload)
        patched = _applied(self._served(name), payload)
        self.pods[name].update(spec=patched["spec"], metadata=patched["metadata"])
        return copy.deepcopy(self._served(name))

    def patch(self, path, payload, content_type=JSON_PATCH):
        self.requests.append(("PATCH", path))
        if path.startswith("pods/"):
            return self._patch_pod(path.removeprefix("pods/"), payload)
        if content_type == MERGE_PATCH:
            for key, value in payload["metadata"]["annotations"].items():
                self.annotate(key, value)
            return copy.deepcopy(self.cluster)
        self.before_patch(payload)
        self.cluster = _applied(self.cluster, payload)
        self._changed()
        return copy.deepcopy(self.cluster)

    def _changed(self):
        metadata = self.cluster["metadata"]
        metadata["resourceVersion"] = str(int(metadata["resourceVersion"]) + 1)

    # The models

    def kuberay(self):
        """Deletes only what workersToDelete names, and then its whole replica."""
        for name, spec in self.groups.items():
            doomed = spec.get("scaleStrategy", {}).get("workersToDelete", [])
            replicas = {self.pods[pod]["metadata"]["labels"][REPLICA] for pod in doomed if pod in self.pods}
            for pod in self.pods_of(name):
                if pod["metadata"]["labels"][REPLICA] in replicas:
                    self.deleted.append(self.pods.pop(pod["metadata"]["name"]))
            for _ in range((desired_pods(spec) - len(self.pods_of(name))) // spec["numOfHosts"]):
                if len(self.pods_of(name)) + spec["numOfHosts"] > self.resource_quota.get(name, math.inf):
                    if self.stops_at_refused_pod:
                        return
                    break
                replica = f"{name}-replica-{next(self._serial)}"
                for _ in range(spec["numOfHosts"]):
                    self._add_pod(name, replica, [{"name": ELASTIC_GATE if self.elastic else POD_GATE}])

    def kueue(self):
        """A slice is admitted whole, and until then the old one is charged in full. Pods go one by one."""
        wanted = {name: desired_pods(spec) for name, spec in self.groups.items()}
        limit = {name: max(self.quota.get(name, count), self.charged[name]) for name, count in wanted.items()}
        if self.elastic and all(count <= limit[name] for name, count in wanted.items()):
            self.charged = Counter(wanted)
        for name in self.groups:
            admitted = len(self.pods_of(name, held=False))
            room = (self.charged[name] if self.elastic else self.quota.get(name, wanted[name])) - admitted
            for pod in self.pods_of(name, held=True)[: max(0, room)]:
                pod["spec"]["schedulingGates"] = []
            if not self.elastic:
                self.charged[name] = len(self.pods_of(name, held=False))

    def scheduler(self):
        for name in HEAD, *self.groups:
            pods = [pod for pod in self.pods_of(name, held=False) if "affinity" not in pod["spec"]]
            waiting = [pod for pod in pods if not pod["spec"]["nodeName"]]
            for pod in waiting[: max(0, self.nodes.get(name, len(pods)) - len(pods) + len(waiting))]:
                pod["spec"]["nodeName"] = f"node-of-{pod['metadata']['name']}"

    def kubelet(self):
        for pod in self.pods.values():
            if pod["spec"]["nodeName"] and _can_start(pod["spec"]):
                pod["status"]["phase"] = "Running"

    def controller(self):
        """Gates a group that falls short until there is room for one replica more, or a retry is due."""
        before, gates = self.gates, {}
        for name, spec in self.groups.items():
            if name not in self.quota:
                continue
            allow = max(self.quota[name], self.charged[name]) // spec["numOfHosts"]
            old = before.get(name)
            if allow > spec["replicas"] or (allow == spec["replicas"] and not old):
                continue
            if old and self.time() < old.retry_at:
                gates[name] = Gate(allow, old.reason, old.since, old.retry_at)
            elif not old or self.held:
                gates[name] = Gate(allow, QUOTA_EXCEEDED, int(self.time()), int(self.time()) + 60)
        if gates != before:
            self.write_gates(gates)

    def _add_pod(self, name, replica, gates):
        pod = f"{name}-{next(self._serial):05}"
        kind = "head" if name == HEAD else "worker"
        managed = {} if self.elastic else {"kueue.x-k8s.io/managed": "true"}
        self.pods[pod] = {
            "metadata": {
                "name": pod,
                "labels": {"ray.io/node-type": kind, "ray.io/group": name, REPLICA: replica} | managed,
            },
            "spec": {
                "schedulingGates": gates,
                "nodeName": "",
                "containers": [{"name": "ray", "image": IMAGE}],
            },
            "status": {"phase": "Pending"},
        }
