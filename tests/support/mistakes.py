"""Mistakes in manifests, by who refuses them. Tests show each to `doctor`, and to the real thing.

A mistake is a kind and its edits. An edit is a dotted path and a value, or None to remove the field.
"""

import copy

from scalegate.kube.kinds import RAY_CLUSTER, RAY_JOB, RAY_SERVICE
from scalegate.manifests.ray_objects import CLUSTER_SPEC

# `*` stands for the spec of the cluster, wherever the kind keeps it.
HEAD, GROUP = "*.headGroupSpec", "*.workerGroupSpecs.0"
HEAD_RAY, WORKER = f"{HEAD}.template.spec.containers.0", f"{GROUP}.template.spec.containers.0"
KUEUE, GPU = "kueue.x-k8s.io/", "nvidia.com/gpu"
REDIS = {"*.gcsFaultToleranceOptions": {"redisAddress": "redis:6379"}}
NO_V2 = {"*.autoscalerOptions.version": None}
SIDECAR = {"spec.submissionMode": "SidecarMode"}


def edited(obj, edits):
    obj = copy.deepcopy(obj)
    for path, value in edits.items():
        path = (
            path
            if isinstance(path, tuple)
            else path.replace("*", ".".join(CLUSTER_SPEC.get(obj["kind"], ""))).split(".")
        )
        part = obj
        for step in path[:-1]:
            # The builders share parts between groups, so each step gets a copy of its own.
            key = int(step) if isinstance(part, list) else step
            part[key] = copy.copy(part[key] if isinstance(part, list) else part.get(key) or {})
            part = part[key]
        if value is None:
            part.pop(path[-1], None)
        else:
            part[path[-1]] = value
    return obj


def head_has(name, value="1"):
    return {f"{HEAD_RAY}.env": [{"name": name, "value": value}]}


def cluster(edits):
    return RAY_CLUSTER, edits


def job(edits):
    return RAY_JOB, edits


def resources(**parts):
    return cluster({f"{WORKER}.resources": parts})


def param(name, value):
    return cluster({f"{GROUP}.rayStartParams.{name}": value})


BY_KUBERAY = {
    "a long name": cluster({"metadata.name": "n" * 54}),
    "a name with a dot": cluster({"metadata.name": "ray.v2"}),
    "a long name of a job": job({"metadata.name": "n" * 48}),
    "v2 twice": cluster(head_has("RAY_enable_autoscaler_v2")),
    "v2 without autoscaling": cluster(
        head_has("RAY_enable_autoscaler_v2") | {"*.enableInTreeAutoscaling": False}
    ),
    "no container": cluster({f"{GROUP}.template.spec.containers": []}),
    "resources twice": cluster({f"{HEAD}.resources": {"CPU": "0"}}),
    "labels as a parameter": param("labels", "a=b"),
    "a bad Ray label": cluster({f"{GROUP}.labels": {"zone": "us east"}}),
    "a suspended group": cluster({f"{GROUP}.suspend": True}),
    "a group's timeout without v2": cluster(NO_V2 | {f"{GROUP}.idleTimeoutSeconds": 5}),
    "a negative timeout": cluster({"*.autoscalerOptions.idleTimeoutSeconds": -1}),
    "KubeRay's own variable": cluster(
        {"*.autoscalerOptions.env": [{"name": "KUBERAY_GEN_AUTOSCALER_START_CMD", "value": "x"}]}
    ),
    "a restart policy on old Ray": cluster(
        {"*.rayVersion": "2.55.0", f"{GROUP}.template.spec.restartPolicy": "Always"}
    ),
    "Redis by variable alone": cluster(head_has("RAY_REDIS_ADDRESS")),
    "a Redis user": cluster(head_has("REDIS_USERNAME")),
    "a Redis password twice": cluster(REDIS | head_has("REDIS_PASSWORD")),
    "fault tolerance twice": cluster(REDIS | {("metadata", "annotations", "ray.io/ft-enabled"): "true"}),
    "no Redis address": cluster({"*.gcsFaultToleranceOptions": {"externalStorageNamespace": "a"}}),
    "a token on old Ray": cluster({"*.rayVersion": "2.51.0", "*.authOptions": {"mode": "token"}}),
    "Kubernetes' tokens without tokens": cluster({"*.authOptions": {"enableK8sTokenAuth": True}}),
    "Ray's idle termination on old Ray": cluster(
        {"*.rayVersion": "2.59.0", "*.idleTerminationOptions": {"timeoutSeconds": 600}}
    ),
    "Ray's idle termination in a job": job({"*.idleTerminationOptions": {"timeoutSeconds": 600}}),
    "a TTL without shutdown": job({"spec.shutdownAfterJobFinishes": None, "spec.ttlSecondsAfterFinished": 5}),
    "no time to run": job({"spec.activeDeadlineSeconds": 0}),
    "retries of an interactive job": job({"spec.submissionMode": "InteractiveMode", "spec.backoffLimit": 1}),
    "a sidecar with a config": job(SIDECAR | {"spec.submitterConfig": {"backoffLimit": 1}}),
    "a sidecar that restarts": job(SIDECAR | {f"{HEAD}.template.spec.restartPolicy": "Always"}),
    "a named head service": (RAY_SERVICE, {f"{HEAD}.headService": {"metadata": {"name": "mine"}}}),
}
BY_KUEUES_WEBHOOK = {
    "a group named head": cluster({f"{GROUP}.groupName": "head"}),
    "a job that keeps its cluster": job({"spec.shutdownAfterJobFinishes": None}),
    "a time limit with a unit": cluster({("metadata", "labels", f"{KUEUE}max-exec-time-seconds"): "1h"}),
    "MultiKueue": cluster({"*.managedBy": f"{KUEUE}multikueue"}),
    "two topologies": cluster(
        {
            f"{GROUP}.template.metadata.annotations": {
                f"{KUEUE}podset-{each}-topology": "zone" for each in ("required", "preferred")
            }
        }
    ),
}
AS_POD_SETS = {
    "an underscore": cluster({f"{GROUP}.groupName": "gpu_pool"}),
    "a dot": cluster({f"{GROUP}.groupName": "a100.80gb"}),
    "a group named Head": cluster({f"{GROUP}.groupName": "Head"}),
    "a group named submitter": job({f"{GROUP}.groupName": "submitter", "spec.submissionMode": None}),
}
AS_PODS = {
    "a request above its limit": resources(requests={"cpu": 2}, limits={"cpu": 1}),
    "a negative request": resources(requests={"cpu": 1, "memory": "-1Gi"}),
    "a GPU without a limit": resources(requests={"cpu": 1, GPU: 1}),
    "fewer GPUs than the limit": resources(requests={"cpu": 1, GPU: 1}, limits={GPU: 2}),
    "half a GPU": resources(limits={"cpu": 1, GPU: "500m"}),
    "a resource in capitals": resources(limits={"cpu": 1, "Memory": "1Gi"}),
    "a GPU of no vendor": resources(limits={"cpu": 1, "gpu": 1}),
    "no image": cluster({f"{WORKER}.image": None}),
    "a container's name": cluster({f"{WORKER}.name": "ray_worker"}),
    "a pod's label": cluster({f"{GROUP}.template.metadata.labels": {"owner": "a@example.com"}}),
}
BY_RAY = {
    "no CPU": resources(requests={"memory": "1Gi"}),
    "no CPU in the head": cluster({f"{HEAD_RAY}.resources": None, f"{HEAD}.rayStartParams": {}}),
    "half a CPU": param("num-cpus", "0.5"),
    "GPUs from a variable": param("num-gpus", "$GPUS"),
    "memory with a unit": param("memory", "4Gi"),
    "resources with one pair of quotes": param("resources", '{"a": 1}'),
    "a fraction of a resource": param("resources", r'"{\"a\": 0.5}"'),
    "a resource that is no number": cluster({f"{GROUP}.resources": {"a": "many"}}),
    "no worker groups": cluster({"*.workerGroupSpecs": None}),
}
# With the mend that `doctor` gives.
BY_KUBECTL = {
    "limits beside resources": ({f"{WORKER}.limits": {"cpu": 1}}, "move it under resources"),
    "request": ({f"{WORKER}.resources": {"request": {"cpu": 1}}}, "write requests"),
    "resource": ({f"{WORKER}.resources": None, f"{WORKER}.resource": {"limits": {}}}, "write resources"),
    "a capital": ({f"{GROUP}.MaxReplicas": 3}, "write maxReplicas"),
    "a selector on the group": ({f"{GROUP}.nodeSelector": {"a": "b"}}, "move it under template.spec"),
    "a selector on the container": (
        {f"{WORKER}.nodeSelector": {"a": "b"}},
        "move it out to spec.workerGroupSpecs[0].template.spec",
    ),
    "annotations beside metadata": ({"annotations": {"a": "b"}}, "move it under metadata"),
    "a bare number": ({f"{HEAD}.rayStartParams.num-cpus": 0}, "quote it"),
    "a quoted number": ({f"{GROUP}.replicas": "0"}, "write it like 4, without quotes"),
    "a choice in capitals": ({"*.autoscalerOptions.version": "V2"}, "write v2"),
}
_FLAVOR = "spec.resourceGroups.0.flavors.0"
IN_A_QUEUE = {
    "resourceGroup": {"spec.resourceGroups": None, "spec.resourceGroup": []},
    "another order": {"spec.resourceGroups.0.coveredResources": ["memory", "cpu"]},
    "a resource without quota": {"spec.resourceGroups.0.coveredResources": ["cpu", "memory", GPU]},
    "a negative quota": {f"{_FLAVOR}.resources.0.nominalQuota": -1},
    "a limit without a cohort": {f"{_FLAVOR}.resources.0.borrowingLimit": 1},
    "lending too much": {"spec.cohortName": "all", f"{_FLAVOR}.resources.0.lendingLimit": 1000},
    "a flavor twice": {f"{_FLAVOR}.name": "spot"},
    "preempting to borrow only": {"spec.preemption": {"borrowWithinCohort": {"policy": "LowerPriority"}}},
}
# Each is close to a mistake above, and nobody refuses it.
SOUND = {
    "as built": cluster({}),
    "the longest name": cluster({"metadata.name": "n" * 53}),
    "the longest name of a job": job({"metadata.name": "n" * 47}),
    "a group in capitals": cluster({f"{GROUP}.groupName": "Spot"}),
    "v2 by variable": cluster(
        NO_V2 | head_has("RAY_enable_autoscaler_v2") | {f"{GROUP}.idleTimeoutSeconds": 5}
    ),
    "a restart policy": cluster({f"{GROUP}.template.spec.restartPolicy": "Always"}),
    "a token": cluster({"*.authOptions": {"mode": "token"}}),
    "CPUs in resources": cluster(
        {f"{WORKER}.resources": None, f"{GROUP}.resources": {"CPU": "500m", "a": "1K"}}
    ),
    "custom resources": param("resources", r'"{\"a\": 1}"'),
    "a GPU as a limit": resources(requests={"cpu": 1}, limits={GPU: 1}),
    "a sidecar": job(SIDECAR),
}
