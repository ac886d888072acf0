"""Seeded scenes in which two Ray clusters and their neighbours contend for a cohort's quota.

A scene is a scenario with its manifests. It shares only flavors and priority classes with the others, so
that one experiment can play many side by side.

Three things are left out, since a real cluster decides them by a race. A step makes one change, never two at
once. No gate is retried, since the machine's speed would decide in which step that falls. And a cluster with
two groups sheds all of its work or none: Ray puts actors on whichever workers come up first.
"""

import copy
import random
import time
from dataclasses import dataclass
from types import SimpleNamespace
from unittest import mock

from scalegate.experiment import standin
from scalegate.experiment.inputs import gather
from scalegate.experiment.runner import play
from scalegate.experiment.scenario import API_VERSION, parse_scenario
from scalegate.experiment.timeline import complete
from scalegate.kube import kinds
from scalegate.manifests.reading import Manifest, Source
from scalegate.sandbox import builders
from scalegate.sandbox.builders import HEAD_POOL, POOL, Group
from scalegate.sandbox.cluster import Sandbox

STEPS = 4
PRIORITIES = {"low": 0, "middle": 5, "high": 10}
_POOLS = (HEAD_POOL, "reserved", "spot")
_NAMESPACED = ("LocalQueue", "RayCluster")
_EITHER_POOL = {"matchExpressions": [{"key": POOL, "operator": "In", "values": ["reserved", "spot"]}]}


@dataclass
class _Cluster:
    name: str
    size: int  # the CPUs of a worker, and of an actor
    groups: int
    demand: int = 0


class Scene:
    def __init__(self, seed):
        self.seed = seed
        self.name = f"s{seed}"
        self.objects = []
        self._random = random.Random(seed)
        self._nominal = {}  # the reserved CPUs, by queue
        self._neighbours = []
        self._add_queues()
        first, second = list(self._nominal)[:2]
        self._clusters = [self._cluster("a", first), self._cluster("b", first if self._odds(0.2) else second)]
        self.clusters = [each.name for each in self._clusters]
        # The first cluster outgrows its queue, and the second then wants its share.
        a, b = self._clusters
        self.steps = [
            self._grow(a, self._nominal[first] + self._random.randint(2, 5)),
            self._grow(b, self._nominal[second] + self._random.choice([0, 0, 0, 1, 2])),
        ]
        self.steps += [self._any_change() for _ in range(STEPS - 2)]

    def _odds(self, share):
        return self._random.random() < share

    def _add_queues(self):
        pick, cohorts = self._random.choice, [self.name] * 3
        if self._odds(
            0.25
        ):  # the first two queues share a cohort below the root, with a CPU or two of its own
            cohorts[:2] = [f"{self.name}-inner"] * 2
            own = builders.resource_group({"reserved": {"cpu": pick([0, 1, 2]), "memory": 0}})
            spec = {"parentName": self.name, "resourceGroups": [own]}
            self.objects.append(builders.manifest(kinds.COHORT, cohorts[0], spec))
        for number in range(3 if cohorts[0] != self.name else pick([2, 2, 2, 3])):
            name, nominal = f"{self.name}-q{number}", self._random.randint(2, 4)
            self._nominal[name] = nominal
            quotas = dict(zip(_POOLS, (8, nominal, pick([0, 2, 4, 4])), strict=True))
            borrowing = {"spot": 0} | ({"reserved": pick([1, 2, 3])} if self._odds(0.3) else {})
            lending = {"reserved": pick([1, 2])} if self._odds(0.3) else {}
            group = builders.resource_group(quotas, borrowing, lending)
            self.objects += [
                builders.cluster_queue(name, group, cohortName=cohorts[number], **self._policies()),
                builders.manifest(kinds.LOCAL_QUEUE, name, {"clusterQueue": name}),
            ]

    def _policies(self):
        pick = self._random.choice
        preemption = {
            "withinClusterQueue": pick(
                ["Never", "LowerPriority", "LowerPriority", "LowerOrNewerEqualPriority"]
            ),
            "reclaimWithinCohort": pick(["Never", "LowerPriority", "Any", "Any", "Any"]),
        }
        if preemption["reclaimWithinCohort"] != "Never" and self._odds(0.3):
            preemption["borrowWithinCohort"] = {
                "policy": "LowerPriority",
                "maxPriorityThreshold": pick([0, 5]),
            }
        searches = ["MayStopSearch", "TryNextFlavor"]
        return {
            "preemption": preemption,
            "queueingStrategy": "StrictFIFO" if self._odds(0.15) else "BestEffortFIFO",
            "flavorFungibility": {"whenCanBorrow": pick(searches), "whenCanPreempt": pick(searches)},
        }

    def _cluster(self, letter, queue):
        pick = self._random.choice
        size, groups = pick([1, 1, 2]), pick([1, 2, 2, 2])
        if groups == 2:
            made = [Group("reserved", 10, size=size), Group("spot", 1, size=size)]
        elif self._odds(0.5):
            made = [Group("reserved", size=size)]
        else:  # Kueue chooses the flavor
            required = {
                "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_EITHER_POOL]}
            }
            pod = {"nodeSelector": None, "affinity": {"nodeAffinity": required}}
            made = [Group("either", size=size, spec={"template": {"spec": pod}})]
        name = f"{self.name}-{letter}"
        options = {"mode": pick(["elastic", "pod"]), "queue": queue, "priority_class": pick(list(PRIORITIES))}
        self.objects.append(builders.ray_object(kinds.RAY_CLUSTER, name, made, "ray:2.61.0", **options))
        return _Cluster(name, size, groups)

    def _any_change(self):
        pick = self._random.choice
        busy = [each for each in self._clusters if each.demand]
        changes = [lambda: self._grow(pick(self._clusters)), self._neighbour_comes, self._set_quota]
        changes += [self._neighbour_comes, *[lambda: self._shrink(pick(busy))] * len(busy)]
        changes += [self._neighbour_leaves] * len(self._neighbours)
        return pick(changes)()

    def _grow(self, cluster, cpus=None):
        return self._demand(
            cluster, cluster.demand + -(-(cpus or self._random.randint(1, 4)) // cluster.size)
        )

    def _shrink(self, cluster):
        return self._demand(cluster, self._random.randrange(cluster.demand) if cluster.groups == 1 else 0)

    def _demand(self, cluster, count):
        cluster.demand = count
        return {"demand": {"cluster": cluster.name, "count": count, "resources": {"CPU": cluster.size}}}

    def _neighbour_comes(self):
        pick = self._random.choice
        pods, cpus = pick([(1, 1), (1, 2), (1, 3), (2, 1), (2, 2)])
        self._neighbours.append(f"{self.name}-n{self._random.getrandbits(24):x}")
        where = {"queue": pick(list(self._nominal)), "flavor": "reserved", "priority": pick([2, 7, 12, 12])}
        return {"neighbour": {"name": self._neighbours[-1], "pods": pods, "requests": {"cpu": cpus}, **where}}

    def _neighbour_leaves(self):
        return {"neighbour": {"name": self._neighbours.pop(0), "pods": 0}}

    def _set_quota(self):
        queue = self._random.choice(list(self._nominal))
        # Kueue refuses a quota below the lending limit, which is at most 2.
        self._nominal[queue] = self._random.choice([n for n in range(2, 8) if n != self._nominal[queue]])
        figure = {"queue": queue, "flavor": "reserved", "resource": "cpu"}
        return {"quota": figure | {"nominalQuota": self._nominal[queue]}}


class OverAdmission:
    """Two slices wait for the 2 CPUs that a neighbour then gives back, and Kueue 0.19.2 admits both."""

    name = "over"
    clusters = ("over-a", "over-b")

    def __init__(self):
        self.objects = []
        for name in self.clusters:
            group = builders.resource_group({HEAD_POOL: 8, "reserved": 3})
            workers = [Group("reserved", replicas=2, min=2)]
            self.objects += [
                builders.cluster_queue(name, group, cohortName=self.name),
                builders.manifest(kinds.LOCAL_QUEUE, name, {"clusterQueue": name}),
                builders.ray_object(kinds.RAY_CLUSTER, name, workers, "ray:2.61.0", queue=name),
            ]
        neighbour = {"name": self.name, "queue": "over-a", "flavor": "reserved", "requests": {"cpu": 2}}
        growth = [{"cluster": name, "count": 4} for name in self.clusters]
        self.steps = [{"neighbour": neighbour}, {"demand": growth}, {"neighbour": neighbour | {"pods": 0}}]


def side_by_side(scenes, steps=STEPS, interval="3s"):
    """The scenario and the manifests that play these scenes at once."""
    together = [{} for _ in range(min(steps, max(len(scene.steps) for scene in scenes)))]
    for scene in scenes:
        for step, change in zip(together, scene.steps, strict=False):
            for kind, entry in change.items():
                step.setdefault(kind, []).extend(entry if isinstance(entry, list) else [entry])
    classes = [
        {"apiVersion": kinds.FLAVOR.api_version, "kind": "WorkloadPriorityClass", "metadata": {"name": name}}
        | {"value": value}
        for name, value in PRIORITIES.items()
    ]
    objects = [*(builders.flavor(pool, pool) for pool in _POOLS), *classes]
    # In one namespace, the API server would read every scene's pods for each autoscaler's list of its own.
    for scene in scenes:
        place = {"metadata": {"namespace": scene.name}}
        objects += [
            builders.merged(obj, place) if obj["kind"] in _NAMESPACED else obj for obj in scene.objects
        ]
    timers = {"autoscalerInterval": interval, "idleTimeout": "2s", "retryAfter": "1h"}
    scenario = parse_scenario(
        {"apiVersion": API_VERSION, "kind": "Scenario", "timers": timers, "steps": together}
    )
    return scenario, [Manifest(obj, Source("generated")) for obj in objects]


class _SparingApi(standin._ClientApi):
    """Twenty autoscalers swamp a small API server. These read less, and see changes up to a second late."""

    def __init__(self, *args):
        super().__init__(*args)
        self._read = {}

    def get(self, path):
        # It lists only its own pods. A list that may be of any age must not stand in for a fresh one.
        key = path.partition("?")[0], path.endswith("resourceVersion=0")
        read = self._read  # a patch from another thread starts a new one
        if key not in read or time.monotonic() > read[key][1] + 1:
            read[key] = super().get(path), time.monotonic()
        return copy.deepcopy(read[key][0])

    def patch(self, path, *args, **options):
        try:
            return super().patch(path, *args, **options)
        finally:
            self._read = {}


def play_for_real(sandbox, scenes, **options):
    """As one experiment. Give it a process of its own, since an experiment takes over the loggers."""
    scenario, manifests = side_by_side(scenes, **options)
    experiment = complete(scenario, gather(manifests, any_size=True))
    with (
        # Ray spends nine tenths of a loop on checking its own schema, and here twenty loops share a process.
        mock.patch("jsonschema.validate"),
        mock.patch.object(standin, "_ClientApi", _SparingApi),
        # Among so many, some Workload always waits behind another with no verdict. This still outlasts the
        # 15 s after which the controller gates a refusal that it cannot explain.
        mock.patch("scalegate.experiment.observing.OWED", 18.0),
        mock.patch("scalegate.experiment.variant_run.OWED", 18.0),
    ):
        silent = SimpleNamespace(say=lambda _: None, waiting=lambda _: None)
        return play(experiment, Sandbox(sandbox).kubeconfig, None, silent)
