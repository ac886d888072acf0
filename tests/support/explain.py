"""Manifests for the commands that explain, and those commands run in this process."""

import json

from typer.testing import CliRunner

from scalegate.cli.main import build_app
from scalegate.contract import names
from scalegate.contract.gates import QUOTA_EXCEEDED, Gate, format_gates
from scalegate.kube import kinds
from scalegate.manifests.enabling.objects import enable
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group, merged

GPU = "nvidia.com/gpu"
GROUPS = (Group("reserved", priority=10, max=20), Group("spot", priority=1, max=20))


def run(command, *args, objects=None):
    """`objects` go in as `-f -`. A UserError is raised as it is."""
    stdin = None if objects is None else json.dumps({"apiVersion": "v1", "kind": "List", "items": objects})
    argv = [command, *map(str, args), *([] if objects is None else ["-f", "-"])]
    return CliRunner().invoke(build_app(command), argv, input=stdin, catch_exceptions=False)


def data(command, *args, objects=None):
    return json.loads(run(command, *args, "-o", "json", objects=objects).stdout)


def queue(quotas=None, name="main", borrowing=None, lending=None, reserved=None, **spec):
    """Flavors, a ClusterQueue and its LocalQueue. `reserved` is the CPU in its status, by flavor."""
    quotas = {"system": 100, **({"reserved": 2, "spot": 8} if quotas is None else quotas)}
    cluster_queue = builders.cluster_queue(name, builders.resource_group(quotas, borrowing, lending), **spec)
    if reserved:
        totals = [{"name": k, "resources": [{"name": "cpu", "total": n}]} for k, n in reserved.items()]
        cluster_queue["status"] = {"flavorsReservation": totals}
    local = builders.manifest(kinds.LOCAL_QUEUE, name, {"clusterQueue": name})
    return [*(builders.flavor(pool, pool) for pool in quotas), cluster_queue, local]


def ray(*groups, kind=kinds.RAY_CLUSTER, name="ray", enabled=True, **options):
    obj = builders.ray_object(kind, name, groups or GROUPS, "rayproject/ray:2.61.0", **options)
    return enable(obj) if enabled else obj


def stored(obj, annotations=None):
    """As it comes back from the API server."""
    metadata = {"uid": obj["metadata"]["name"], "creationTimestamp": "2026-01-01T00:00:00Z"}
    return merged(obj, {"metadata": {**metadata, "annotations": annotations or {}}})


def gated(**allowances):
    """The annotation of a cluster whose groups are gated for quota."""
    gates = {name: Gate(allow, QUOTA_EXCEEDED, 0, 2**32) for name, allow in allowances.items()}
    return {names.GATES: format_gates(gates)}


def anywhere(name, **options):
    """A group with no node selector."""
    return Group(name, spec={"template": {"spec": {"nodeSelector": None}}}, **options)


def holder(name, queue, flavor, cpu, priority=0):
    """The admitted Workload of a batch Job."""
    owners = [{"kind": "Job", "name": name, "uid": name}]
    spec = {"queueName": queue, "priority": priority, "podSets": [{"name": "main", "count": 1}]}
    assignment = {"name": "main", "count": 1, "flavors": {"cpu": flavor}, "resourceUsage": {"cpu": cpu}}
    status = {"admission": {"clusterQueue": queue, "podSetAssignments": [assignment]}}
    return builders.manifest(kinds.WORKLOAD, f"job-{name}", spec, ownerReferences=owners) | {"status": status}


def workers(group, *, gated=0, unschedulable=0, starting=0, running=0, cluster="ray"):
    """So many pods of a group in each state."""
    no_node = {
        "type": "PodScheduled",
        "status": "False",
        "reason": "Unschedulable",
        "message": "0/3 nodes fit",
    }
    states = [
        *[({"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}, {"phase": "Pending"})] * gated,
        *[({}, {"phase": "Pending", "conditions": [no_node]})] * unschedulable,
        *[({"nodeName": "node"}, {"phase": "Pending"})] * starting,
        *[({"nodeName": "node"}, {"phase": "Running"})] * running,
    ]
    labels = {"ray.io/cluster": cluster, "ray.io/group": group, "ray.io/node-type": "worker"}
    return [
        stored(builders.manifest(kinds.POD, f"{cluster}-{group}-{n}", spec, labels=labels))
        | {"status": status}
        for n, (spec, status) in enumerate(states)
    ]
