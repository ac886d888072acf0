"""Small quota objects for tables, with valid defaults. Amounts are GPUs unless a resource is named."""

from scalegate.kube import kinds
from scalegate.sandbox.builders import manifest
from tests.support.scenes import GPU, pod_spec, workload


def node(kind, name, parent, quotas, status=None, **spec):
    """`quotas` is by flavor: a nominal quota, or that with a borrowing and a lending limit."""

    def entry(amounts):
        amounts = amounts if isinstance(amounts, tuple) else (amounts,)
        keys = "nominalQuota", "borrowingLimit", "lendingLimit"
        return {"name": GPU} | {key: n for key, n in zip(keys, amounts, strict=False) if n is not None}

    quotas = quotas if isinstance(quotas, dict) else {"x": quotas}
    flavors = [{"name": flavor, "resources": [entry(amounts)]} for flavor, amounts in quotas.items()]
    spec = {"resourceGroups": [{"coveredResources": [GPU], "flavors": flavors}], **spec}
    spec["cohortName" if kind == kinds.CLUSTER_QUEUE else "parentName"] = parent
    return manifest(kind, name, spec) | {"status": status}


def cohort(name, quotas=0, parent=None):
    return node(kinds.COHORT, name, parent, quotas)


def queue(name, quotas, parent=None, used=0, **spec):
    """`used` is what its status reports of flavor x."""
    status = {"flavorsReservation": [{"name": "x", "resources": [{"name": GPU, "total": used}]}]}
    return node(kinds.CLUSTER_QUEUE, name, parent, quotas, status, **spec)


def holder(queue, amount, priority=0, flavor="x", **metadata):
    name = f"{queue}-{flavor}-{amount}-{priority}"
    assignment = {"name": "main", "count": 1, "flavors": {GPU: flavor}, "resourceUsage": {GPU: amount}}
    status = {"admission": {"clusterQueue": queue, "podSetAssignments": [assignment]}}
    return workload(name, queue, {"main": (1, pod_spec({GPU: amount}))}, priority, **metadata) | {
        "status": status
    }
