"""Manifests and loads for simulations: plain ones for tables, and seeded ones with everything in them."""

import random

from scalegate.contract import names
from scalegate.explain.inputs.snapshot import from_manifests
from scalegate.explain.plan.quota_changes import Figure
from scalegate.kube import kinds
from scalegate.manifests.reading import Manifest, Source
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group
from scalegate.simulation import load
from scalegate.simulation.variant import Timers, Variant

PRIORITIES = {"low": 0, "high": 10}
BOTH = Group("reserved", 10), Group("spot", 1)


def queue(name="main", reserved=2, spot=8, system=20, **spec):
    quotas = builders.resource_group({"system": system, "reserved": reserved, "spot": spot})
    local = builders.manifest(kinds.LOCAL_QUEUE, name, {"clusterQueue": name})
    return [builders.cluster_queue(name, quotas, **spec), local]


def ray(name="ray", groups=BOTH, kind=kinds.RAY_CLUSTER, **options):
    return builders.ray_object(kind, name, groups, "ray:2.61.0", **options)


def snapshot(*parts):
    """Of objects and lists of them, with the flavors and priority classes."""
    objects = [builders.flavor(pool, pool) for pool in builders.POOLS]
    for name, value in PRIORITIES.items():
        head = {"apiVersion": kinds.FLAVOR.api_version, "kind": "WorkloadPriorityClass"}
        objects.append(head | {"metadata": {"name": name}, "value": value})
    objects += [each for part in parts for each in (part if isinstance(part, list) else [part])]
    found = from_manifests([Manifest(each, Source("generated")) for each in objects], None)
    assert not found.bad
    return found


def items(count, cpus=1, **more):
    return load.Items(count=count, resources={"CPU": cpus}, **more)


def demand(at, count, duration, cluster="ray", **more):
    return load.Demand(at=at, cluster=("default", cluster), items=items(count, **more), duration=duration)


def other(at, cpus, duration, queue="main", flavor="reserved", priority=0):
    pods = load.Pods(
        queue=("default", queue), count=1, requests={"cpu": 1000 * cpus}, flavor=flavor, priority=priority
    )
    return load.OtherWork(at=at, pods=pods, duration=duration, name="other")


def cpu_quota(cpus, queue="main", flavor="reserved"):
    return ((Figure("ClusterQueue", queue, flavor, "cpu"), 1000 * cpus),)


def seeded_scene(seed, rows=12):
    """The manifests, the load and the variant of one or two cohorts in which too much is asked for."""
    if seed % 4 == 3:
        return seeded_returns(seed)
    rng = random.Random(seed)
    queues = ["q0", "q1", "q2"][: rng.choice([2, 2, 3])]
    objects = [_any_queue(rng, name) for name in queues]
    clusters = [f"ray{number}" for number in range(rng.choice([2, 3, 4]))]
    objects += [_any_ray(rng, name, rng.choice(queues)) for name in clusters]
    objects.append(_any_ray(rng, "job", rng.choice(queues), kinds.RAY_JOB))
    made = [_any_row(rng, clusters, queues) for _ in range(rows)]
    changes = []
    if rng.random() < 0.15:
        changes.append(load.SetNodes(flavor="reserved", count=rng.randint(0, 4)))
    if rng.random() < 0.15:
        changes.append(
            load.SetResourceQuota(quota=("default", "pods"), hard={"pods": str(rng.randint(7, 14))})
        )
    timers = Timers(pod_start=rng.choice([0, 12, 40]), autoscaler_interval=rng.choice([5, 10]))
    variant = Variant(
        name="any",
        allocate_timeout=rng.choice([300, 600]),
        scalegate=rng.random() < 0.9,
        changes=tuple(changes),
        timers=timers,
    )
    return snapshot(*objects), load.Load(rows=tuple(made)), variant


def seeded_returns(seed):
    """Several clusters that have fallen back, and that vie for the room which neighbours give up."""
    rng = random.Random(seed)
    spec = {"reserved": 4, "spot": 12, "cohortName": "all"}
    settings = {names.RETURN_AFTER: rng.choice(["0", "45"])}
    objects = [queue("q0", **spec), queue("q1", **spec)]
    made = [other(0, 2, rng.randrange(60, 300), name) for name in ("q0", "q1") for _ in range(2)]
    for name in "abc":
        mode, own = rng.choice(["elastic", "pod"]), rng.choice(["q0", "q0", "q1"])
        objects.append(ray(name, mode=mode, queue=own, annotations=settings))
        made += [
            demand(rng.randrange(latest), rng.randint(1, 3), rng.randrange(100, 500), name, tasks=True)
            for latest in (30, 300)
        ]
    made.append(other(rng.randrange(400), rng.randint(1, 5), 60, "q0"))
    return snapshot(*objects), load.Load(rows=tuple(made)), Variant(name="returns")


def _any_queue(rng, name):
    preemption = {
        "withinClusterQueue": rng.choice(["Never", "LowerPriority", "LowerOrNewerEqualPriority"]),
        "reclaimWithinCohort": rng.choice(["Never", "LowerPriority", "Any"]),
    }
    strategy = "StrictFIFO" if rng.random() < 0.15 else "BestEffortFIFO"
    spec = {
        "cohortName": "other" if name == "q2" else "all",
        "preemption": preemption,
        "queueingStrategy": strategy,
    }
    return queue(name, reserved=rng.randint(1, 4), spot=rng.choice([0, 3, 6, 6]), **spec)


def _any_ray(rng, name, queue, kind=kinds.RAY_CLUSTER):
    size, hosts = rng.choice([(1, 1), (1, 1), (2, 1), (1, 2)])
    least = int(rng.random() < 0.15)
    groups = [
        Group("reserved", 10, least, least, size=size, hosts=hosts),
        Group("spot", 1, size=size, hosts=hosts),
    ]
    settings = {
        names.RETURN_AFTER: rng.choice([None, "30", "100"]),
        names.BORROWING: rng.choice([None, None, None, "last"]),
        names.ON_REFUSAL: rng.choice([None, "fall-back"]),
        names.IDLE_SECONDS: rng.choice([None, None, "200"]),
        names.IDLE_ACTION: rng.choice(["delete", "suspend"]),
    }
    mode, priority = rng.choice(["elastic", "elastic", "pod"]), rng.choice(list(PRIORITIES))
    groups = groups[: rng.choice([1, 2, 2, 2, 2, 2])]
    return ray(name, groups, kind, mode=mode, queue=queue, priority_class=priority, annotations=settings)


def _any_row(rng, clusters, queues):
    at, duration, count = rng.randrange(600), rng.choice([3, 60, 200, 500]), rng.randint(1, 5)
    kind = rng.choice([{"tasks": True}] * 7 + [{}, {"gang": "PACK"}, {"gang": "STRICT_SPREAD"}])
    work = items(count, rng.choice([1, 1, 1, 1, 1, 0.5, 0.5, 2]), **kind)
    cluster, choice = ("default", rng.choice(clusters)), rng.random()
    if choice < 0.6:
        return load.Demand(at=at, cluster=cluster, items=work, duration=duration)
    if choice < 0.75:
        more = (load.Part(after=50, items=items(2), duration=60),) * rng.choice([0, 1])
        return load.Job(at=at, manifest=("default", "job"), items=work, duration=duration, more=more)
    if choice < 0.92:
        return other(at, rng.randint(1, 3), duration, rng.choice(queues), priority=rng.choice([0, 5, 20]))
    if choice < 0.95:
        return load.Life(at=at, cluster=cluster, duration=duration)
    return load.QuotaChange(at=at, settings=cpu_quota(rng.randint(1, 6), rng.choice(queues)))
