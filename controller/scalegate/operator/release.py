"""Taking the controller's marks off every cluster, as an uninstall does."""

from collections.abc import Iterator, Sequence

from scalegate.contract import names
from scalegate.contract.fields import FieldError, annotations
from scalegate.errors import UserError
from scalegate.kube.client import ApiError, Client, Object
from scalegate.kube.crd import GateShape
from scalegate.kube.kinds import RAY_CLUSTER
from scalegate.model.clusters import parse_cluster
from scalegate.operator.patches import gate_patch

_ATTEMPTS = 5


def release(client: Client, namespaces: Sequence[str], selector: str | None, dry_run: bool) -> Iterator[str]:
    """Yields the name of each cluster that had marks. One that fails does not stop the others."""
    if RAY_CLUSTER.name not in client.served(RAY_CLUSTER.api_version):
        return  # KubeRay went first, and its clusters with it
    failures = []
    for namespace in namespaces or [""]:
        for obj in client.list(RAY_CLUSTER, namespace, selector):
            name = f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"
            try:
                if _release(client, obj, dry_run):
                    yield name
            except (ApiError, ValueError) as error:
                failures.append(f"{name}: {error}")
    if failures:
        raise UserError(f"{len(failures)} not released; run it again. The first was RayCluster {failures[0]}")


def _release(client: Client, obj: Object | None, dry_run: bool, attempts: int = _ATTEMPTS) -> bool:
    if obj is None:
        return False
    try:
        cluster = parse_cluster(obj)
    except FieldError:
        if names.GATES in annotations(obj):
            raise
        return False  # one team's broken cluster must not fail the uninstall
    marks = dict.fromkeys((names.DEFAULTS, names.FALLBACKS, names.ROOM))
    patch = gate_patch(cluster, {}, GateShape.NONE, marks=marks)
    try:
        if patch and not dry_run:
            client.patch(RAY_CLUSTER, cluster.namespace, cluster.name, patch)
    except ApiError as error:
        if error.status not in (404, 409, 422) or attempts == 1:
            raise
        return _release(
            client, client.get(RAY_CLUSTER, cluster.namespace, cluster.name), dry_run, attempts - 1
        )
    return bool(patch)
