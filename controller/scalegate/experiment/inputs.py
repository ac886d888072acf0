"""The manifests that an experiment plays, checked before anything is created."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Annotated

from scalegate.contract.fields import FieldError, Json, dig, shown, worker_groups
from scalegate.contract.settings import namespace_defaults
from scalegate.errors import UserError
from scalegate.manifests.enabling.objects import enable
from scalegate.manifests.ray_objects import CLUSTER_SPEC, as_cluster, field_name, is_ray_object
from scalegate.manifests.reading import Manifest, Object
from scalegate.model.clusters import parse_cluster
from scalegate.model.parsing import KUEUE, QUEUE_LABEL, Meta, at, parse
from scalegate.model.pods import PodShape
from scalegate.model.queues import Flavor, LocalQueue, parse_cluster_queue

MAX_OBJECTS = 200
MAX_CLUSTERS = 10

PRIORITY_LABEL = f"{KUEUE}priority-class"

# In the order of their creation. No other kind is ever created: it could run, or reach outside.
CLUSTER_WIDE = {
    "PriorityClass": "scheduling.k8s.io/",
    "RuntimeClass": "node.k8s.io/",
    "WorkloadPriorityClass": KUEUE,
    "ResourceFlavor": KUEUE,
    "Cohort": KUEUE,
    "ClusterQueue": KUEUE,
}
NAMESPACED = {"LimitRange": "v1", "ResourceQuota": "v1", "LocalQueue": KUEUE}

_PARSERS: dict[str, Callable[[Json], object]] = {
    "ClusterQueue": parse_cluster_queue,
    "Cohort": parse_cluster_queue,
    "ResourceFlavor": lambda obj: parse(Flavor, obj),
    "LocalQueue": lambda obj: parse(LocalQueue, obj),
}


@dataclass(frozen=True, slots=True, kw_only=True)
class _Template:
    """The parts of a pod template that its copy reads."""

    spec: PodShape
    labels: Annotated[dict[str, str] | None, at("metadata.labels")] = None
    annotations: Annotated[dict[str, str] | None, at("metadata.annotations")] = None
    volumes: Annotated[tuple[Object, ...], at("spec.volumes")] = ()
    gates: Annotated[tuple[Object, ...], at("spec.schedulingGates")] = ()


@dataclass
class Inputs:
    clusters: dict[str, Manifest] = field(default_factory=dict)  # by name, or NAMESPACE/NAME if that clashes
    others: list[Manifest] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def named(self, *kinds: str, namespace: str | None = None) -> dict[str, Object]:
        found = [each.obj for each in self.others if each.obj["kind"] in kinds]
        return {obj["metadata"]["name"]: obj for obj in found if namespace in (None, namespace_of(obj))}


def namespace_of(obj: Json) -> str:
    return dig(obj, "metadata", "namespace") or "default"


def priorities(obj: Json) -> dict[str, int]:
    """Of every worker group."""
    return {group.name: group.priority for group in parse_cluster(as_cluster(obj)).groups}


def templates(obj: Json) -> list[Object]:
    """The head's pod template, then the workers'."""
    cluster = as_cluster(obj)
    return [
        group.get("template") or {} for group in (cluster["spec"]["headGroupSpec"], *worker_groups(cluster))
    ]


def quota_entries(queue: Json) -> Iterator[tuple[str, Object]]:
    """Each flavor's name with each of its resources."""
    for group in dig(queue, "spec", "resourceGroups") or []:
        for flavor in group.get("flavors") or []:
            for entry in flavor.get("resources") or []:
                yield flavor["name"], entry


def gather(manifests: Sequence[Manifest], *, any_size: bool = False) -> Inputs:
    inputs, skipped = Inputs(), set()
    rays: list[Manifest] = []
    latest: dict[tuple[str, str, str], Manifest] = {}
    for manifest in manifests:
        obj, kind = manifest.obj, manifest.obj["kind"]
        owners = dig(obj, "metadata", "ownerReferences") or []
        if not _is_played(obj):
            skipped.add(kind)
            if kind == "Namespace" and namespace_defaults(obj):
                inputs.notes.append(
                    f"{manifest}: its scalegate.dev/ settings are left out; put them on the clusters"
                )
        elif dig(obj, "spec", "clusterSelector"):
            inputs.notes.append(f"{manifest} is left out: it has no cluster of its own")
        elif not any(dig(owner, "kind") in CLUSTER_SPEC for owner in owners):
            obj = _with_name(manifest)
            scope = "" if kind in CLUSTER_WIDE else namespace_of(obj)
            latest[kind, scope, obj["metadata"]["name"]] = Manifest(obj, manifest.source)  # as kubectl would
    for manifest in latest.values():
        (rays if is_ray_object(manifest.obj) else inputs.others).append(manifest)
    if not rays:
        raise UserError("the manifests hold no RayCluster, RayJob or RayService; add one")
    if not any_size:
        _check_size(rays, inputs.others)
    inputs.others.sort(key=lambda each: [*CLUSTER_WIDE, *NAMESPACED].index(each.obj["kind"]))
    for manifest in [*inputs.others, *rays]:
        try:
            _check(manifest.obj, inputs)
        except FieldError as error:
            raise manifest.error(error) from None
    inputs.clusters = _by_name(rays)
    if skipped := skipped - {"Namespace", "ConfigMap", "Secret", "Workload"}:
        inputs.notes.append(f"objects of these kinds are left out: {', '.join(map(shown, sorted(skipped)))}")
    return inputs


def _is_played(obj: Json) -> bool:
    group = (CLUSTER_WIDE | NAMESPACED).get(obj["kind"])
    return is_ray_object(obj) or (group is not None and obj["apiVersion"].startswith(group))


def _with_name(manifest: Manifest) -> Object:
    obj = copy.deepcopy(manifest.obj)
    name = dig(obj, "metadata", "name") or (dig(obj, "metadata", "generateName") or "").rstrip("-")
    if not name:
        raise manifest.error("metadata.name: is missing; add it")
    obj["metadata"]["name"] = name
    return obj


def _check_size(rays: Sequence[Manifest], others: Sequence[Manifest]) -> None:
    if len(rays) > MAX_CLUSTERS:
        raise rays[MAX_CLUSTERS].error(f"an experiment plays at most {MAX_CLUSTERS} clusters; leave some out")
    if len(others) > MAX_OBJECTS:
        raise others[MAX_OBJECTS].error(f"an experiment plays at most {MAX_OBJECTS} objects; leave some out")


def _by_name(rays: Sequence[Manifest]) -> dict[str, Manifest]:
    plain = [each.obj["metadata"]["name"] for each in rays]
    clusters: dict[str, Manifest] = {}
    for name, manifest in zip(plain, rays, strict=True):
        key = name if plain.count(name) == 1 else f"{namespace_of(manifest.obj)}/{name}"
        if clusters.setdefault(key, manifest) is not manifest:
            raise manifest.error("metadata.name: another Ray object in its namespace has it; rename one")
    return clusters


def _check(obj: Object, inputs: Inputs) -> None:
    """Whatever an object names must be in the manifests: the cluster's own objects are out of bounds."""

    def require(path: str, kind: str, name: object, namespace: str | None = None) -> None:
        if name and (not isinstance(name, str) or name not in inputs.named(kind, namespace=namespace)):
            where = f" of namespace {namespace}" if namespace else ""
            raise FieldError(path, f"{kind} {shown(name)}{where} is not in the manifests", "add it")

    parse(Meta, obj)
    if obj["kind"] in _PARSERS:
        _PARSERS[obj["kind"]](obj)
    if obj["kind"] == "LocalQueue":
        require("spec.clusterQueue", "ClusterQueue", dig(obj, "spec", "clusterQueue"))
    for flavor, _ in quota_entries(obj) if obj["kind"] in ("ClusterQueue", "Cohort") else ():
        require("spec.resourceGroups", "ResourceFlavor", flavor)
    if not is_ray_object(obj):
        return
    enable(obj)  # refuses a cluster that does not autoscale
    parse_cluster(as_cluster(obj))
    groups = ["headGroupSpec", *(f"workerGroupSpecs[{index}]" for index in range(len(templates(obj)) - 1))]
    paths = ["", *(field_name(obj, f"{group}.template.") for group in groups)]
    for path, template in zip(paths[1:], templates(obj), strict=True):
        try:
            parse(_Template, template)
        except FieldError as error:
            raise error.at(f"{path}{error.field}") from None
    for path, part in zip(paths, [obj, *templates(obj)], strict=True):
        queue, priority = (dig(part, "metadata", "labels", key) for key in (QUEUE_LABEL, PRIORITY_LABEL))
        require(f"{path}metadata.labels", "LocalQueue", queue, namespace_of(obj))
        require(f"{path}metadata.labels", "WorkloadPriorityClass", priority)
        require(f"{path}spec.priorityClassName", "PriorityClass", dig(part, "spec", "priorityClassName"))
