"""A generated fleet, and the work that comes to it.

Each queue has a namespace, reserved and spot GPUs, a RayJob, and its share of the RayClusters. Five queues
form a cohort, and every other cohort reclaims what it has lent.
"""

import json
from pathlib import Path

from benchmarks.generated_load import HOUR, Source, generate
from scalegate.contract import names
from scalegate.traces.rows import Kind
from scalegate.traces.writing import format_trace

_KUEUE = "kueue.x-k8s.io"
_GPU = "nvidia.com/gpu"
# A cluster takes these in turn: its annotations, the kind of its work, the counts and the median time.
_USES = (
    ({}, Kind.TASK, (1, 2, 4, 8), HOUR),
    ({names.RETURN_AFTER: "600"}, Kind.TASK, (2, 4, 8), 2 * HOUR),
    ({}, Kind.PACK, (2, 4), 3 * HOUR),
    ({names.IDLE_SECONDS: "3600", names.IDLE_ACTION: "suspend"}, Kind.ACTOR, (1, 1, 2), HOUR),
    ({}, Kind.TASK, (4, 8, 16), HOUR / 4),
)


def write_month(
    folder: Path, rows: int = 20_000, clusters: int = 300, queues: int = 40, days: int = 30, seed: int = 1
) -> tuple[Path, Path]:
    """Returns the paths of the manifests and of the trace."""
    objects, sources = fleet(clusters, queues)
    manifests, trace = folder / "fleet.json", folder / "trace.csv"
    manifests.write_text(json.dumps({"apiVersion": "v1", "kind": "List", "items": objects}))
    trace.write_text(format_trace(generate(sources, rows, days, seed)))
    return manifests, trace


def fleet(clusters: int, queues: int) -> tuple[list[dict], list[Source]]:
    objects = [
        _object(f"{_KUEUE}/v1beta2", "ResourceFlavor", {"name": pool}, {"nodeLabels": {"pool": pool}})
        for pool in ("system", "reserved", "spot")
    ]
    sources = []
    for index in range(queues):
        team, peak_hour = f"team-{index:02}", (9, 14, 14, 20)[index % 4]
        share = (0.5, 1, 1.5)[index % 3]
        own = range(index, clusters, queues)
        objects += _queue(team, index // 5, heads=len(own) + 16)
        job = {"entrypoint": "python train.py", "shutdownAfterJobFinishes": True}
        job |= {"submissionMode": "HTTPMode", "rayClusterSpec": _cluster_spec()}
        objects.append(_ray_object("RayJob", team, "job", {}, job))
        sources.append(Source(f"{team}/job", share, (2, 4, 8), HOUR, peak_hour=peak_hour))
        for turn, number in enumerate(own):
            annotations, kind, counts, seconds = _USES[turn % len(_USES)]
            objects.append(_ray_object("RayCluster", team, f"ray-{number}", annotations, _cluster_spec()))
            sources.append(
                Source(f"{team}/ray-{number}", share, counts, seconds, kind=kind, peak_hour=peak_hour)
            )
    return objects, sources


def _object(version: str, kind: str, metadata: dict, spec: dict) -> dict:
    return {"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec}


def _queue(team: str, cohort: int, heads: int) -> list[dict]:
    def flavor(name: str, cpus: int, gpus: int) -> dict:
        amounts = {"cpu": cpus, "memory": f"{cpus * 4}Gi", _GPU: gpus}
        return {"name": name, "resources": [{"name": key, "nominalQuota": n} for key, n in amounts.items()]}

    flavors = [flavor("system", heads * 3, 0), flavor("reserved", 64, 8), flavor("spot", 96, 12)]
    spec = {
        "cohortName": f"cohort-{cohort}",
        "namespaceSelector": {},
        "preemption": {"reclaimWithinCohort": "Any" if cohort % 2 else "Never"},
        "resourceGroups": [{"coveredResources": ["cpu", "memory", _GPU], "flavors": flavors}],
    }
    return [
        _object("v1", "Namespace", {"name": team}, {}),
        _object(f"{_KUEUE}/v1beta2", "ClusterQueue", {"name": team}, spec),
        _object(
            f"{_KUEUE}/v1beta2", "LocalQueue", {"name": "main", "namespace": team}, {"clusterQueue": team}
        ),
    ]


def _ray_object(kind: str, team: str, name: str, annotations: dict, spec: dict) -> dict:
    metadata = {"name": name, "namespace": team, "labels": {f"{_KUEUE}/queue-name": "main"}}
    metadata["annotations"] = {f"{_KUEUE}/elastic-job": "true", **annotations}
    return _object("ray.io/v1", kind, metadata, spec)


def _cluster_spec() -> dict:
    def template(pool: str, amounts: dict) -> dict:
        container = {"name": "ray", "image": "rayproject/ray:2.61.0", "resources": {"limits": amounts}}
        return {"spec": {"nodeSelector": {"pool": pool}, "containers": [container]}}

    def group(pool: str, priority: int) -> dict:
        sizes = {"replicas": 0, "minReplicas": 0, "maxReplicas": 64}
        pods = template(pool, {"cpu": 8, "memory": "32Gi", _GPU: 1})
        return {"groupName": pool, "priority": priority, **sizes, "rayStartParams": {}, "template": pods}

    head = template("system", {"cpu": 2, "memory": "8Gi"})
    return {
        "rayVersion": "2.61.0",
        "enableInTreeAutoscaling": True,
        "autoscalerOptions": {"version": "v2"},
        "headGroupSpec": {"rayStartParams": {"num-cpus": "0"}, "template": head},
        "workerGroupSpecs": [group("reserved", 10), group("spot", 1)],
    }
