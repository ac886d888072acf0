"""Deleting, suspending and resuming a cluster."""

from scalegate.contract import names
from scalegate.contract.fields import annotations, dig
from scalegate.errors import UserError
from scalegate.kube.client import Client
from scalegate.kube.kinds import RAY_CLUSTER, WORKLOAD
from scalegate.model.clusters import PARENT_KINDS
from scalegate.model.workloads import Workload, parse_workload
from scalegate.policy.idle import Ending, IdleDecision

_NO_MARKS = {names.IDLE_EXPIRED: None, names.AUTOSCALER: None}


def end(client: Client, decision: IdleDecision) -> None:
    """Fails with a conflict if the cluster has changed in any way since it was judged."""
    cluster, workload = decision.cluster, decision.workload
    judged = {"uid": cluster.uid, "resourceVersion": cluster.resource_version}
    if decision.ending is Ending.DELETE:
        options = {"preconditions": judged, "propagationPolicy": "Background"}
        client.delete(RAY_CLUSTER, cluster.namespace, cluster.name, options)
        return
    patch: dict[str, object] = {"metadata": {**judged, "annotations": _NO_MARKS}}
    if workload:
        _set_active(client, workload, False, dry_run=True)  # without the right, the marks must stay
    elif decision.ending is Ending.SUSPEND:
        patch["spec"] = {"suspend": True}
    # This goes first, since it carries the precondition. After a crash here the extension marks it again.
    client.patch(RAY_CLUSTER, cluster.namespace, cluster.name, patch)
    if workload:
        _set_active(client, workload, False)


def resume(client: Client, namespace: str, name: str) -> bool:
    """False if the cluster was not suspended."""
    subject = f"RayCluster {namespace}/{name}"
    cluster = client.get(RAY_CLUSTER, namespace, name)
    if cluster is None:
        raise UserError(f"there is no {subject}; check the name and -n")
    for owner in cluster["metadata"].get("ownerReferences") or []:
        if owner["kind"] in PARENT_KINDS:
            raise UserError(f"{subject} belongs to {owner['kind']} {owner['name']}; resume that instead")
    uid = cluster["metadata"]["uid"]
    listed = client.list(WORKLOAD, namespace, f"kueue.x-k8s.io/job-uid={uid}")
    slices = [each for each in map(parse_workload, listed) if each]
    inactive = [each for each in slices if not each.active]
    suspended = bool(dig(cluster, "spec", "suspend")) and not slices  # otherwise the field is Kueue's
    if not inactive and not suspended:
        return False
    if suspended or _NO_MARKS.keys() & annotations(cluster).keys():
        spec = {"spec": {"suspend": False}} if suspended else {}
        client.patch(
            RAY_CLUSTER, namespace, name, {"metadata": {"uid": uid, "annotations": _NO_MARKS}, **spec}
        )
    for workload in inactive:
        _set_active(client, workload, True)
    return True


def _set_active(client: Client, workload: Workload, active: bool, dry_run: bool = False) -> None:
    client.request(
        "PATCH",
        WORKLOAD.path(workload.namespace, workload.name),
        {"metadata": {"uid": workload.uid}, "spec": {"active": active}},
        query={"dryRun": "All" if dry_run else None},
        content_type="application/merge-patch+json",
    )
