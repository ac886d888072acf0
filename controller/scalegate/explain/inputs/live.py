"""A snapshot of a running cluster, as far as this user may read it."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from scalegate.contract.names import EXTENSION_CONFIG_MAP
from scalegate.errors import UserError
from scalegate.explain.inputs.snapshot import Entry, Snapshot
from scalegate.kube import kinds
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.kinds import Kind
from scalegate.model.clusters import Cluster
from scalegate.model.cost_rules import KueueConfig
from scalegate.model.nodes import NODE_HINTS
from scalegate.model.pods import RAY_POD_SELECTOR

# Enough to say where each group stands.
STANDING = (kinds.RAY_CLUSTER, kinds.RAY_JOB, kinds.RAY_SERVICE, kinds.POD, kinds.WORKLOAD, kinds.LOCAL_QUEUE)
EVERYTHING = (
    *STANDING,
    kinds.CLUSTER_QUEUE,
    kinds.COHORT,
    kinds.FLAVOR,
    kinds.LIMIT_RANGE,
    kinds.RESOURCE_QUOTA,
    kinds.RUNTIME_CLASS,
    Kind(kinds.WORKLOAD.api_version, "WorkloadPriorityClass", "workloadpriorityclasses", namespaced=False),
    Kind("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False),
)


def readable(
    client: Client, kind: Kind, namespace: str | None, labels: str | None = None, fields: str | None = None
) -> list[Object] | None:
    """None when it is forbidden. A kind that is not installed has no objects."""
    try:
        pages = client.pages(kind, namespace, {"labelSelector": labels, "fieldSelector": fields})
        return [{"kind": kind.name} | item for page in pages for item in page["items"]]
    except ApiError as error:
        if error.status not in (403, 404):
            raise
        return None if error.status == 403 else []


def from_cluster(
    client: Client,
    namespace: str | None,
    wanted: Sequence[Kind],
    *,
    neighbours: bool = False,
    config: KueueConfig | None = None,
) -> Snapshot:
    """`neighbours` reads the other namespaces too where it may, since they use the same quota."""
    snapshot = Snapshot(live=True, config=config)

    def read(kind: Kind) -> list[Object] | None:
        selector = RAY_POD_SELECTOR if kind == kinds.POD else None
        if neighbours and namespace and kind.namespaced:
            if (found := readable(client, kind, None, selector)) is not None:
                return found
            snapshot.partial.add(kind.name)
        return readable(client, kind, namespace, selector)

    with ThreadPoolExecutor(len(wanted)) as pool:
        for kind, found in zip(wanted, pool.map(read, wanted), strict=True):
            if found is None:
                snapshot.hidden.add(kind.name)
            for obj in found or ():
                snapshot.add(Entry(obj))
    if kinds.CLUSTER_QUEUE in wanted:
        for obj in _namespaces(client, namespace):
            snapshot.add(Entry(obj))
    if kinds.RAY_CLUSTER.name in snapshot.hidden:
        where = f"namespace {namespace}" if namespace else "all namespaces"
        raise UserError(f"you may not list RayClusters in {where}; name a namespace of yours with -n")
    return snapshot


def _namespaces(client: Client, namespace: str | None) -> list[Object]:
    """Many users may get their own and list none. Without it, a cluster still carries its defaults."""
    if namespace is None:
        return readable(client, kinds.NAMESPACE, None) or []
    try:
        return list(filter(None, [client.get(kinds.NAMESPACE, None, namespace)]))
    except ApiError as error:
        if error.status != 403:
            raise
        return []


def add_config_maps(client: Client, snapshot: Snapshot, namespace: str | None) -> None:
    """The extension's, and no others."""
    found = readable(client, kinds.CONFIG_MAP, namespace, fields=f"metadata.name={EXTENSION_CONFIG_MAP}")
    if found is None:
        snapshot.hidden.add(kinds.CONFIG_MAP.name)
    for obj in found or ():
        snapshot.add(Entry(obj))


def add_events(client: Client, snapshot: Snapshot, cluster: Cluster) -> None:
    """Those about a cluster and its parent, and what node autoscalers say of pods.

    Through the core API, since roles often grant only that.
    """
    uids = [cluster.uid] * cluster.exists + ([cluster.parent.uid] if cluster.parent else [])
    selectors = [f"involvedObject.uid={uid}" for uid in uids]
    selectors += [f"involvedObject.kind=Pod,source={source}" for source in sorted({s for s, _ in NODE_HINTS})]
    for selector in selectors:
        for obj in readable(client, kinds.CORE_EVENT, cluster.namespace, fields=selector) or ():
            snapshot.add(Entry(obj))
