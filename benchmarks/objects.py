"""The fleet's objects, as Kueue and KubeRay would write them in pod mode: a Workload for every pod."""

import time

from benchmarks.floor import PREFIX
from scalegate.contract import names
from scalegate.contract.times import format_time
from scalegate.kube import kinds
from scalegate.sandbox import builders
from scalegate.sandbox.builders import Group, manifest, merged

CLUSTERS_A_QUEUE = 10
WORKERS = 9
GATED_WORKERS = 4  # in every fourth cluster
POOLS = (builders.HEAD_POOL, "reserved", "spot")
PROBED = "example.com/probed"
# Brings a pod to about 8 KB as stored, a Workload to 10 and a RayCluster to 12.
_ENV = [
    {"name": f"RAY_SETTING_{n:02}", "value": f"s3://datasets/team/pipeline/stage-{n}/part"} for n in range(34)
]


def _condition(kind, status, reason, message):
    since = format_time(time.time())
    return {"type": kind, "status": status, "reason": reason, "message": message, "lastTransitionTime": since}


def _padded(template, variables):
    (container,) = template["spec"]["containers"]
    return merged(template, {"spec": {"containers": [container | {"env": _ENV[:variables]}]}})


def _owned_by(owner):
    reference = {key: owner[key] for key in ("apiVersion", "kind")} | {"controller": True}
    return [reference | {key: owner["metadata"][key] for key in ("name", "uid")}]


def gated_workers(number):
    return GATED_WORKERS if number % 4 == 0 else 0


def cluster_name(number):
    """Every fourth is left to the floor."""
    return f"{PREFIX if number % 4 == 1 else 'ray'}{number:04}"


class Fleet:
    """Clusters and queues go by number. Every queue has given out all of its reserved quota."""

    def __init__(self, namespace, queues_a_cohort=5):
        self.namespace = namespace
        self._queues_a_cohort = queues_a_cohort

    def unique(self, name):
        return f"{self.namespace}-{name}"

    def flavors(self):
        return [builders.flavor(self.unique(pool), pool) for pool in POOLS]

    def node_of(self, cluster):
        """Each cluster has one Node."""
        return self.unique(cluster["metadata"]["name"])

    def cluster_queue(self, queue):
        numbers = range(queue * CLUSTERS_A_QUEUE, (queue + 1) * CLUSTERS_A_QUEUE)
        quotas = [100, sum(WORKERS - gated_workers(number) for number in numbers), 100]
        group = builders.resource_group(dict(zip(map(self.unique, POOLS), quotas, strict=True)))
        cohort = self.unique(f"cohort{queue // self._queues_a_cohort}")
        return builders.cluster_queue(self.unique(f"q{queue}"), group, cohortName=cohort)

    def local_queue(self, queue):
        spec = {"clusterQueue": self.unique(f"q{queue}")}
        return manifest(kinds.LOCAL_QUEUE, f"q{queue}", spec, namespace=self.namespace)

    def queue_status(self, spot):
        """As after other tenants have come or gone."""
        resources = [{"name": "cpu", "total": str(spot)}, {"name": "memory", "total": f"{spot}Gi"}]
        return {"status": {"flavorsReservation": [{"name": self.unique("spot"), "resources": resources}]}}

    def cluster(self, number, name=None, queue=None, replicas=WORKERS):
        name = name or cluster_name(number)
        groups = Group("reserved", replicas=replicas, max=100), Group("spot", max=100)
        marks = {names.PRIORITIES: "reserved=10,spot=1", names.IGNORE: "true" if PREFIX in name else None}
        cluster = builders.ray_object(
            kinds.RAY_CLUSTER,
            name,
            groups,
            "rayproject/ray:2.61.0",
            mode="pod",
            queue=queue or f"q{number // CLUSTERS_A_QUEUE}",
            annotations=marks,
            spec={"managedBy": "kueue.x-k8s.io/multikueue"},  # so that KubeRay passes over it
        )
        for group in cluster["spec"]["headGroupSpec"], *cluster["spec"]["workerGroupSpecs"]:
            group["template"] = _padded(group["template"], 16)
        return merged(cluster, {"metadata": {"namespace": self.namespace}})

    def pod(self, cluster, index, gated):
        """Index 0 is the head."""
        name, spec = cluster["metadata"]["name"], cluster["spec"]
        group = spec["workerGroupSpecs"][0] if index else spec["headGroupSpec"]
        template = _padded(group["template"], len(_ENV))
        labels = template["metadata"]["labels"] | {
            "ray.io/is-ray-node": "yes",
            "ray.io/cluster": name,
            "ray.io/group": group.get("groupName", "headgroup"),
            "ray.io/node-type": "worker" if index else "head",
        }
        gates = {"schedulingGates": [{"name": "kueue.x-k8s.io/admission"}]}
        place = gates if gated else {"nodeName": self.node_of(cluster)}
        metadata = {"namespace": self.namespace, "labels": labels, "ownerReferences": _owned_by(cluster)}
        unplaced = {"schedulerName": "none"}  # or the scheduler's work would be in the figures
        return manifest(kinds.POD, f"{name}-{index}", template["spec"] | place | unplaced, **metadata)

    def workload(self, pod, **labels):
        meta = pod["metadata"]
        pod_set = {"name": "main", "count": 1, "template": {"spec": pod["spec"]}}
        return manifest(
            kinds.WORKLOAD,
            f"pod-{meta['name']}",
            {"queueName": meta["labels"][builders.QUEUE_LABEL], "priority": 0, "podSets": [pod_set]},
            namespace=self.namespace,
            labels={"kueue.x-k8s.io/job-uid": meta["uid"], **labels},
            ownerReferences=_owned_by(pod),
        )

    def admission(self, workload):
        spec = workload["spec"]
        queue = self.unique(spec["queueName"])
        flavor = self.unique(spec["podSets"][0]["template"]["spec"]["nodeSelector"][builders.POOL])
        usage = {"cpu": "1", "memory": "1Gi"}
        assignment = {
            "name": "main",
            "count": 1,
            "flavors": dict.fromkeys(usage, flavor),
            "resourceUsage": usage,
        }
        conditions = [
            _condition("QuotaReserved", "True", "QuotaReserved", f"Quota reserved in ClusterQueue {queue}"),
            _condition("Admitted", "True", "Admitted", "The workload is admitted"),
        ]
        admission = {"clusterQueue": queue, "podSetAssignments": [assignment]}
        return {"status": {"admission": admission, "conditions": conditions}}

    def refusal(self, missing=1):
        message = (
            "couldn't assign flavors to pod set main: insufficient unused quota for cpu "
            f"in flavor {self.unique('reserved')}, {missing} more needed"
        )
        requests = [{"name": "main", "resources": {"cpu": "1", "memory": "1Gi"}}]
        conditions = [_condition("QuotaReserved", "False", "Pending", message)]
        return {"status": {"conditions": conditions, "resourceRequests": requests}}

    def populate(self, numbers, create, each=map):
        """Returns the clusters. `create(obj, status)` stores an object and returns it with its UID."""

        def running(number):
            cluster = create(self.cluster(number), None)
            for index in range(1 + WORKERS - gated_workers(number)):
                workload = self.workload(create(self.pod(cluster, index, gated=False), None))
                create(workload, self.admission(workload))
            return cluster

        def waiting(number):
            for index in range(1 + WORKERS - gated_workers(number), 1 + WORKERS):
                pod = create(self.pod(clusters[number], index, gated=True), None)
                create(self.workload(pod), self.refusal())

        clusters = dict(zip(numbers, each(running, numbers), strict=True))
        list(each(waiting, numbers))  # last, so that a Kueue that runs has no room for them
        return list(clusters.values())
