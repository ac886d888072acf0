"""From the manifests to what a variant starts with: the queues in a View, and a blueprint of each cluster."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, dig, worker_groups
from scalegate.contract.settings import CLUSTER_SETTINGS
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.inputs.subjects import Subject, subjects_in
from scalegate.explain.plan.priority import priority_of
from scalegate.model.clusters import Cluster, Mode, parse_cluster
from scalegate.model.namespaces import Namespace
from scalegate.model.parents import future_cluster
from scalegate.model.parsing import DEFAULT_QUEUE, Key, parse
from scalegate.model.queues import ClusterQueue, Flavor
from scalegate.model.ray_spec import ClusterSpec
from scalegate.model.resource_quotas import ResourceQuota
from scalegate.model.view import PARSERS, View
from scalegate.policy.defaults import handover
from scalegate.simulation.engine.books import MeteredView
from scalegate.simulation.engine.node_types import NodeType, NodeTypes
from scalegate.simulation.variant import Variant

# Every flavor gets this label with its own name, so that work can be held to one.
FLAVOR_LABEL = "scalegate.dev/simulated-flavor"

# What ran when the manifests were saved is no part of the set-up.
_SET_UP = (
    *("ClusterQueue", "Cohort", "LocalQueue", "ResourceFlavor"),
    *("Namespace", "LimitRange", "RuntimeClass", "ResourceQuota"),
)
# A simulation has no dates, so it cannot tell when `keep-until` is.
_SETTINGS = frozenset(CLUSTER_SETTINGS) - {names.KEEP_UNTIL}


@dataclass(frozen=True, slots=True, eq=False)
class Blueprint:
    kind: str
    key: Key
    cluster: Cluster  # as the controller would see it just after it was created
    node_types: NodeTypes
    priority: int  # of the Workload of the whole cluster
    pod_priorities: dict[str, int]  # in pod mode, by group
    local_queues: dict[
        str, Key
    ]  # by group, without those that Kueue does not count. The head's name is empty
    queue: str  # the ClusterQueue that its work waits for
    autoscales: bool
    extended: bool  # scalegate acts on it

    @property
    def title(self) -> str:
        return "/".join(self.key)


def set_up(manifests: Snapshot) -> MeteredView:
    view = MeteredView(manifests.config)
    for entry in manifests.of(*_SET_UP):
        record = PARSERS[entry.kind](entry.obj)
        if isinstance(record, ClusterQueue):
            record = replace(record, reserved={}, admission_checks=())
        elif isinstance(record, Flavor):
            record = replace(record, node_labels=(*record.node_labels, (FLAVOR_LABEL, record.name)))
        elif isinstance(record, ResourceQuota):
            record = replace(record, used=())
        elif isinstance(record, Namespace):
            record = replace(
                record, defaults={k: v for k, v in record.defaults.items() if k != names.KEEP_UNTIL}
            )
        view.put(entry.kind, "/".join(filter(None, (entry.namespace, entry.name))), record)
    return view


def blueprints_in(manifests: Snapshot, view: View, variant: Variant) -> list[Blueprint]:
    """Raises a UserError for the first Ray object that cannot be read."""
    copy = replace(manifests, bad=[])
    subjects = {(each.entry.kind, each.entry.namespace, each.entry.name): each for each in subjects_in(copy)}
    for entry, error in copy.bad:
        raise entry.error(error)
    found = []
    for _, subject in sorted(subjects.items()):
        try:
            found.append(_blueprint(manifests, view, variant, subject))
        except FieldError as error:
            raise subject.entry.error(error) from None
    return found


def _blueprint(manifests: Snapshot, view: View, variant: Variant, subject: Subject) -> Blueprint:
    entry = subject.entry
    raw = _as_new(entry, variant)
    parent = None if entry.kind == "RayCluster" else entry.obj

    def read() -> Cluster:
        # A RayJob's cluster stands for the job as well here, and is the owner of its Workloads.
        cluster = replace(parse_cluster(raw, parent), parent=None, runs_extension=True, suspended=False)
        return replace(cluster, local_queue=subject.local_queue, elastic=subject.cluster.elastic)

    cluster = read()
    if defaults := handover(view, cluster):
        raw["metadata"]["annotations"][names.DEFAULTS] = defaults
        cluster = read()
    cluster = replace(cluster, idle=None) if parent else cluster
    node_types = NodeTypes(cluster, parse(ClusterSpec, raw))
    templates = dict(_templates(raw))
    local_queues = {
        each.name: (entry.namespace, name)
        for each in (*node_types.groups, node_types.head)
        if (name := cluster.local_queue or _pod_queue(view, entry.namespace, each))
    }
    queues = (view.queue_behind(each) for each in local_queues.values())
    return Blueprint(
        kind=entry.kind,
        key=(entry.namespace, entry.name),
        cluster=cluster,
        node_types=node_types,
        priority=priority_of(manifests, dig(entry.obj, "metadata", "labels"), dig(templates[""], "spec")),
        pod_priorities={
            name: priority_of(manifests, dig(each, "metadata", "labels"), dig(each, "spec"))
            for name, each in templates.items()
        },
        local_queues=local_queues,
        queue=next((each.name for each in queues if each), ""),
        autoscales=cluster.autoscaler_spec.enabled and cluster.mode is not Mode.FIXED,
        extended=variant.scalegate and not cluster.ignored,
    )


def _pod_queue(view: View, namespace: str, node_type: NodeType) -> str:
    has_default = view.local_queue_named.one((namespace, DEFAULT_QUEUE))
    return node_type.local_queue or (DEFAULT_QUEUE if has_default else "")


def _templates(raw: Json) -> Iterator[tuple[str, object]]:
    yield "", dig(raw, "spec", "headGroupSpec", "template")
    yield from ((group["groupName"], group.get("template")) for group in worker_groups(raw))


def _as_new(entry: Entry, variant: Variant) -> Json:
    """The RayCluster with the variant's settings, and without what scalegate has written on it."""
    raw = entry.obj if entry.kind == "RayCluster" else future_cluster(entry.kind, dict(entry.obj))
    timers, spec = variant.timers, dict(raw["spec"])
    options = spec["autoscalerOptions"] = dict(spec.get("autoscalerOptions") or {})
    settings = {key: value for key, value in annotations(raw).items() if key in _SETTINGS}
    if timers.idle_termination and (
        options.pop("idleTerminationSeconds", 0) or names.IDLE_SECONDS in settings
    ):
        settings[names.IDLE_SECONDS] = str(timers.idle_termination)
    if timers.idle_timeout is not None:
        options["idleTimeoutSeconds"] = timers.idle_timeout
        spec["workerGroupSpecs"] = [{**group, "idleTimeoutSeconds": None} for group in worker_groups(raw)]
    if variant.return_after is not None:
        settings[names.RETURN_AFTER] = str(variant.return_after)
    if variant.borrowing:
        settings[names.BORROWING] = variant.borrowing
    uid = f"{entry.kind} {entry.namespace}/{entry.name}"
    metadata = {"namespace": entry.namespace, "name": entry.name, "uid": uid, "annotations": settings}
    return {"kind": "RayCluster", "metadata": metadata, "spec": spec}
