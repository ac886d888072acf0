"""The objects that a command looks at, from files or from a cluster, each parsed once."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from scalegate.contract.fields import FieldError, Json, dig, shown
from scalegate.errors import UserError
from scalegate.explain.wording import plain
from scalegate.manifests.ray_objects import CLUSTER_SPEC, check_fields
from scalegate.manifests.reading import Manifest, read_manifests
from scalegate.manifests.schema import faults_of
from scalegate.model.clusters import Cluster
from scalegate.model.cost_rules import KueueConfig
from scalegate.model.parsing import Meta, parse, uid_of
from scalegate.model.pods import Pod
from scalegate.model.view import PARSERS, View

QUEUE_KINDS = ("LocalQueue", "ClusterQueue", "ResourceFlavor")

_KUEUE = "kueue.x-k8s.io"
# Other projects have a Workload or a Job too, so a kind counts only in its own API group.
_NAMESPACED = {
    **dict.fromkeys(("RayCluster", "RayJob", "RayService"), "ray.io"),
    **dict.fromkeys(("Workload", "LocalQueue"), _KUEUE),
    **dict.fromkeys(("Pod", "LimitRange", "ResourceQuota", "ConfigMap", "Event"), ""),
    "Job": "batch",
}
_GROUPS = {
    **_NAMESPACED,
    **dict.fromkeys(("ClusterQueue", "Cohort", "ResourceFlavor", "WorkloadPriorityClass"), _KUEUE),
    "Namespace": "",
    "RuntimeClass": "node.k8s.io",
    "PriorityClass": "scheduling.k8s.io",
}
_SPELLINGS = {kind.lower(): kind for kind in _GROUPS}


@dataclass(frozen=True, slots=True)
class Entry:
    obj: Json
    source: str = ""  # file and line

    @property
    def kind(self) -> str:
        return str(self.obj["kind"])

    @property
    def name(self) -> str:
        return str(dig(self.obj, "metadata", "name") or "")

    @property
    def namespace(self) -> str:
        return str(dig(self.obj, "metadata", "namespace") or "")

    @property
    def title(self) -> str:
        return plain(f"{self.kind} {'/'.join(filter(None, (self.namespace, self.name)))}".strip())

    def __str__(self) -> str:
        return f"{plain(self.source)}: {self.title}" if self.source else self.title

    def error(self, problem: object) -> UserError:
        return UserError(f"{self}: {plain(problem)}")


@dataclass(slots=True)
class Snapshot:
    live: bool
    config: KueueConfig | None = None
    hidden: set[str] = field(default_factory=set)  # kinds that this user may not list
    partial: set[str] = field(default_factory=set)  # kinds listed in one namespace only, for lack of rights
    bad: list[tuple[Entry, FieldError]] = field(default_factory=list)
    doubtful: list[tuple[Entry, FieldError]] = field(default_factory=list, kw_only=True)  # kept all the same
    _entries: dict[str, dict[tuple[str, str], tuple[Entry, object]]] = field(default_factory=dict)
    _pods: dict[tuple[str, str, str], list[Entry]] = field(default_factory=dict)

    def add(self, entry: Entry) -> None:
        """Of two objects with one name the later wins, as with `kubectl apply`."""
        try:
            if entry.kind in CLUSTER_SPEC:
                check_fields(entry.obj)
            record = PARSERS[entry.kind](entry.obj) if entry.kind in PARSERS else None
            if record is None:
                parse(Meta, entry.obj)
        except FieldError as error:
            self.bad.append((entry, error))
            return
        faults, doubts = faults_of(entry.obj) if entry.source else ([], [])  # only a file has a source
        self.bad += [(entry, each) for each in faults]
        self.doubtful += [(entry, each) for each in doubts]
        if not faults:
            self._entries.setdefault(entry.kind, {})[entry.namespace, entry.name] = entry, record
            if isinstance(record, Pod):
                self._pods.setdefault((record.namespace, record.cluster, record.group), []).append(entry)

    def of(self, *kinds: str) -> Iterator[Entry]:
        return (entry for kind in kinds for entry, _ in self._entries.get(kind, {}).values())

    def get(self, kind: str, namespace: str, name: str) -> Entry | None:
        found = self._entries.get(kind, {}).get((namespace, name))
        return found[0] if found else None

    def lacking(self, kinds: Iterable[str]) -> list[str]:
        """Those that this user may not list, or that the files have none of."""
        return [kind for kind in kinds if (kind in self.hidden if self.live else kind not in self._entries)]

    def unseen(self) -> set[str]:
        """The kinds about which nothing can be concluded. One bad flavor spoils the choice among all."""
        spoiled = {entry.kind for entry, _ in self.bad} & {"ResourceFlavor"}
        return self.hidden.union(self.lacking(QUEUE_KINDS), spoiled)

    def pods_of(self, cluster: Cluster, group: str) -> list[Entry]:
        """The head's group is the empty one."""
        return self._pods.get((cluster.namespace, cluster.name, group), [])

    def view(self, clusters: Iterable[Cluster] = ()) -> View:
        """A new one each time, for the caller to change. What has no namespace goes by name, not UID."""
        view = View(self.config)
        view.unseen, view.unreadable = self.unseen(), {(entry.kind, entry.name) for entry, _ in self.bad}
        for kind, entries in self._entries.items():
            for entry, record in entries.values():
                if record is not None:
                    view.put(kind, uid_of(entry.obj) if entry.namespace else entry.name, record)
        for cluster in clusters:  # a parent's future one, or the very record that the caller holds
            view.put("RayCluster", cluster.uid, cluster)
        return view


def from_files(paths: Iterable[str], namespace: str | None, config: KueueConfig | None = None) -> Snapshot:
    """Objects that name no namespace are in `namespace`."""
    return from_manifests(read_manifests(paths), namespace, config)


def from_manifests(
    manifests: Iterable[Manifest], namespace: str | None, config: KueueConfig | None = None
) -> Snapshot:
    snapshot = Snapshot(live=False, config=config)
    for manifest in manifests:
        obj = manifest.obj
        written, group = obj["kind"], obj["apiVersion"].rpartition("/")[0]
        kind = _SPELLINGS.get(written.lower().strip(" ."))
        if kind is None or (group != _GROUPS[kind] and kind not in (*CLUSTER_SPEC, *QUEUE_KINDS)):
            continue
        obj["kind"] = kind
        meta = obj["metadata"] = obj.get("metadata") or {}
        if not meta.get("name") and meta.get("generateName"):
            meta["name"] = meta["generateName"].rstrip("-")
        if obj["kind"] in _NAMESPACED:
            meta["namespace"] = meta.get("namespace") or namespace or "default"
        else:
            meta.pop("namespace", None)  # kustomize puts one on kinds that it does not know
        entry = Entry(obj, str(manifest.source))
        if written != kind:
            snapshot.bad.append((entry, FieldError("kind", f"{shown(written)} is misspelt", f"write {kind}")))
        elif group != _GROUPS[kind]:
            problem = f"{shown(obj['apiVersion'])} has no {kind}"
            snapshot.bad.append((entry, FieldError("apiVersion", problem, f"write {_GROUPS[kind]}/VERSION")))
        else:
            snapshot.add(entry)
    return snapshot
