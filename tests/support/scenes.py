"""Seeded quota set-ups and pod shapes, as plain manifests, for comparing our arithmetic with Kueue's."""

import random
from dataclasses import dataclass
from decimal import Decimal

from scalegate.kube import kinds
from scalegate.sandbox.builders import manifest

GPU, FPGA = "nvidia.com/gpu", "example.com/fpga"
MAIN = "main"  # the queue under test
_MI = 2**20
# In Kueue's units: a typical container's request, and a typical queue's quota.
_SIZES = {"cpu": (500, 9000), "memory": (600 * _MI, 11000 * _MI), GPU: (1, 8), FPGA: (1, 9), "pods": (1, 9)}


@dataclass(frozen=True)
class PodSet:
    name: str
    spec: dict
    hosts: int = 1
    held: int = 0  # replicas in the slice that is admitted first
    wanted: int = 1  # replicas
    edited: dict | None = None  # the spec in the second slice


@dataclass(frozen=True)
class Plan:
    setup: list[dict]
    neighbours: list[dict]  # Workloads; those that Kueue refuses are dropped
    pod_sets: list[PodSet]  # the head is first
    preference: list[str]  # the worker pod sets, in the order in which they get room
    elastic: bool


def workload(name, queue, pod_sets, priority=0, **metadata):
    """`pod_sets` maps names to a count and a pod spec."""
    sets = [
        {"name": key, "count": count, "template": {"spec": spec}} for key, (count, spec) in pod_sets.items()
    ]
    return manifest(
        kinds.WORKLOAD, name, {"queueName": queue, "priority": priority, "podSets": sets}, **metadata
    )


def pod_spec(requests, **spec):
    return {"containers": [{"name": "main", "image": "none", "resources": {"requests": requests}}], **spec}


def generate(seed, unique):
    """`unique` turns a short name into one that no other scene on the cluster has."""
    return _Generator(seed, unique).plan()


class _Generator:
    def __init__(self, seed, unique):
        self.random = random.Random(seed)
        self.unique = unique
        self.elastic = seed % 2 == 1
        self.runtime_class = self.chance(0.4)
        compute = ["cpu", "memory", *(["pods"] if self.chance(0.35) else [])]
        layouts = [[compute], [[*compute, GPU]], [compute, [GPU]], [compute, [GPU, FPGA]]]
        # Each resource group as its resources and its flavors.
        self.groups = [
            (resources, [self.flavor(f"f{g}{n}", g) for n in range(self.random.randint(1, 3 - g))])
            for g, resources in enumerate(self.random.choice(layouts))
        ]
        self.extended = [name for resources, _ in self.groups for name in resources if "/" in name]

    def chance(self, probability):
        return self.random.random() < probability

    def plan(self):
        depth = self.random.choice([0, 1, 1, 2, 2, 3])
        cohorts = {f"c{level}": f"c{level + 1}" if level + 1 < depth else None for level in range(depth)}
        if depth > 1 and self.chance(0.6):
            cohorts["side"] = f"c{depth - 1}"
        queues = {MAIN: "c0" if depth else None}
        queues |= {
            f"q{n}": self.random.choice([*cohorts]) for n in range(self.random.randint(1, 2) if depth else 0)
        }
        setup = [flavor for _, flavors in self.groups for flavor in flavors]
        setup += self.defaults()
        setup += [
            self.cohort(name, parent) for name, parent in cohorts.items() if depth > 1 or self.chance(0.5)
        ]
        for name, cohort in queues.items():
            setup += [
                self.queue(name, cohort),
                manifest(kinds.LOCAL_QUEUE, name, {"clusterQueue": self.unique(name)}),
            ]
        neighbours = [
            self.neighbour(n, self.random.choice([*queues])) for n in range(self.random.randint(1, 4))
        ]
        workers = [self.worker(f"group{n}") for n in range(self.random.choice([1, 2, 2, 3]))]
        head = PodSet("head", self.shape(), held=1)
        names = [each.name for each in workers]
        return Plan(setup, neighbours, [head, *workers], self.random.sample(names, len(names)), self.elastic)

    # Quantities

    def spelled(self, resource, amount):
        """One of the ways to write an amount that is given in Kueue's units."""
        value = Decimal(amount) / (1000 if resource == "cpu" else 1)
        ways = [f"{value:f}", f"+{value:f}", f"{value * 1000:f}m", f"{value / 1000:f}k", f"{value / 100:f}e2"]
        if value == int(value):
            ways += [int(value), f"{int(value)}.", f"{int(value) * 10}E-1"]
        if resource == "cpu":
            ways += [f"{amount * 1000}u", f"{amount * 10**6}n", f"{value:f}".lstrip("0") or "0"]
        if resource == "memory":
            ways += [
                f"{value / 1024:f}Ki",
                f"{value / _MI:f}Mi",
                f"{value / 2**30:f}Gi",
                f"{value / 10**6:f}M",
            ]
        return self.random.choice(ways)

    def amounts(self, scale, resources=("cpu", "memory")):
        found = {}
        for name in resources:
            if "/" in name:
                found[name] = self.spelled(name, self.random.choice([0, 1, 1, 1, 2]))
            elif name == "cpu" and self.chance(
                0.15
            ):  # finer than Kueue's unit, so the order of rounding shows
                found[name] = f"{int(_SIZES[name][0] * scale * self.random.uniform(500, 1500))}u"
            else:
                grain = _MI if name == "memory" else 1
                found[name] = self.spelled(
                    name, int(_SIZES[name][0] // grain * scale * self.random.uniform(0.5, 1.5)) * grain
                )
        return found

    def quota(self, resource, low, high):
        grain = {"cpu": 250, "memory": 128 * _MI}.get(resource, 1)
        return round(_SIZES[resource][1] / grain * self.random.uniform(low, high)) * grain

    # Quota objects

    def flavor(self, name, group):
        spec = {"nodeLabels": {f"pool{group}": name}}
        if self.chance(0.5):
            spec["nodeLabels"]["zone"] = self.random.choice("ab")
        if self.chance(0.4):
            spec["nodeLabels"]["generation"] = str(self.random.randint(1, 5))
        if self.chance(0.3):
            effect = self.random.choice(["NoSchedule", "NoExecute", "PreferNoSchedule"])
            spec["nodeTaints"] = [{"key": "dedicated", "value": "ray", "effect": effect}]
            if self.chance(0.3):
                spec["tolerations"] = [{"key": "dedicated", "operator": "Exists"}]
        return manifest(kinds.FLAVOR, self.unique(name), spec)

    def resource_groups(self, low, high, limited):
        def entry(resource):
            nominal = self.quota(resource, low, high)
            limits = {
                "borrowingLimit": self.quota(resource, 0, 0.6),
                "lendingLimit": min(nominal, self.quota(resource, 0, 0.7)),
            }
            amounts = {"nominalQuota": nominal} | {
                key: n for key, n in limits.items() if limited and self.chance(0.35)
            }
            return {"name": resource} | {key: self.spelled(resource, n) for key, n in amounts.items()}

        return [
            {
                "coveredResources": resources,
                "flavors": [
                    {"name": each["metadata"]["name"], "resources": [*map(entry, resources)]}
                    for each in flavors
                ],
            }
            for resources, flavors in self.groups
        ]

    def cohort(self, name, parent):
        groups = self.resource_groups(0, 0.5, limited=bool(parent)) if self.chance(0.7) else None
        spec = {"parentName": parent and self.unique(parent), "resourceGroups": groups}
        return manifest(kinds.COHORT, self.unique(name), spec)

    def queue(self, name, cohort):
        spec = {
            "namespaceSelector": {},
            "cohortName": cohort and self.unique(cohort),
            "resourceGroups": self.resource_groups(0.3, 0.9, True)
            if cohort
            else self.resource_groups(0.8, 1.6, False),
            "flavorFungibility": {"whenCanBorrow": "TryNextFlavor"} if self.chance(0.3) else None,
        }
        return manifest(kinds.CLUSTER_QUEUE, self.unique(name), spec)

    def defaults(self):
        found = []
        if self.runtime_class:
            runtime = manifest(kinds.RUNTIME_CLASS, self.unique("runtime"), None)
            found.append(runtime | {"handler": "runc", "overhead": {"podFixed": self.amounts(0.3)}})
        # One resource each: Kueue has no fixed order for LimitRanges that contradict one another.
        for resource in ("cpu", "memory"):
            if self.chance(0.35):
                key, scale = self.random.choice([("defaultRequest", 0.1), ("default", 0.1), ("min", 0.02)])
                limit = {"type": "Container", key: self.amounts(scale, [resource])}
                found.append(manifest(kinds.LIMIT_RANGE, resource, {"limits": [limit]}))
        return found

    # Pods

    def container(self, name, scale, extended=()):
        """Requests stay above a LimitRange's defaults and below their limits, as Kueue validates."""
        requests, limits = {}, {}
        for resource in ("cpu", "memory"):
            form = self.random.choice(["both", "both", "both", "limit", "none"])
            if form != "none":
                limits |= self.amounts(scale * (3.1 if form == "both" else 1), [resource])
            if form == "both":
                requests |= self.amounts(scale, [resource])
        limits |= self.amounts(1, extended)
        return {"name": name, "image": "none", "resources": {"requests": requests, "limits": limits}}

    def shape(self, extended=()):
        spec = {"containers": [self.container("ray", 1, extended)]}
        if self.chance(0.3):
            spec["containers"].append(self.container("logs", 0.4))
        spec["initContainers"] = [
            self.container(f"init{n}", 0.4) | {"restartPolicy": "Always"}
            if self.chance(0.5)
            else self.container(f"init{n}", 1.5)
            for n in range(self.random.choice([0, 0, 1, 2, 3]))
        ]
        if self.chance(0.2):
            some = self.random.choice([["cpu"], ["memory"], ["cpu", "memory"]])
            spec["resources"] = {self.random.choice(["requests", "limits"]): self.amounts(2, some)}
        if self.runtime_class and self.chance(0.6):
            spec["runtimeClassName"] = self.unique("runtime")
        if self.chance(0.15):
            spec["overhead"] = self.amounts(0.2, ["cpu"])
        return spec | self.placement()

    def placement(self):
        """Constraints that one flavor of each resource group meets, and others may not."""
        homes = [self.random.choice(flavors)["spec"] for _, flavors in self.groups]
        pools = {key: value for home in homes for key, value in home["nodeLabels"].items() if "pool" in key}
        spec = {}
        if any("nodeTaints" in home and "tolerations" not in home for home in homes) or self.chance(0.2):
            forms = [
                {"operator": "Exists"},
                {"key": "dedicated", "operator": "Exists"},
                {"key": "dedicated", "value": "ray"},
            ]
            spec["tolerations"] = [self.random.choice(forms)]
        elif self.chance(0.3):
            spec["tolerations"] = [{"key": "dedicated", "value": "other", "effect": "NoSchedule"}]
        if self.chance(0.4):
            spec["nodeSelector"] = pools | {"unknown-to-flavors": "yes"}
        if self.chance(0.4):
            terms = [
                self.term(homes[-1]["nodeLabels"] | homes[0]["nodeLabels"])
                for _ in range(self.random.randint(1, 2))
            ]
            required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
            spec["affinity"] = {"nodeAffinity": required}
        return spec

    def term(self, labels):
        zone, generation = labels.get("zone", "a"), int(labels.get("generation", 3))
        forms = [
            ("zone", "In", [zone, "c"]),
            ("zone", "NotIn", ["b" if zone == "a" else "a"]),
            ("zone", "Exists" if "zone" in labels else "DoesNotExist", []),
            ("generation", "Gt", [str(generation - 1)]),
            ("generation", "Lt", [str(generation + 1)]),
            ("pool0", "In", [labels["pool0"]]),
        ]
        chosen = self.random.sample(forms, self.random.randint(1, 2))
        return {
            "matchExpressions": [{"key": key, "operator": op, "values": values} for key, op, values in chosen]
        }

    def worker(self, name):
        spec = self.shape([each for each in self.extended if self.chance(0.5)])
        hosts = self.random.choice([1, 1, 1, 2, 3])
        held = self.random.choice([0, 0, 1, 2] if hosts == 1 else [0, 1]) if self.elastic else 0
        shrinks = held and self.chance(0.35)
        wanted = self.random.randrange(held) if shrinks else held + self.random.choice([1, 3, 12, 40, 40])
        edited = None
        if held and self.chance(0.2):
            # More of what it has: Kueue finds no flavor for a resource that the first slice lacked.
            spec["overhead"] = self.amounts(0.2, ["cpu"])
            edited = spec | {"overhead": self.amounts(0.9, ["cpu"])}
        return PodSet(name, spec, hosts, held, wanted, edited)

    def neighbour(self, number, queue):
        resources = [name for names, _ in self.groups for name in names if name != "pods"]
        amounts = {
            name: self.spelled(name, self.quota(name, 0.1, 0.5 if queue == MAIN else 1)) for name in resources
        }
        spec = pod_spec(amounts, **self.placement())
        spec["containers"][0]["resources"]["limits"] = amounts
        return workload(f"neighbour{number}", queue, {"main": (1, spec)})
