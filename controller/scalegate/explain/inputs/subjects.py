"""What a user asks about: a RayCluster, or a RayJob or RayService with its present or future cluster."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache

from scalegate.contract import names
from scalegate.contract.fields import FieldError, Json, annotations, dig, shown, worker_groups
from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.explain.wording import listed
from scalegate.manifests.ray_objects import CLUSTER_SPEC
from scalegate.model.clusters import Cluster, Mode, parse_cluster
from scalegate.model.parents import as_stand_in, future_cluster
from scalegate.model.parsing import DEFAULT_QUEUE, ELASTIC_ANNOTATION, QUEUE_LABEL, Meta, parse, uid_of
from scalegate.model.view import View
from scalegate.policy.defaults import handover


class NoSuchCluster(UserError):
    """The name fits nothing that exists."""


@dataclass(frozen=True, slots=True, kw_only=True)
class Subject:
    entry: Entry  # what the user wrote
    meta: Meta
    raw: Json  # the RayCluster
    cluster: Cluster
    exists: bool  # False for a cluster that its parent has yet to make
    local_queue: str  # of the whole; empty in pod mode

    @property
    def mode(self) -> Mode:
        return self.cluster.mode

    @property
    def pod_queues(self) -> set[str]:
        return self.cluster.pod_queues

    @property
    def replicas(self) -> dict[str, int]:
        """By group, as its spec has them."""
        return {group.name: group.replicas for group in self.cluster.groups}

    @property
    def finished(self) -> bool:
        return dig(self.entry.obj, "status", "jobDeploymentStatus") in ("Complete", "Failed")

    def raw_group(self, name: str) -> Json:
        return next(group for group in worker_groups(self.raw) if group["groupName"] == name)

    def reference(self) -> dict[str, str]:
        return {"kind": self.entry.kind, "namespace": self.entry.namespace, "name": self.entry.name}


def subjects_in(snapshot: Snapshot) -> list[Subject]:
    """Those that cannot be read are added to `snapshot.bad`."""
    parents = {uid_of(each.obj): each for each in snapshot.of("RayJob", "RayService")}
    pairs: list[tuple[Entry, Entry | None]] = []
    for entry in snapshot.of("RayCluster"):
        owner = parse(Meta, entry.obj).owner
        pairs.append((parents.get(owner.uid, entry) if owner else entry, entry))
    with_child = {id(top) for top, _ in pairs}
    pairs += [
        (each, None)
        for each in parents.values()
        if id(each) not in with_child and not dig(each.obj, "spec", "clusterSelector")
    ]
    subjects, view = [], cache(snapshot.view)
    for top, child in pairs:
        try:
            subject = _subject(snapshot, top, child.obj if child else _future_cluster(top), child)
            if raw := _with_defaults(snapshot, view, subject):
                subject = _subject(snapshot, top, raw, child)
            subjects.append(subject)
        except FieldError as error:
            snapshot.bad.append((top, error))
    return subjects


def _with_defaults(snapshot: Snapshot, view: Callable[[], View], subject: Subject) -> Json | None:
    """A cluster that no controller has seen yet, with what the controller will hand to it."""
    cluster, metadata = subject.cluster, subject.raw["metadata"]
    concerned = snapshot.get("Namespace", "", cluster.namespace) or cluster.settings.get(names.RANK_BY)
    if not concerned or (subject.exists and not cluster.in_file):
        return None
    text = handover(view(), replace(cluster, uid=metadata.get("uid") or ""))
    handed = {**annotations(subject.raw), names.DEFAULTS: text}
    return {**subject.raw, "metadata": {**metadata, "annotations": handed}} if text else None


def _subject(snapshot: Snapshot, top: Entry, raw: Json, child: Entry | None) -> Subject:
    cluster, meta = parse_cluster(raw, None if top is child else top.obj), parse(Meta, top.obj)
    _check_groups(cluster)
    # The label is added when an object is created, so a later `default` queue changes nothing.
    defaulted = not meta.given_uid and snapshot.get("LocalQueue", top.namespace, DEFAULT_QUEUE)
    local_queue = meta.label(QUEUE_LABEL) or (DEFAULT_QUEUE if defaulted else "")
    cluster = replace(cluster, local_queue=local_queue, elastic=meta.annotation(ELASTIC_ANNOTATION) == "true")
    cluster = cluster if child else as_stand_in(cluster, top.obj)
    return Subject(
        entry=top, meta=meta, raw=raw, cluster=cluster, exists=child is not None, local_queue=local_queue
    )


def _check_groups(cluster: Cluster) -> None:
    if not cluster.head.shape.containers:
        raise FieldError(
            f"{cluster.spec_path}.headGroupSpec.template.spec", "is missing or has no container", "add it"
        )
    seen = set()
    for index, group in enumerate(cluster.groups):
        path = f"{cluster.spec_path}.workerGroupSpecs[{index}]"
        if group.pod_set in seen:
            raise FieldError(f"{path}.groupName", f"{shown(group.name)} is used twice", "rename one")
        if group.min_replicas > group.max_replicas:
            raise FieldError(f"{path}.minReplicas", "is above maxReplicas", "lower it")
        seen.add(group.pod_set)


def _future_cluster(parent: Entry) -> Json:
    """Under the name that KubeRay has chosen for it, if it has."""
    status, raw = parent.obj.get("status"), future_cluster(parent.kind, parent.obj)
    name = dig(status, "rayClusterName") or dig(status, "activeServiceStatus", "rayClusterName")
    return {**raw, "metadata": raw["metadata"] | {"name": name or parent.name}}


def present_cluster(children: Sequence[Subject]) -> Subject:
    """Of those of one object. A RayService has two clusters while it upgrades."""
    active = dig(children[0].entry.obj, "status", "activeServiceStatus", "rayClusterName")
    return max(children, key=lambda each: (each.cluster.name == active, each.cluster.created))


def pick(snapshot: Snapshot, subjects: Sequence[Subject], name: str | None, namespace: str | None) -> Subject:
    """`name` is NAME, KIND/NAME or NAMESPACE/NAME, and may be left out when there is only one."""
    prefix, _, bare = (name or "").rpartition("/")

    def matches(entry: Entry) -> bool:
        qualifiers = ("", entry.namespace, entry.kind.lower(), f"{entry.kind.lower()}s")
        named = not name or (entry.name == bare and prefix.lower().removesuffix(".ray.io") in qualifiers)
        return named and namespace in (None, entry.namespace)

    found = [each for each in subjects if matches(each.entry)]
    found = found or [each for each in subjects if each.exists and matches(Entry(each.raw))]
    if len({id(each.entry) for each in found}) == 1:
        return present_cluster(found)
    if found:
        across = len({each.entry.namespace for each in found}) > 1
        choices = (f"{e.entry.namespace if across else e.entry.kind.lower()}/{e.entry.name}" for e in found)
        raise UserError(f"there are several Ray clusters; name one of {listed(choices)}")
    for entry, error in snapshot.bad:
        if entry.kind in CLUSTER_SPEC and matches(entry):
            raise entry.error(error)
    for entry in filter(matches, snapshot.of("RayJob")):
        selected = dig(entry.obj, "spec", "clusterSelector", "ray.io/cluster")
        if any(
            (each.cluster.namespace, each.cluster.name) == (entry.namespace, selected) for each in subjects
        ):
            return pick(snapshot, subjects, f"raycluster/{selected}", entry.namespace)
        raise entry.error(f"spec.clusterSelector: RayCluster {shown(selected)} is missing; add that cluster")
    where = f"namespace {namespace}" if namespace else "the cluster" if snapshot.live else "the input"
    others = listed(each.entry.name for each in subjects if namespace in (None, each.entry.namespace))
    raise NoSuchCluster(
        f"no RayCluster, RayJob or RayService{f' named {shown(name)}' if name else ''} in {where}; "
        + (
            f"there is {others}"
            if others
            else "check -n and --context"
            if snapshot.live
            else "add one with -f"
        )
    )
